// Package process defines readings of processes and threads. It does no I/O.
package process

import (
	"bytes"
	"syscall"
	"time"

	"github.com/oomshim/oomshim/limits"
)

// ID identifies a process within one boot. StartTime distinguishes it from a
// later process with the same pid.
type ID struct {
	PID       int   `json:"pid"`
	StartTime int64 `json:"start"`
}

// Exit is how a process exited: by Signal if that is not 0, otherwise with Code.
type Exit struct {
	Code       int            `json:"code"`
	Signal     syscall.Signal `json:"signal"`
	CoreDumped bool           `json:"core_dumped"`
}

// DecodeExit converts the wait status of a process that has exited.
func DecodeExit(status syscall.WaitStatus) Exit {
	if status.Signaled() {
		return Exit{Signal: status.Signal(), CoreDumped: status.CoreDump()}
	}
	return Exit{Code: status.ExitStatus()}
}

// ShellCode returns the value that a shell would assign to $?.
func (e Exit) ShellCode() int {
	if e.Signal != 0 {
		return 128 + int(e.Signal)
	}
	return e.Code
}

// KilledBy reports whether sig killed the process, or its exit code says that sig killed its child.
func (e Exit) KilledBy(sig syscall.Signal) bool { return e.ShellCode() == 128+int(sig) }

// Memory is the memory usage of one process. Shared pages count in full.
type Memory struct {
	PID                     int
	Anon, Shmem, File, Swap limits.Size
	// Comm holds the escaped name, padded with NULs. A string would be a heap allocation.
	Comm [32]byte
}

// Name returns the process's name, or "" if it has exited.
func (m Memory) Name() string { return string(bytes.TrimRight(m.Comm[:], "\x00")) }

// RSS returns the resident set size.
func (m Memory) RSS() limits.Size { return m.Anon + m.Shmem + m.File }

// UnreclaimableBytes returns the memory that the kernel can only free by killing the process.
func (m Memory) UnreclaimableBytes() limits.Size { return m.Anon + m.Shmem + m.Swap }

// Thread is one reading of a thread.
type Thread struct {
	PID, TID, ParentPID int
	Name                string
	// Faulted is the memory that it has touched; a huge page counts as one small page.
	Faulted limits.Size
	// Written is what it has written to anything but a disk.
	Written limits.Size
	// SystemTicks is its CPU time in the kernel, which includes clearing pages.
	SystemTicks int64
	Running     bool
	// KillPending is set once SIGKILL is pending, as when another thread calls exit.
	KillPending bool

	// RunTime and ExitedFaulted are its history, which is only read on request. ExitedFaulted is
	// set for one thread of each process, to the memory that its exited threads have touched.
	RunTime       time.Duration
	ExitedFaulted limits.Size
}

// Disposition is what a signal would do to a process.
type Disposition int

// The dispositions.
const (
	// DispositionDefault is the signal's default action, or a process that has exited.
	DispositionDefault Disposition = iota
	DispositionIgnored
	// DispositionBlocked is a running process that blocks the signal. That may last only
	// for a moment, as it does in a shell around fork.
	DispositionBlocked
	// DispositionHandled is a process that catches the signal, waits for it, or sleeps with it blocked.
	DispositionHandled
)
