package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// fakeProcess is one process in a Snapshot. The main process has pid 1.
type fakeProcess struct {
	pid, parent int
	mib         limits.Size
	disposition process.Disposition
	state       process.State
	cpuMS       int
	session     int // 0 is the shim's
	hasWriter   bool
	io          process.IO
}

func newSnapshot(processes ...fakeProcess) (s Snapshot) {
	for _, p := range processes {
		s.PIDs = append(s.PIDs, p.pid)
		s.Memory = append(s.Memory, process.Memory{PID: p.pid, Anon: p.mib * limits.MiB, Comm: [32]byte{'p'}})
		s.Dispositions = append(s.Dispositions, p.disposition)
		s.IO = append(s.IO, p.io)
		s.Threads = append(s.Threads, process.Thread{PID: p.pid, TID: p.pid, Faulted: p.mib * limits.MiB, Running: true})
		s.Activity = append(s.Activity, process.Activity{
			ID: process.ID{PID: p.pid}, ParentPID: p.parent, Session: p.session, InShimSession: p.session == 0, State: p.state, CPUTime: toDuration(p.cpuMS),
		})
		if p.hasWriter {
			s.PipeReaders = append(s.PipeReaders, p.pid)
		}
	}
	return s
}

func toDuration(ms int) time.Duration { return time.Duration(ms) * time.Millisecond }

// newTestPolicy has a limit of 100 MiB and a grace period of 8 s.
func newTestPolicy(task state.Task) *Policy {
	s := &state.State{Checkpoint: state.Checkpoint{Limits: resolveLimits(100, 0, 0), Main: process.ID{PID: 1}}}
	s.Task, s.Backend.Enforcement = task, status.CgroupV2
	s.Task.Grace = 8 * time.Second
	return New(s)
}

func TestSignalOrder(t *testing.T) {
	const handled, ignored = process.DispositionHandled, process.DispositionIgnored
	type tree = []fakeProcess
	type poll struct {
		ms        int
		processes tree
		expected  []int
	}
	plain := fakeProcess{pid: 1, mib: 2}
	busy := fakeProcess{pid: 1, mib: 2, disposition: handled, state: process.StateSleeping}
	waiting := fakeProcess{pid: 1, mib: 2, disposition: handled, state: process.StateWaitingForChild}
	frozen := fakeProcess{pid: 1, mib: 2, disposition: handled}
	computing := fakeProcess{pid: 1, mib: 2, disposition: handled, state: process.StateWaitingForChild, cpuMS: 100}
	child, grandchild := fakeProcess{pid: 3, parent: 1}, fakeProcess{pid: 2, parent: 3}
	handler := fakeProcess{pid: 3, parent: 1, disposition: handled, state: process.StateSleeping}
	reader := fakeProcess{pid: 3, parent: 1, disposition: handled, hasWriter: true}
	helper := fakeProcess{pid: 9, parent: 1}
	for name, polls := range map[string][]poll{
		"all at once if no parent has a handler, and no later one": {{0, tree{plain, grandchild, child}, []int{1, 3, 2}}, {5000, tree{helper}, nil}},
		"at once if the parent ignores the signal":                 {{0, tree{{pid: 1, disposition: ignored}, child}, []int{1, 3}}},
		"when the parent has exited":                               {{0, tree{busy, child, grandchild}, []int{1}}, {100, tree{busy, child, grandchild}, nil}, {200, tree{child, grandchild}, []int{3, 2}}},
		"at half the grace period":                                 {{0, tree{busy, child}, []int{1}}, {3900, tree{busy, child}, nil}, {4000, tree{busy, child}, []int{3}}, {5000, tree{busy, child}, nil}},
		"at a quarter with a handler":                              {{0, tree{busy, handler, grandchild}, []int{1}}, {1900, tree{busy, handler, grandchild}, nil}, {2000, tree{busy, handler, grandchild}, []int{3}}},
		"when the parent has waited, even if it is frozen at times": {
			{0, tree{frozen, child}, []int{1}}, {50, tree{waiting, child}, nil}, {150, tree{frozen, child}, nil}, {270, tree{waiting, child}, nil}, {300, tree{waiting, child}, []int{3}}},
		"not if the wait was interrupted": {
			{0, tree{waiting, child}, []int{1}}, {50, tree{waiting, child}, nil}, {150, tree{busy, child}, nil}, {300, tree{waiting, child}, nil}, {550, tree{computing, child}, nil}},
		"not while the parent waits for a process of its cleanup": {{0, tree{waiting, child}, []int{1}}, {50, tree{waiting, child, helper}, nil}, {1000, tree{waiting, child, helper}, nil}},
		"the largest even if it reads a pipe":                     {{0, tree{plain, {pid: 3, mib: 9, hasWriter: true}}, []int{1, 3}}},
		"a reader after it has drained its pipe":                  {{0, tree{plain, reader}, []int{1}}, {100, tree{handler}, nil}, {320, tree{handler}, nil}, {350, tree{handler}, []int{3}}},
		"a reader at half the grace period":                       {{0, tree{plain, reader}, []int{1}}, {3900, tree{reader}, nil}, {4000, tree{reader}, []int{3}}},
		"no process that has exited":                              {{0, tree{busy, child}, []int{1}}, {4000, tree{busy}, nil}},
	} {
		p := newTestPolicy(state.Task{})
		for _, poll := range polls {
			actual := decide(p, toDuration(poll.ms), observeUsage(1).withStopRequest(), newSnapshot(poll.processes...)).TermPIDs
			if !slices.Equal(actual, poll.expected) {
				t.Errorf("%s: at %d ms, actual %v, expected %v", name, poll.ms, actual, poll.expected)
			}
		}
	}
}

func TestMainOnlySignalsNoOtherProcess(t *testing.T) {
	p, processes := newTestPolicy(state.Task{MainOnly: true}), []fakeProcess{{pid: 1}, {pid: 2, parent: 1}}
	first := decide(p, 0, observeUsage(1).withStopRequest(), newSnapshot(processes...))
	later := decide(p, 5*time.Second, observeUsage(1), newSnapshot(processes...))
	if !slices.Equal(first.TermPIDs, []int{1}) || later.TermPIDs != nil {
		t.Errorf("actual %v and %v", first.TermPIDs, later.TermPIDs)
	}
}

func TestRecoveredTaskSignalsEachDeferredProcessOnce(t *testing.T) {
	processes := []fakeProcess{{pid: 1, disposition: process.DispositionHandled}}
	var expected []int
	for pid := 2; pid < 100; pid++ { // more than a checkpoint lists
		processes, expected = append(processes, fakeProcess{pid: pid, parent: 1}), append(expected, pid)
	}
	p := newTestPolicy(state.Task{})
	decide(p, 0, observeUsage(1).withStopRequest(), newSnapshot(processes...))
	recovered := New(p.State)
	recovered.RecordSupervisorExit(time.Second)
	processes = append(processes, fakeProcess{pid: 100, parent: 1})
	whileParentLives := decide(recovered, time.Second, observeUsage(1), newSnapshot(processes...))
	afterwards := decide(recovered, 2*time.Second, observeUsage(1), newSnapshot(processes[1:]...))
	if whileParentLives.TermPIDs != nil || !slices.Equal(afterwards.TermPIDs, expected) {
		t.Errorf("actual %v, and then %v", whileParentLives.TermPIDs, afterwards.TermPIDs)
	}
}
