// Package backend selects how a task's limit is enforced, and hides the differences
// between a cgroup of the task's own, an inherited limit and sampling.
package backend

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
	"github.com/oomshim/oomshim/signals/process"
	"github.com/oomshim/oomshim/signals/procfs"
)

// Backend is the kernel as the supervisor sees it. A process or cgroup that no longer
// exists reads as empty; every other failure is an error.
type Backend interface {
	Sampler
	Container
	Suspender
	ProcessTable
	GraceMemoryLimiter
}

// Sampler measures a task. cgroup.Manager documents the methods.
type Sampler interface {
	Sample() (limits.Sample, error)
	SetUsageNotification(level limits.Size, s limits.Sample, age time.Duration) bool
	PollFDs() (immediate, debounced []unix.PollFd)
	ReadTotals() (limits.Totals, error)
}

// Container contains a task. cgroup.Manager documents the methods.
type Container interface {
	Start(cgroup.Fork) (pid int, err error)
	Apply(limits.ResolvedLimits) error
	ListPIDs() ([]int, error)
	Kill() error
	Remove() error
}

// Suspender freezes a task or suspends its threads. It is a cgroup.Freezer or a signals.Suspender.
type Suspender interface {
	Freeze() error
	Thaw() error
	Suspend(pid, tid int) error
	SuspendUntraced(pid, tid int) error
	Resume(pid, tid int) error
	ResumeAll() error
	Continue(pids []int) error
	CompletePendingDetaches()
}

// GraceMemoryLimiter is only used for a task that has its own cgroup. cgroup.Manager documents the methods.
type GraceMemoryLimiter interface {
	ReadHeadroom() (limits.Size, error)
	SetGraceMemory(limits.Size) error
}

// ProcessTable reads and signals processes. Packages procfs and signals document the methods.
type ProcessTable interface {
	ReadMemory(pid int) (process.Memory, error)
	ReadThread(pid, tid int) (process.Thread, error)
	ReadThreads(pids []int, includeHistory bool) ([]process.Thread, error)
	FindPipeReaders(pids []int) ([]int, error)
	ReadSignalDisposition(pid int, sig syscall.Signal) (process.Disposition, error)
	ReadActivity(pid int) (process.Activity, error)
	ReadIO(pids []int) ([]process.IO, error)
	ReadProgress(pids []int) (process.Progress, error)
	ReadDemand(pid, tid int) (process.Demand, error)
	IsAlive(id process.ID) (bool, error)
	Signal(sig syscall.Signal, pids ...int) error
}

type kernelTable struct{}

func (kernelTable) ReadMemory(pid int) (process.Memory, error) { return procfs.ReadMemory(pid) }
func (kernelTable) ReadThread(pid, tid int) (process.Thread, error) {
	return procfs.ReadThread(pid, tid)
}
func (kernelTable) ReadThreads(pids []int, includeHistory bool) ([]process.Thread, error) {
	return procfs.ReadThreads(pids, includeHistory)
}
func (kernelTable) FindPipeReaders(pids []int) ([]int, error)    { return procfs.FindPipeReaders(pids) }
func (kernelTable) Signal(sig syscall.Signal, pids ...int) error { return signals.Send(sig, pids...) }

func (kernelTable) ReadSignalDisposition(pid int, sig syscall.Signal) (process.Disposition, error) {
	return procfs.ReadSignalDisposition(pid, sig)
}

func (kernelTable) ReadActivity(pid int) (process.Activity, error) { return procfs.ReadActivity(pid) }
func (kernelTable) ReadIO(pids []int) ([]process.IO, error)        { return procfs.ReadIO(pids) }
func (kernelTable) IsAlive(id process.ID) (bool, error)            { return procfs.IsAlive(id) }

func (kernelTable) ReadProgress(pids []int) (process.Progress, error) {
	return procfs.ReadProgress(pids)
}
func (kernelTable) ReadDemand(pid, tid int) (process.Demand, error) {
	return procfs.ReadDemand(pid, tid)
}

// Instance is the Backend of one real task.
type Instance struct {
	Sampler
	Container
	Suspender
	GraceMemoryLimiter
	kernelTable
	State state.Backend
	// Limits are those that the task starts with.
	Limits limits.ResolvedLimits
	// Lock tells recover that the task is supervised. It is nil without a cgroup.
	Lock *kernfs.File
	// Tree is nil for a task with a cgroup of its own.
	Tree *procfs.Tree
}

// NewCgroupState describes the backend of a task that has a cgroup of its own.
func NewCgroupState(paths cgroup.Paths) state.Backend {
	if paths.V2 {
		return state.Backend{Enforcement: status.CgroupV2, Cgroup: state.CgroupPaths(paths)}
	}
	return state.Backend{Enforcement: status.CgroupV1, Cgroup: state.CgroupPaths(paths)}
}

func newTreeInstance(s state.Backend, l limits.ResolvedLimits, tree *procfs.Tree, isParent bool) (*Instance, error) {
	task := &sampled{Tree: tree, limits: l}
	b := &Instance{State: s, Sampler: task, Container: task, Suspender: signals.NewSuspender(tree.ListKnownPIDs, isParent), Limits: l, Tree: tree}
	if s.Enforcement != status.Inherited {
		return b, nil
	}
	shared, err := newInherited(task, s)
	b.Sampler, b.Container = shared, shared
	return b, err
}

// Open returns the backend of a recovered task, with every thread resumed. roots are the
// task's last known processes.
func Open(s state.Backend, l limits.ResolvedLimits, roots []process.ID) (b *Instance, err error) {
	if s.Enforcement.HasOwnCgroup() {
		var m *cgroup.Manager
		m, err = cgroup.Open(cgroup.Paths(s.Cgroup), l)
		if err == nil {
			b = newCgroupInstance(m, l, false)
		}
	} else {
		b, err = newTreeInstance(s, l, procfs.NewTree(roots), false)
	}
	if kernfs.IsGone(err) { // the cgroup was removed, so it contained no process
		b, err = newTreeInstance(state.Backend{}, l, procfs.NewTree(roots), false)
	}
	if err != nil {
		return nil, err
	}
	return b, b.ResumeAll()
}

// RecordExit notes a process of the task that the shim has reaped.
func (b *Instance) RecordExit(exit process.Exit) {
	if shared, ok := b.Sampler.(*inherited); ok {
		shared.attributor.RecordExit(exit)
	}
	if own, ok := b.Sampler.(*ownCgroup); ok && exit.KilledBy(syscall.SIGKILL) {
		own.mayHaveOOMDKill = true
	}
}
