package cgroup

import (
	"cmp"
	"errors"
	"os"
	"strconv"

	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals"
)

// Freezer freezes a task, or suspends single threads, without the task noticing. A
// thread is suspended by moving it to a child cgroup that is always frozen. The
// library's Freeze waits with no timeout, and no wait is needed here.
type Freezer struct {
	dir, frozenChild       string
	stateFile, threadsFile string
	frozen, thawed         string // the values of stateFile
	v2, childReady         bool
	// fallback suspends the threads that cannot be moved, which are in unmovedTIDs.
	fallback    *signals.Suspender
	unmovedTIDs map[int]bool
	movedTIDs   map[int]bool
}

// NewFreezer returns nil for a v1 task that has no freezer cgroup.
func (p Paths) NewFreezer(fallback *signals.Suspender) *Freezer {
	f := &Freezer{dir: p.Freezer, stateFile: "/freezer.state", frozen: "FROZEN", thawed: "THAWED", threadsFile: "/tasks"}
	if p.V2 {
		f = &Freezer{dir: p.Memory, stateFile: "/cgroup.freeze", frozen: "1", thawed: "0", threadsFile: "/cgroup.threads", v2: true}
	}
	if f.dir == "" {
		return nil
	}
	f.frozenChild, f.fallback = f.dir+"/oomshim.suspended", fallback
	f.movedTIDs, f.unmovedTIDs = map[int]bool{}, map[int]bool{}
	return f
}

func (f *Freezer) setState(dir, value string) error {
	return kernfs.IgnoreGone(kernfs.Write(dir+f.stateFile, value))
}

// Freeze freezes the whole task.
func (f *Freezer) Freeze() error { return f.setState(f.dir, f.frozen) }

// Thaw thaws every thread that is not suspended.
func (f *Freezer) Thaw() error { return cmp.Or(f.fallback.Thaw(), f.setState(f.dir, f.thawed)) }

// Suspend keeps a thread of the frozen task frozen after Thaw. On v2 a thread
// cannot be moved if the payload has populated cgroups of its own.
func (f *Freezer) Suspend(pid, tid int) error { return f.suspend(pid, tid, f.fallback.Suspend) }

// SuspendUntraced is Suspend for a thread that another process may want to trace.
func (f *Freezer) SuspendUntraced(pid, tid int) error {
	return f.suspend(pid, tid, f.fallback.SuspendUntraced)
}

func (f *Freezer) suspend(pid, tid int, fallback func(pid, tid int) error) error {
	err := f.createFrozenChild()
	if err == nil {
		err = kernfs.Write(f.frozenChild+f.threadsFile, strconv.Itoa(tid))
	}
	if kernfs.IgnoreGone(err) == nil {
		f.movedTIDs[tid] = true
		return nil
	}
	f.unmovedTIDs[tid] = true
	return fallback(pid, tid)
}

// Resume undoes Suspend. The task must be frozen.
func (f *Freezer) Resume(pid, tid int) error {
	if f.unmovedTIDs[tid] {
		delete(f.unmovedTIDs, tid)
		return f.fallback.Resume(pid, tid)
	}
	delete(f.movedTIDs, tid)
	// A thread that was moved during a fork creates its child in the frozen cgroup, possibly
	// after the first pass has listed the threads.
	if err := f.moveResumedThreads(); err != nil {
		return err
	}
	return f.moveResumedThreads()
}

// moveResumedThreads moves every thread that is not suspended out of the frozen child.
func (f *Freezer) moveResumedThreads() error {
	tids, err := kernfs.Read(f.frozenChild+f.threadsFile, nil)
	for tid := range kernfs.ParseInts(tids) {
		if tid != 0 && !f.movedTIDs[tid] {
			err = cmp.Or(err, kernfs.IgnoreGone(kernfs.Write(f.dir+f.threadsFile, strconv.Itoa(tid))))
		}
	}
	return err
}

// Continue sends SIGCONT to pids, which thaws nothing.
func (f *Freezer) Continue(pids []int) error { return f.fallback.Continue(pids) }

// CompletePendingDetaches completes the Resume of threads that could not be moved.
func (f *Freezer) CompletePendingDetaches() { f.fallback.CompletePendingDetaches() }

// ResumeAll thaws the cgroup and its descendants, whoever froze them: on v1 a
// frozen thread does not exit even on SIGKILL.
func (f *Freezer) ResumeAll() error {
	err := walk(f.dir, func(dir string) error { return f.setState(dir, f.thawed) })
	if len(f.unmovedTIDs) > 0 {
		err = cmp.Or(err, f.fallback.ResumeAll())
	}
	clear(f.movedTIDs)
	clear(f.unmovedTIDs)
	f.childReady = false
	return err
}

func (f *Freezer) createFrozenChild() error {
	if f.childReady {
		return nil
	}
	if err := os.Mkdir(f.frozenChild, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if f.v2 {
		if err := kernfs.Write(f.frozenChild+"/cgroup.type", "threaded"); err != nil {
			return err
		}
	}
	err := f.setState(f.frozenChild, f.frozen)
	f.childReady = err == nil
	return err
}
