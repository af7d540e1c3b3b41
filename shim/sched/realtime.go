package sched

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// CanUseRealTime reports whether RaisePriority would get SCHED_RR. That depends on capabilities,
// RLIMIT_RTPRIO, seccomp and the cgroup's real-time budget, so it is tried on a thread that then exits.
func CanUseRealTime() bool {
	permitted := make(chan bool)
	go func() {
		runtime.LockOSThread()
		permitted <- unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1}, 0) == nil
	}()
	return <-permitted
}
