package policy

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// snapshotService returns a main process with a handler, a worker with pid 2, and the given worker.
func snapshotService(pid int, mib limits.Size) Snapshot {
	return newSnapshot(fakeProcess{pid: 1, mib: 10, disposition: process.DispositionHandled}, fakeProcess{pid: 2, parent: 1, mib: 9}, fakeProcess{pid: pid, parent: 1, mib: mib})
}

func (o observation) withVictimExit() observation {
	o.VictimExited = true
	return o
}

// startVictim returns a policy that has signalled pid 3 at time 0.
func startVictim(t *testing.T) *Policy {
	t.Helper()
	p := newTestPolicy(state.Task{LargestProcessOnly: true})
	decide(p, 0, observeUsage(90), snapshotService(3, 71))
	if p.Victim.PID != 3 || p.Phase != state.PhaseRunning {
		t.Fatalf("actual %+v", p.Checkpoint)
	}
	return p
}

func expectVictims(t *testing.T, p *Policy, count int64, expected ...status.Victim) {
	t.Helper()
	if p.VictimCount != count || !slices.Equal(p.Victims, expected) {
		t.Errorf("%d victims, listed as %+v; expected %d and %+v", p.VictimCount, p.Victims, count, expected)
	}
}

func TestOnlyTheVictimIsThrottledAndKilled(t *testing.T) {
	p := startVictim(t)
	suspended := map[int]bool{}
	for ms := 10; ms <= 8000; ms += 10 {
		snapshot := snapshotService(3, min(71+limits.Size(ms/10), 79))
		snapshot.Threads[1].Faulted += limits.Size(ms) * limits.KiB
		d := decide(p, toDuration(ms), observeUsage(min(90+limits.Size(ms/10), 98)), snapshot)
		for _, change := range d.ThreadChanges {
			suspended[change.PID] = change.Suspend
		}
		if len(d.TermPIDs) > 0 || d.Kill || (d.KillPID == 3) != (ms == 8000) {
			t.Fatalf("at %d ms: %+v", ms, d)
		}
	}
	if stillSuspended, wasSuspended := suspended[3]; !wasSuspended || stillSuspended || len(suspended) != 1 {
		t.Errorf("suspended processes: %v", suspended)
	}
	decide(p, toDuration(8010), observeUsage(95), snapshotService(3, 0)) // its memory is not free yet
	decide(p, toDuration(8020), observeUsage(19).withVictimExit(), snapshotService(4, 1))
	decide(p, toDuration(9000), noProcesses.withExit(0), Snapshot{})
	expectVictims(t, p, 1, status.Victim{PID: 3, Name: "p", RSSBytes: 71 << 20})
	if ComputeResult(p.State) != succeeded || p.TermSent {
		t.Errorf("actual %+v", p.Checkpoint)
	}
}

func TestOnlyTheLastVictimsAreListed(t *testing.T) {
	p := startVictim(t)
	var expected []status.Victim
	for pid := 4; pid < 9; pid++ {
		now := time.Duration(pid) * time.Second
		decide(p, now-time.Millisecond, observeUsage(19).withVictimExit(), snapshotService(pid, 1))
		signalled := decide(p, now, observeUsage(99), snapshotService(pid, 80)).TermPIDs
		if !slices.Equal(signalled, []int{pid}) {
			t.Errorf("signalled %v, expected %d", signalled, pid)
		}
		expected = append(expected, status.Victim{PID: pid, Name: "p", RSSBytes: 80 << 20, AtSeconds: float64(pid), Graceful: pid < 8})
	}
	expectVictims(t, p, 6, expected...)
}

func TestTaskIsTerminatedIfTheMainProcessIsLargest(t *testing.T) {
	p := newTestPolicy(state.Task{LargestProcessOnly: true})
	d := decide(p, 0, observeUsage(99), snapshotService(3, 1))
	expectVictims(t, p, 0)
	if !d.StartsGrace || !slices.Equal(d.TermPIDs, []int{1}) || ComputeResult(p.State) != limitReached || len(p.Largest) != 3 {
		t.Errorf("actual %+v, %+v", d, p.Checkpoint)
	}
}

func TestVictimIsNotSignalledAgainWithItsTask(t *testing.T) {
	for _, isRecovered := range []bool{false, true} {
		p := startVictim(t)
		if isRecovered {
			p = New(p.State)
			p.RecordSupervisorExit(time.Second)
		}
		signalled := decide(p, time.Second, observeUsage(90).withStopRequest(), snapshotService(3, 71)).TermPIDs
		signalled = append(signalled, decide(p, 6*time.Second, observeUsage(90), snapshotService(3, 71)).TermPIDs...)
		if !slices.Equal(signalled, []int{1, 2}) {
			t.Errorf("recovered %t: signalled %v", isRecovered, signalled)
		}
	}
}

func TestTaskSurvivesTheKernelKillOfAWorker(t *testing.T) {
	p := newTestPolicy(state.Task{LargestProcessOnly: true})
	decide(p, 0, observeUsage(69), snapshotService(3, 50))
	decide(p, toDuration(1000), observeUsage(99).withOOMKill(1, 0), snapshotService(3, 80))
	decide(p, toDuration(1100), observeUsage(99).withOOMKill(1, 0), snapshotService(3, 0))
	notice := decide(p, toDuration(1200), observeUsage(20).withOOMKill(1, 0), snapshotService(4, 1)).Notice
	decide(p, toDuration(9000), noProcesses.withOOMKill(1, 0).withSignal(syscall.SIGKILL), Snapshot{})
	expectVictims(t, p, 1, status.Victim{PID: 3, Name: "p", RSSBytes: 50 << 20, AtSeconds: 1})
	if notice.Kind != NoticeWorkerKilled || ComputeResult(p.State) != (Result{status.Failed, "", 137}) || !IsGraceful(p.State) {
		t.Errorf("actual %+v, %+v", notice, p.Checkpoint)
	}
}

func TestKernelKillOfTheVictimCountsOnce(t *testing.T) {
	p := startVictim(t)
	decide(p, toDuration(100), observeUsage(99).withOOMKill(1, 0), snapshotService(3, 80))
	decide(p, toDuration(110), observeUsage(19).withOOMKill(1, 0).withVictimExit(), snapshotService(4, 1))
	expectVictims(t, p, 1, status.Victim{PID: 3, Name: "p", RSSBytes: 71 << 20})
}

func TestKernelKillOfTheMainProcessTerminatesTheTask(t *testing.T) {
	p := newTestPolicy(state.Task{LargestProcessOnly: true})
	decide(p, 0, observeUsage(80), newSnapshot(fakeProcess{pid: 1, mib: 79}, fakeProcess{pid: 2, mib: 1}))
	for _, ms := range []int{10, 100, 3000} {
		decide(p, toDuration(ms), observeUsage(1).withOOMKill(1, 0), newSnapshot(fakeProcess{pid: 1}, fakeProcess{pid: 2, mib: 1}))
	}
	d := decide(p, toDuration(3010), observeUsage(1).withOOMKill(1, 0).withSignal(syscall.SIGKILL), newSnapshot(fakeProcess{pid: 2, mib: 1}))
	expectVictims(t, p, 0)
	if !d.StartsGrace || ComputeResult(p.State) != limitReached || p.Trigger.TaskUsage != 80*limits.MiB || p.Largest[0].PID != 1 {
		t.Errorf("actual %+v", p.Checkpoint)
	}
}
