package procfs

import (
	"bytes"
	"cmp"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/process"
)

// ReadThreads reads every live thread of the processes.
func ReadThreads(pids []int, includeHistory bool) (threads []process.Thread, err error) {
	for _, pid := range pids {
		tids, err := AppendThreadIDs(nil, pid)
		first := len(threads)
		for _, tid := range tids {
			thread, readErr := ReadThread(pid, tid)
			err = cmp.Or(err, readErr)
			if thread.TID != 0 {
				threads = append(threads, thread)
			}
		}
		if includeHistory && len(threads) > first {
			err = cmp.Or(err, readHistory(pid, threads[first:]))
		}
		if err != nil {
			return nil, err
		}
	}
	return threads, nil
}

// ReadThread reads one thread.
func ReadThread(pid, tid int) (process.Thread, error) {
	var buf [512]byte
	text, err := file{pid, tid, "stat"}.read(buf[:])
	s := parseStat(text)
	if !s.isThreadAlive() {
		return process.Thread{}, err
	}
	_, name, _ := bytes.Cut(text[:max(0, bytes.LastIndexByte(text, ')'))], []byte("("))
	written, err := ReadWrittenBytes(pid, tid)
	return process.Thread{
		PID: pid, TID: tid, ParentPID: s.parentPID, Name: string(name),
		Faulted:     limits.Size(s.faults * int64(os.Getpagesize())),
		Written:     written,
		SystemTicks: s.systemTicks,
		Running:     s.state == 'R',
		KillPending: s.pendingSignals&(1<<(unix.SIGKILL-1)) != 0,
	}, err
}

func readHistory(pid int, threads []process.Thread) error {
	s, err := readStat(pid)
	exitedFaulted := limits.Size(s.faults * int64(os.Getpagesize()))
	for i := range threads {
		var buf [128]byte
		text, readErr := file{pid, threads[i].TID, "schedstat"}.read(buf[:])
		threads[i].RunTime, err = time.Duration(kernfs.ParseInt(text)), cmp.Or(err, readErr)
		exitedFaulted -= threads[i].Faulted
	}
	threads[0].ExitedFaulted = max(0, exitedFaulted)
	return err
}
