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

// snapshotLeak is one process with no handler, whose only thread has filled the memory.
func snapshotLeak(demand process.Demand) Snapshot {
	s := newSnapshot(fakeProcess{pid: 1, mib: 91})
	s.Threads, s.Demands = []process.Thread{{PID: 1, TID: 1, Name: "leak", Faulted: 91 * limits.MiB}}, map[int]process.Demand{1: demand}
	return s
}

// startThresholdHook returns a policy that has started the command at 1 s.
func startThresholdHook(t *testing.T, task state.Task) *Policy {
	t.Helper()
	task.ThresholdHook, task.ThresholdHookTimeout = "dump", 30*time.Second
	p := newTestPolicy(task)
	d := decide(p, time.Second, observeUsage(91), snapshotLeak(process.Demand{}))
	if !d.StartsThresholdHook || d.LargestPID != 1 || !d.CollectsDetails || p.TermSent || !p.throttler.HasSuspendedThreads() || !slices.Equal(d.UntracedPIDs, []int{1}) {
		t.Fatalf("at the base threshold: %+v", d)
	}
	return p
}

func TestGracePeriodStartsWhenTheThresholdHookEnds(t *testing.T) {
	withHook := func(hook HookObservation) observation {
		o := observeUsage(91)
		o.ThresholdHook = hook
		return o
	}
	for name, test := range map[string]struct {
		at, timeout      time.Duration
		observed         observation
		killed, timedOut bool
	}{
		"exit":        {at: 20 * time.Second, observed: withHook(HookObservation{Ended: true, Exit: &process.Exit{}})},
		"no start":    {at: 3 * time.Second, observed: withHook(HookObservation{Ended: true})},
		"own timeout": {at: 31 * time.Second, observed: observeUsage(91), killed: true, timedOut: true},
		"--timeout":   {at: 5 * time.Second, timeout: 5 * time.Second, observed: observeUsage(91), killed: true},
		"SIGTERM":     {at: 3 * time.Second, observed: observeUsage(91).withStopRequest(), killed: true},
		"memory":      {at: 3 * time.Second, observed: withHook(HookObservation{Usage: 6 * limits.MiB}), killed: true},
	} {
		p := startThresholdHook(t, state.Task{Timeout: test.timeout})
		if d := decide(p, 2*time.Second, observeUsage(91), snapshotLeak(process.Demand{})); d.StartsGrace || d.KillThresholdHook {
			t.Errorf("%s: while the command runs: %+v", name, d)
		}
		d := decide(p, test.at, test.observed, snapshotLeak(process.Demand{}))
		if !d.StartsGrace || p.TermSentAt != test.at || d.KillThresholdHook != test.killed || p.ThresholdHook.TimedOut != test.timedOut || p.Cause != state.CauseThreshold {
			t.Errorf("%s: actual %+v and %+v", name, d, p.ThresholdHook)
		}
	}
}

func TestLeakResumesDuringTheThresholdHookOnlyOnDemand(t *testing.T) {
	for demand, expectedResumed := range map[process.Demand]bool{{}: false, {HasTracer: true}: true, {PendingSignals: 1 << 9}: true} {
		p := startThresholdHook(t, state.Task{})
		decide(p, 1100*time.Millisecond, observeUsage(91), snapshotLeak(demand))
		if p.throttler.HasSuspendedThreads() == expectedResumed {
			t.Errorf("%+v: expected resumed to be %t", demand, expectedResumed)
		}
	}
	p := startThresholdHook(t, state.Task{})
	if budget := p.throttler.UsageBudget(29 * time.Second); budget != 91*limits.MiB {
		t.Errorf("the budget has grown to %s", budget)
	}
	p.RecordAllocatingThreads()
	if !slices.Equal(p.Threads, []status.Thread{{PID: 1, TID: 1, Name: "leak"}}) {
		t.Errorf("Threads is %+v", p.Threads)
	}
}

func TestWarningIsRearmedFivePercentLower(t *testing.T) {
	p := newTestPolicy(state.Task{WarnAt: limits.TermAt{Fraction: 0.5}})
	var warnedAt []int
	for index, mib := range []limits.Size{49, 50, 60, 46, 51, 45, 50} {
		if p.Step(time.Duration(index)*time.Second, Observation(observeUsage(mib))).Warns {
			warnedAt = append(warnedAt, index)
		}
	}
	if !slices.Equal(warnedAt, []int{1, 6}) || p.Cause != state.CauseNone {
		t.Errorf("warned at the samples %v, expected 1 and 6", warnedAt)
	}
}

func TestGraceActivityComesFromTheLastSecond(t *testing.T) {
	for expected, test := range map[state.GraceActivity]struct {
		progress  process.Progress
		throttled time.Duration
	}{
		state.ActivityIdle:      {progress: process.Progress{CPUTime: 10 * time.Millisecond, Written: 100}},
		state.ActivityComputing: {progress: process.Progress{CPUTime: time.Second}},
		state.ActivityWriting:   {progress: process.Progress{Written: limits.MiB}},
		state.ActivityThrottled: {progress: process.Progress{CPUTime: time.Second}, throttled: time.Second},
	} {
		p := newTestPolicy(state.Task{})
		p.Phase = state.PhaseTerminating
		if p.NeedsProgress(6*time.Second) || !p.NeedsProgress(7*time.Second) {
			t.Fatal("expected the first reading at 7 s")
		}
		p.recordProgress(7*time.Second, &process.Progress{})
		p.ThrottledDuration = test.throttled
		p.recordProgress(8*time.Second, &test.progress)
		if p.GraceActivity != expected {
			t.Errorf("%+v: actual %d, expected %d", test, p.GraceActivity, expected)
		}
	}
}

func TestSufficientLimitCoversASpikeAndNeedsAFinishedTask(t *testing.T) {
	p := newTestPolicy(state.Task{})
	p.PeakUsage, p.PeakReclaimable, p.MaxRSS, p.PeakFileRSS = 20*limits.MiB, 60*limits.MiB, 80*limits.MiB, 10*limits.MiB
	p.Sample.ChargedUsage = p.PeakReclaimable
	p.Totals.Peak, p.MainExit = new(85*limits.MiB), &process.Exit{}
	if _, peak := ComputePeaks(p.State); peak != 70*limits.MiB {
		t.Errorf("the peak is %s, expected 70 MiB", peak)
	}
	if limit := ComputeSufficientLimit(p.State); limit < 84*limits.MiB || limit > 104*limits.MiB {
		t.Errorf("the sufficient limit is %s", limit)
	}
	p.MainExit = &process.Exit{Signal: syscall.SIGSEGV}
	if limit := ComputeSufficientLimit(p.State); limit != 0 {
		t.Errorf("after a signal, the sufficient limit is %s", limit)
	}
}
