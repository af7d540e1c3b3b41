// Command payload is the task that the tests run. It executes its arguments as
// steps, in order, and exits after at most five minutes.
//
//	cleanup=FILE  on SIGTERM, allocate 2 MiB, use 50 ms of CPU, sleep 200 ms, write FILE and exit with 0
//	ignore        ignore SIGTERM
//	log=FILE      append the name of each received signal to FILE, and continue
//	leak=MIB      allocate up to MIB at about 500 MiB/s, on a separate thread
//	heap=MIB      fill the Go heap as fast as possible, up to MIB, in the background
//	cache=MIB     keep MIB of entries on the Go heap, and replace each of them four times
//	alloc=MIB     allocate MIB more
//	hugetlb=MIB   allocate MIB of HugeTLB pages
//	free          release all memory from alloc
//	lazyfree      mark that memory with MADV_FREE
//	reread=FILE   read FILE repeatedly through a mapping, in the background
//	noclone3=CMD  execute the shell command CMD with clone3 blocked, as in some containers
//	print=TEXT    print a line
//	touch=FILE    create FILE
//	wait=FILE     wait until FILE exists
//	sleep=D       sleep for the duration D
//	exit=N        exit with N
package main

import (
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const mib = 1 << 20

func main() {
	time.AfterFunc(5*time.Minute, func() { log.Fatal("payload: timed out after 5m") })
	var blocks [][]byte
	for _, step := range os.Args[1:] {
		name, arg, _ := strings.Cut(step, "=")
		n, _ := strconv.Atoi(arg)
		switch name {
		case "cleanup":
			go cleanUp(catchSignals(syscall.SIGTERM), arg)
		case "ignore":
			signal.Ignore(syscall.SIGTERM)
		case "log":
			go logSignals(catchSignals(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH), arg)
		case "leak":
			runtime.GOMAXPROCS(8)  // so that a suspended thread blocks no other goroutine
			debug.SetGCPercent(-1) // so that no garbage collection waits for that thread
			go leakPages(mapMiB(n))
		case "heap":
			go fillHeap(n)
		case "cache":
			churnCache(n)
		case "alloc":
			blocks = append(blocks, touchPages(mapMiB(n)))
		case "hugetlb":
			touchPages(must(unix.Mmap(-1, 0, n*mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_HUGETLB)))
		case "free":
			releaseBlocks(blocks, unix.MADV_DONTNEED)
			blocks = nil
		case "lazyfree":
			releaseBlocks(blocks, unix.MADV_FREE)
			blocks = nil
		case "reread":
			go rereadFile(must(os.Open(arg)))
		case "noclone3":
			blockClone3()
			exitOnError(unix.Exec("/bin/sh", []string{"sh", "-c", "exec " + arg}, os.Environ()))
		case "print":
			fmt.Println(arg)
		case "touch":
			exitOnError(os.WriteFile(arg, nil, 0o644))
		case "wait":
			for start := time.Now(); unix.Access(arg, unix.F_OK) != nil; { // fast polling would saturate an emulated CPU
				time.Sleep(min(2*time.Millisecond+time.Since(start)/10, 50*time.Millisecond))
			}
		case "sleep":
			time.Sleep(must(time.ParseDuration(arg)))
		case "exit":
			os.Exit(n)
		default:
			log.Fatalf("payload: unknown step %q", step)
		}
	}
}

func churnCache(sizeMiB int) {
	const entryBytes = 16 << 10
	entries := make([][]byte, sizeMiB*mib/entryBytes)
	for i := range 5 * len(entries) {
		entries[i%len(entries)] = touchPages(make([]byte, entryBytes))
	}
}

func catchSignals(signals ...os.Signal) <-chan os.Signal {
	caught := make(chan os.Signal, 16)
	signal.Notify(caught, signals...)
	return caught
}

func cleanUp(caught <-chan os.Signal, file string) {
	<-caught
	runtime.LockOSThread() // so that the CPU time is this goroutine's
	scratch := touchPages(make([]byte, 2*mib))
	for start := readThreadCPUTime(); readThreadCPUTime()-start < 50*time.Millisecond; {
		scratch[0]++
	}
	time.Sleep(200 * time.Millisecond)
	exitOnError(os.WriteFile(file, []byte("cleaned up\n"), 0o644))
	fmt.Println("cleaned up")
	os.Exit(0)
}

func readThreadCPUTime() time.Duration {
	var ts unix.Timespec
	exitOnError(unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ts))
	return time.Duration(ts.Nano())
}

func logSignals(caught <-chan os.Signal, file string) {
	for sig := range caught {
		f := must(os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644))
		number, _ := sig.(syscall.Signal)
		fmt.Fprintln(f, unix.SignalName(number))
		exitOnError(f.Close())
	}
}

func mapMiB(n int) []byte {
	return must(unix.Mmap(-1, 0, n*mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE))
}

func releaseBlocks(blocks [][]byte, advice int) {
	for _, block := range blocks {
		exitOnError(unix.Madvise(block, advice))
	}
}

func leakPages(block []byte) {
	runtime.LockOSThread()
	for chunk := range slices.Chunk(block, mib/4) {
		start := readThreadCPUTime()
		touchPages(chunk)
		for readThreadCPUTime()-start < 500*time.Microsecond {
			chunk[0]++
		}
	}
}

var leaked [][]byte

func fillHeap(maxMiB int) {
	const chunk = 64 << 10
	for range maxMiB * mib / chunk {
		leaked = append(leaked, touchPages(make([]byte, chunk)))
	}
}

func rereadFile(f *os.File) {
	data := must(unix.Mmap(int(f.Fd()), 0, int(must(f.Stat()).Size()), unix.PROT_READ, unix.MAP_SHARED))
	var sum byte
	for {
		for i := 0; i < len(data); i += 4096 {
			sum += data[i]
		}
		runtime.KeepAlive(sum)
	}
}

func blockClone3() {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the system call number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_CLONE3, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		exitOnError(errno)
	}
}

func touchPages(block []byte) []byte {
	for i := 0; i < len(block); i += 4096 {
		block[i] = 1
	}
	return block
}

func must[T any](value T, err error) T {
	exitOnError(err)
	return value
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal("payload: ", err)
	}
}
