package signals

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/process"
)

// Send sends sig to every process in pids that still exists, and returns the first error.
func Send(sig syscall.Signal, pids ...int) (first error) {
	for _, pid := range pids {
		first = cmp.Or(first, wrapSendError(sig, pid, unix.Kill(pid, sig)))
	}
	return first
}

// wrapSendError returns nil if the process has exited.
func wrapSendError(sig syscall.Signal, pid int, err error) error {
	if kernfs.IgnoreGone(err) == nil {
		return nil
	}
	return fmt.Errorf("send %s to process %d: %w", Name(sig), pid, err)
}

// SetChildSubreaper makes this process the parent of its orphaned descendants.
func SetChildSubreaper() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// Reap calls onExit for every child that has exited, without blocking.
func Reap(onExit func(pid int, exit process.Exit)) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil, pid == 0: // the only other error is ECHILD
			return
		case status.Exited() || status.Signaled(): // threads that a Suspender traces also report stops
			onExit(pid, process.DecodeExit(status))
		}
	}
}
