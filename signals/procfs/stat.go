package procfs

import (
	"bytes"
	"time"

	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/process"
)

// stat holds fields of /proc/PID/stat. Its state is 0 if the process does not exist.
type stat struct {
	state                                                       byte
	parentPID, session                                          int
	faults, systemTicks, threadCount, startTime, pendingSignals int64
	userTicks, reapedFaults, reapedUserTicks, reapedSystemTicks int64
}

func (s stat) isThreadAlive() bool { return s.state != 0 && s.state != 'Z' && s.state != 'X' }

// isProcessAlive is also true for a process of which only the first thread has exited.
func (s stat) isProcessAlive() bool { return s.isThreadAlive() || s.threadCount > 1 }

func readStat(pid int) (stat, error) {
	var buf [512]byte
	text, err := file{pid: pid, name: "stat"}.read(buf[:])
	return parseStat(text), err
}

func parseStat(text []byte) (s stat) {
	// The second field is the name, which may contain spaces and parentheses.
	text = bytes.TrimSpace(text[bytes.LastIndexByte(text, ')')+1:])
	for index := 3; len(text) > 0; index++ { // an iterator would move the caller's buffer to the heap
		var field []byte
		field, text, _ = bytes.Cut(text, []byte(" "))
		switch index { // as in proc_pid_stat(5)
		case 3:
			s.state = field[0]
		case 4:
			s.parentPID = int(kernfs.ParseInt(field))
		case 6:
			s.session = int(kernfs.ParseInt(field))
		case 10:
			s.faults = kernfs.ParseInt(field)
		case 11:
			s.reapedFaults = kernfs.ParseInt(field)
		case 14:
			s.userTicks = kernfs.ParseInt(field)
		case 15:
			s.systemTicks = kernfs.ParseInt(field)
		case 16:
			s.reapedUserTicks = kernfs.ParseInt(field)
		case 17:
			s.reapedSystemTicks = kernfs.ParseInt(field)
		case 20:
			s.threadCount = kernfs.ParseInt(field)
		case 22:
			s.startTime = kernfs.ParseInt(field)
		case 31:
			s.pendingSignals = kernfs.ParseInt(field)
			return s
		}
	}
	return stat{}
}

// Identify returns the ID of the process that currently has pid.
func Identify(pid int) (process.ID, error) {
	s, err := readStat(pid)
	return process.ID{PID: pid, StartTime: s.startTime}, err
}

// IsAlive reports whether the process has not exited.
func IsAlive(id process.ID) (bool, error) {
	s, err := readStat(id.PID)
	return s.isProcessAlive() && s.startTime == id.StartTime, err
}

// ReadParentPID returns the pid of the parent of pid, or 0.
func ReadParentPID(pid int) (int, error) {
	s, err := readStat(pid)
	return s.parentPID, err
}

// CPUTime is the time spent in user mode and in the kernel.
type CPUTime struct{ User, System time.Duration }

// ReadCPUTime returns the CPU time of pid and of the descendants that it has reaped.
func ReadCPUTime(pid int) (CPUTime, error) {
	s, err := readStat(pid)
	return s.getCPUTime(), err
}

func (s stat) getCPUTime() CPUTime {
	const tick = time.Second / 100 // USER_HZ is 100 on amd64 and arm64
	return CPUTime{time.Duration(s.userTicks+s.reapedUserTicks) * tick, time.Duration(s.systemTicks+s.reapedSystemTicks) * tick}
}
