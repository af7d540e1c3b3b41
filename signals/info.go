package signals

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Values of si_code.
const (
	siUser   = 0
	siKernel = 0x80
	siQueue  = -1
)

// Info is the start of a siginfo.
type Info struct {
	number, _, code, _ int32
	senderPID, _       int32
	// value is the int member of a sigval, and valueHigh the rest of its pointer member.
	value, valueHigh int32
}

// Signal returns the signal that was received.
func (i Info) Signal() syscall.Signal { return syscall.Signal(i.number) }

// GetSenderPID returns the process that sent the signal, or 0 for the kernel and for one in another PID namespace.
func (i Info) GetSenderPID() int { return int(i.senderPID) }

// GetQueuedValue returns the integer that sigqueue(3) attached to the signal, or 0.
func (i Info) GetQueuedValue() int {
	if i.code != siQueue {
		return 0
	}
	return int(i.value)
}

// WasCausedByReceiver reports whether the signal results from this process's own write
// or CPU limit. The kernel names the writer as the sender of SIGPIPE and SIGXFSZ.
func (i Info) WasCausedByReceiver() bool {
	switch i.Signal() {
	case unix.SIGPIPE, unix.SIGXFSZ:
		return i.code == siUser && int(i.senderPID) == os.Getpid()
	case unix.SIGXCPU:
		return i.code == siKernel
	default:
		return false
	}
}

// WasSentToGroupOf reports whether pid received the signal too, because a terminal
// sent it to their process group.
func (i Info) WasSentToGroupOf(pid int) bool {
	if i.code != siKernel || !isSentToGroupByTerminal(i.Signal()) {
		return false
	}
	group, err := unix.Getpgid(pid)
	return err == nil && group == unix.Getpgrp()
}

func isSentToGroupByTerminal(sig syscall.Signal) bool {
	if sig == unix.SIGHUP { // a hang-up goes only to the session leader, and to the group when that exits
		session, _ := unix.Getsid(0)
		return session != os.Getpid()
	}
	return sig == unix.SIGINT || sig == unix.SIGQUIT || sig == unix.SIGWINCH
}

// Forward sends the signal to pid, with the value that sigqueue(3) attached to it.
func (i Info) Forward(pid int) error {
	if i.code != siQueue {
		return Send(i.Signal(), pid)
	}
	var siginfo unix.Siginfo
	*(*Info)(unsafe.Pointer(&siginfo)) = i
	_, _, errno := unix.Syscall(unix.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(i.number), uintptr(unsafe.Pointer(&siginfo)))
	if errno != 0 {
		return wrapSendError(i.Signal(), pid, errno)
	}
	return nil
}
