package procfs

import (
	"bytes"
	"strconv"
	"syscall"

	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/process"
)

// ReadSignalDisposition returns what sig would do to pid. Only the mask of the first
// thread matters: a process that waits for a signal blocks it in every thread.
func ReadSignalDisposition(pid int, sig syscall.Signal) (process.Disposition, error) {
	var buf [2048]byte
	text, err := file{pid: pid, name: "status"}.read(buf[:])
	if disposition := parseDisposition(text, sig); disposition != process.DispositionDefault || err != nil {
		return disposition, err
	}
	// sigwait unblocks the signals that it waits for, so only the wait channel shows it.
	text, err = file{pid: pid, name: "wchan"}.read(buf[:])
	if bytes.Contains(text, []byte("sigtimedwait")) {
		return process.DispositionHandled, nil
	}
	return process.DispositionDefault, ignorePermission(err)
}

// parseDisposition assumes a handler if status shows no signal masks, as under gVisor, so that a cleanup keeps its reserve.
func parseDisposition(status []byte, sig syscall.Signal) process.Disposition {
	state := kernfs.FindField(status, "State:\t")
	sleeping, hasNoMasks := bytes.HasPrefix(state, []byte("S")), state != nil && kernfs.FindField(status, "SigCgt:\t") == nil
	switch blocked := containsSignal(status, "SigBlk:\t", sig); {
	case containsSignal(status, "SigCgt:\t", sig), blocked && sleeping, hasNoMasks:
		return process.DispositionHandled
	case blocked:
		return process.DispositionBlocked
	case containsSignal(status, "SigIgn:\t", sig):
		return process.DispositionIgnored
	}
	return process.DispositionDefault
}

func containsSignal(status []byte, key string, sig syscall.Signal) bool {
	mask, _ := strconv.ParseUint(string(kernfs.FindField(status, key)), 16, 64)
	return mask&(1<<(sig-1)) != 0
}
