// Package sched controls how the kernel schedules the shim: its sleep, its CPU
// priority and its oom_score_adj.
package sched

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// During an ordinary system call the runtime's monitor thread spins for 10 ms before
// it treats the call as blocking, which would be most of an idle shim's CPU time.
// These two functions mark the call as blocking; the runtime guarantees their linknames.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// Poll sleeps until a descriptor is ready, a signal arrives or timeout expires, and
// reports whether it returned early.
func Poll(fds []unix.PollFd, timeout time.Duration) (woken bool) {
	timespec := unix.NsecToTimespec(int64(timeout))
	return ppoll(unsafe.SliceData(fds), len(fds), &timespec) != 0
}

//go:nosplit
//go:norace
func ppoll(fds *unix.PollFd, count int, timeout *unix.Timespec) uintptr {
	entersyscallblock()
	ready, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(fds)), uintptr(count), uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
	exitsyscall()
	return ready
}
