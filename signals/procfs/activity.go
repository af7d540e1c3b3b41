package procfs

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/signals/process"
)

// ReadActivity reads the activity of pid. Its PID is 0 if the process has exited.
func ReadActivity(pid int) (process.Activity, error) {
	s, err := readStat(pid)
	if !s.isProcessAlive() {
		return process.Activity{}, err
	}
	ownSession, _ := unix.Getsid(0)
	cpu := s.getCPUTime()
	activity := process.Activity{
		ID: process.ID{PID: pid, StartTime: s.startTime}, ParentPID: s.parentPID, Session: s.session, InShimSession: s.session == ownSession,
		CPUTime: cpu.User + cpu.System,
	}
	switch s.state {
	case 'R':
		activity.State = process.StateRunning
	case 'S':
		activity.State, err = readSleepState(pid)
	}
	return activity, err
}

func readSleepState(pid int) (process.State, error) {
	var buf [128]byte
	function, err := file{pid: pid, name: "wchan"}.read(buf[:])
	switch {
	case bytes.HasPrefix(function, []byte("do_wait")), bytes.Contains(function, []byte("sigsuspend")):
		return process.StateWaitingForChild, nil
	case string(function) == "0": // it has just woken, or may not be traced
		return process.StateUnknown, nil
	}
	return process.StateSleeping, ignorePermission(err)
}
