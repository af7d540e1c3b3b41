package shim

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/descriptors"
)

const (
	// requiredDescriptors covers the most that a shim opens: with --watch, --events, a hook and a client, on cgroup v1.
	requiredDescriptors = 48
	// reservedThreads covers the goroutines that can block in a system call together, and maxParallelism others.
	reservedThreads = 12
	maxParallelism  = 2
	// requiredProcesses adds the watchdog, the payload and one child of the payload or the hook.
	requiredProcesses = reservedThreads + 3

	// A limit of at least this size is not checked, so that an ordinary launch does not pay for the check.
	largeDescriptorLimit = 1024
	largeProcessLimit    = 512
)

// checkResourceLimits returns an error if the shim could run out of descriptors or threads while it supervises.
func checkResourceLimits() error {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Max < largeDescriptorLimit {
		if err := checkDescriptorLimit(limit); err != nil {
			return err
		}
	}
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil && limit.Cur < largeProcessLimit {
		return reserveThreads(limit.Cur)
	}
	return nil
}

// checkDescriptorLimit names the hard limit, because the Go runtime has raised the soft limit to that.
func checkDescriptorLimit(limit unix.Rlimit) error {
	open, err := descriptors.List()
	if required := uint64(len(open) + requiredDescriptors); limit.Max < required {
		return fmt.Errorf("RLIMIT_NOFILE is %d, and oomshim needs %d file descriptors; raise it with ulimit -n, or lower it only inside COMMAND", limit.Max, required)
	} else if err != nil {
		return fmt.Errorf("count the open file descriptors: %w", err)
	}
	return nil
}

// reserveThreads creates the shim's threads before the task can use up RLIMIT_NPROC. The
// Go runtime aborts if it cannot create a thread, and keeps every idle one.
func reserveThreads(limit uint64) error {
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxParallelism))
	if available := countAvailableProcesses(requiredProcesses); available < requiredProcesses {
		return fmt.Errorf("RLIMIT_NPROC is %d, which leaves this user %d more processes and threads, and oomshim needs %d; raise it with ulimit -u, or limit the task with --pids",
			limit, available, requiredProcesses)
	}
	var locked sync.WaitGroup
	locked.Add(reservedThreads)
	for range reservedThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
	locked.Wait()
	return nil
}

// countAvailableProcesses returns how many processes can be created, up to maxCount. It
// creates them, because the kernel counts the user's processes in namespaces that /proc hides.
func countAvailableProcesses(maxCount int) int {
	var zombies []int
	for len(zombies) < maxCount {
		pid, errno := forkZombie()
		if errno != 0 {
			break
		}
		zombies = append(zombies, int(pid))
	}
	for _, pid := range zombies {
		_, _ = unix.Wait4(pid, nil, unix.WALL, nil)
	}
	return len(zombies)
}

// forkZombie creates a child that exits at once and sends no SIGCHLD. The child must not enter the Go runtime.
//
//go:nosplit
//go:norace
func forkZombie() (pid uintptr, errno syscall.Errno) {
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, 0, 0, 0, 0, 0, 0)
	if errno == 0 && pid == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
	return pid, errno
}
