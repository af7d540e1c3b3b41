package process

import (
	"time"

	"github.com/oomshim/oomshim/limits"
)

// Activity is one reading of a process's relations and of what it is doing.
type Activity struct {
	ID
	ParentPID, Session int
	// InShimSession is set if Session is that of the process that took the reading.
	InShimSession bool
	// CPUTime includes that of its reaped children.
	CPUTime time.Duration
	// State is that of its first thread.
	State State
}

// State is what a thread is doing.
type State int

// The states.
const (
	// StateUnknown is a thread that is stopped or frozen, or whose sleep cannot be identified.
	StateUnknown State = iota
	StateRunning
	StateSleeping
	// StateWaitingForChild is a sleep in wait(2), or in sigsuspend(2), which some shells use instead.
	StateWaitingForChild
)

// IO is one reading of a process's input and output, and of its demand for a CPU.
type IO struct {
	// RunQueueTime is how long its live threads have waited for a CPU.
	RunQueueTime time.Duration
	// Transferred is what it and its reaped children have read and written.
	Transferred limits.Size
	// ReadsPipe is set if its stdin is a pipe from the task, or it has another such pipe with unread input.
	ReadsPipe bool
	// Unread is the input in those pipes.
	Unread limits.Size
	// AtEndOfInput is set if its stdin is such a pipe, and is empty and has no writer.
	AtEndOfInput bool
}

// Progress is the work that some processes have done so far.
type Progress struct {
	CPUTime time.Duration
	Written limits.Size
	// WaitsForDisk is set if the first thread of one is in an uninterruptible sleep, as in fsync(2).
	WaitsForDisk bool
}

// Demand is what a suspended thread cannot respond to.
type Demand struct {
	// PendingSignals has bit N-1 set for each signal N that it would handle.
	PendingSignals uint64
	// HasTracer is set if a process other than the shim has attached to it.
	HasTracer bool
}
