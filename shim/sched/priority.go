package sched

import (
	"bytes"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/procfs"
)

const (
	// contentionCheckPeriod is the number of RaisePriority calls between checks for CPU contention.
	contentionCheckPeriod = 4
	// yieldDuration is how long a process that found contention stays at its original priority.
	yieldDuration = 3 * time.Second
)

// priority is the scheduling state of this process.
var priority struct {
	sync.Mutex
	callCount         int
	original, raised  *unix.SchedAttr // nil if the priority was never changed
	yieldedAt         time.Time       // zero while the priority is raised
	schedstat         *kernfs.File
	runTime, waitTime int64
}

// RaisePriority sets SCHED_RR on all threads, because a leak can use the whole
// reserve within one time slice. Call it on every wake-up: hundreds of real-time
// shims would starve their tasks, so a shim that waits for the CPU returns to its
// original priority for yieldDuration, unless its task is growing.
func RaisePriority(growing bool) {
	p := &priority
	p.Lock()
	defer p.Unlock()
	p.callCount++
	switch {
	case p.callCount == 1:
		initPriority()
	case p.schedstat == nil:
	case !p.yieldedAt.IsZero() && (growing || time.Since(p.yieldedAt) > yieldDuration):
		p.yieldedAt = time.Time{}
		scheduleAllThreads(p.raised)
		isCPUContended()
	case p.yieldedAt.IsZero() && p.callCount%contentionCheckPeriod == 0 && isCPUContended() && !growing:
		p.yieldedAt = time.Now()
		scheduleAllThreads(p.original)
	}
}

func initPriority() {
	original, err := unix.SchedGetAttr(0, 0)
	if err != nil || original.Policy == unix.SCHED_FIFO || original.Policy == unix.SCHED_RR {
		return
	}
	p := &priority
	// SCHED_FIFO can livelock: the runtime's sweeper spins until another thread has
	// finished, and with a sweeper on every core that thread never runs.
	p.original, p.raised = original, &unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1}
	if unix.SchedSetAttr(os.Getpid(), p.raised, 0) == nil {
		p.schedstat, _ = kernfs.Open("/proc/self/schedstat") // without it the priority stays raised
		isCPUContended()
	} else { // a short time slice needs no privilege, and takes effect since Linux 6.12
		p.raised = &unix.SchedAttr{Policy: original.Policy, Nice: original.Nice, Runtime: uint64(100 * time.Microsecond)}
	}
	scheduleAllThreads(p.raised)
}

// isCPUContended reports whether, since the last call, the first thread has waited
// for a CPU much longer than it has run.
func isCPUContended() bool {
	p := &priority
	text, _ := p.schedstat.Read()
	first, second, _ := bytes.Cut(text, []byte(" "))
	runTime, waitTime := kernfs.ParseInt(first), kernfs.ParseInt(second)
	contended := waitTime-p.waitTime > 3*(runTime-p.runTime)+int64(time.Millisecond)
	p.runTime, p.waitTime = runTime, waitTime
	return contended
}

// scheduleAllThreads applies attr to every thread, because the runtime hands even a
// locked goroutine through the others. Priority is best effort, so it returns no error.
func scheduleAllThreads(attr *unix.SchedAttr) {
	tids, _ := procfs.AppendThreadIDs(nil, os.Getpid())
	for _, tid := range tids {
		_ = unix.SchedSetAttr(tid, attr, 0)
	}
}

// WithOriginalPriority calls fork so that the child inherits the original priority.
func WithOriginalPriority(fork func() error) error {
	p := &priority
	p.Lock()
	defer p.Unlock()
	if p.original == nil {
		return fork()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if current, err := unix.SchedGetAttr(0, 0); err == nil {
		_ = unix.SchedSetAttr(0, p.original, 0)
		defer func() { _ = unix.SchedSetAttr(0, current, 0) }()
	}
	return fork()
}

// ResetPriority gives pid the original priority. Unlike WithOriginalPriority it does not
// make this process wait for a CPU, but it misses any process that pid has already started.
func ResetPriority(pid int) {
	p := &priority
	p.Lock()
	defer p.Unlock()
	if p.original != nil {
		_ = unix.SchedSetAttr(pid, p.original, 0)
	}
}
