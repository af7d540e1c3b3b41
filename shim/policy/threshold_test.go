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

// growingTask is one process under a limit of 1000 MiB, whose base threshold is 900 MiB.
type growingTask struct {
	policy      *Policy
	now         time.Duration
	disposition process.Disposition
	// freeMiB is the memory that is free around the task while it uses exactly its limit.
	freeMiB limits.Size
	tmpfs   bool
}

func newGrowingTask(disposition process.Disposition, graceMemory limits.GraceMemory) *growingTask {
	s := &state.State{Checkpoint: state.Checkpoint{Limits: resolveLimits(1000, 0, 0), Main: process.ID{PID: 1}}}
	s.Task, s.Backend.Enforcement = state.Task{Grace: 8 * time.Second, GraceMemory: graceMemory}, status.CgroupV1
	return &growingTask{policy: New(s), disposition: disposition, freeMiB: 8000}
}

func (task *growingTask) poll(delay time.Duration, usageMiB limits.Size) {
	task.now += delay
	o := observeUsage(usageMiB)
	if task.tmpfs {
		o.Sample.Anon, o.Sample.Shmem = 0, o.Sample.Anon
	}
	if task.policy.NeedsHeadroom(task.now, o.Sample) {
		o.Headroom = new((task.freeMiB + 1000 - usageMiB) * limits.MiB)
	}
	snapshot := Snapshot{PIDs: []int{1}, Dispositions: []process.Disposition{task.disposition}, Threads: []process.Thread{{PID: 1, TID: 1, Faulted: o.Sample.Anon}}}
	task.policy.GraceMemoryGranted = max(task.policy.GraceMemoryGranted, decide(task.policy, task.now, o, snapshot).GraceMemory)
}

// findThreshold grows by stepMiB in each interval, and returns the usage at which the task is signalled.
func (task *growingTask) findThreshold(interval time.Duration, stepMiB limits.Size) limits.Size {
	usageMiB := limits.Size(800)
	for ; !task.policy.TermSent; usageMiB += stepMiB {
		task.poll(interval, usageMiB)
	}
	return usageMiB - stepMiB
}

func TestDefaultThreshold(t *testing.T) {
	auto, handled := limits.GraceMemory{Auto: true}, process.DispositionHandled
	for name, c := range map[string]struct {
		disposition        process.Disposition
		graceMemory        limits.GraceMemory
		configure          func(*growingTask)
		expected, grantMiB limits.Size // grantMiB is the most grace memory that may be granted
	}{
		"a handler":                    {disposition: handled, expected: 900},
		"no handler":                   {expected: 980},
		"an ignored signal":            {disposition: process.DispositionIgnored, graceMemory: auto, expected: 980},
		"a permanently blocked signal": {disposition: process.DispositionBlocked, expected: 902},
		"grace memory":                 {disposition: handled, graceMemory: auto, expected: 980, grantMiB: 334},
		"less than the reserve":        {disposition: handled, graceMemory: limits.GraceMemory{Bytes: 30 * limits.MiB}, expected: 930, grantMiB: 30},
		"a quarter of what is free":    {handled, auto, func(task *growingTask) { task.freeMiB = 200 }, 950, 50},
		"nothing free":                 {handled, auto, func(task *growingTask) { task.freeMiB = 0 }, 900, 0},
		"tmpfs":                        {handled, auto, func(task *growingTask) { task.tmpfs = true }, 900, 0},
		"sampled":                      {configure: func(task *growingTask) { task.policy.Backend.Enforcement = status.Sampled }, expected: 950},
		"an equal ancestor's limit":    {configure: func(task *growingTask) { task.policy.Limits.Ancestor = 1000 * limits.MiB }, expected: 947},
		"an explicit threshold":        {configure: func(task *growingTask) { task.policy.Limits.TermAt.Fraction = 0.9 }, expected: 900},
	} {
		task := newGrowingTask(c.disposition, c.graceMemory)
		if c.configure != nil {
			c.configure(task)
		}
		if actual := task.findThreshold(time.Millisecond, 1); actual != c.expected {
			t.Errorf("%s: signalled at %d MiB, expected %d", name, actual, c.expected)
		}
		task.poll(7*time.Second, 1000+c.grantMiB)
		if granted := task.policy.GraceMemoryGranted; granted > c.grantMiB*limits.MiB || granted < c.grantMiB*limits.MiB*3/4 {
			t.Errorf("%s: granted %s, expected %d MiB", name, granted, c.grantMiB)
		}
	}
}

func TestMarginGrowsWithTheAllocationRateToThreePercent(t *testing.T) {
	if actual := newGrowingTask(process.DispositionDefault, limits.GraceMemory{}).findThreshold(minPollInterval, 10); actual != 970 {
		t.Errorf("signalled at %d MiB", actual)
	}
}

func TestHandlerIsCheckedAgainWhileTheTaskStaysAboveTheBaseThreshold(t *testing.T) {
	task := newGrowingTask(process.DispositionDefault, limits.GraceMemory{})
	task.poll(time.Second, 950)
	task.disposition = process.DispositionBlocked // as a shell is around each fork
	for range 2 * blockedReadingCount {
		task.poll(time.Second, 950)
	}
	if task.policy.TermSent {
		t.Fatal("signalled without a handler")
	}
	task.disposition = process.DispositionHandled
	task.poll(time.Second, 950)
	if !task.policy.TermSent {
		t.Error("not signalled with a handler")
	}
}

func TestGraceMemoryIsGrantedInStepsAndOnlyAtTheThreshold(t *testing.T) {
	task := newGrowingTask(process.DispositionHandled, limits.GraceMemory{Auto: true})
	var grants []limits.Size
	for usageMiB := limits.Size(950); usageMiB < 1300; usageMiB++ {
		task.poll(10*time.Millisecond, usageMiB)
		grants = append(grants, task.policy.GraceMemoryGranted)
	}
	if steps := slices.Compact(grants); steps[0] != 0 || len(steps) < 4 || steps[len(steps)-1] != 1000*limits.MiB/3 {
		t.Errorf("the steps are %v", steps)
	}

	task = newGrowingTask(process.DispositionHandled, limits.GraceMemory{Auto: true})
	task.policy.Task.Timeout = time.Second
	task.poll(time.Second, 950)
	task.poll(time.Second, 995)
	if task.policy.Cause != state.CauseTimeout || task.policy.GraceMemoryGranted != 0 {
		t.Errorf("granted %s for the cause %q", task.policy.GraceMemoryGranted, task.policy.Cause)
	}
}

func TestLeakingNeighborIsSuspendedWhileTheLargestTaskTerminates(t *testing.T) {
	s := &state.State{Checkpoint: state.Checkpoint{Limits: resolveLimits(100, 0, 100)}}
	s.Task.Grace, s.Backend.Enforcement = 8*time.Second, status.Inherited
	p, leak := New(s), ThreadID{1, 2}
	for i, step := range []struct {
		now                  time.Duration
		usageMiB, faultedMiB limits.Size
		expected             []ThreadChange
	}{
		{0, 90, 20, nil},
		{time.Millisecond, 91, 20, nil}, // the other task has grown
		{2 * time.Millisecond, 92, 21, []ThreadChange{{leak, true}}},
		{time.Second, 60, 21, []ThreadChange{{leak, false}}},
		{2 * time.Second, 90, 30, nil},
		{3 * time.Second, 91, 31, []ThreadChange{{leak, true}}},
		{10 * time.Second, 91, 31, []ThreadChange{{leak, false}}}, // the other task was never terminated
	} {
		o := observeUsage(step.usageMiB).withLargerConsumer()
		o.Sample.OtherTaskLarger = step.usageMiB >= 90
		threads := []process.Thread{{PID: 1, TID: 1}, {PID: 1, TID: 2, Faulted: step.faultedMiB * limits.MiB}}
		if actual := decide(p, step.now, o, Snapshot{PIDs: []int{1}, Threads: threads}).ThreadChanges; !slices.Equal(actual, step.expected) || s.TermSent {
			t.Errorf("step %d: actual %v, expected %v; signalled: %t", i, actual, step.expected, s.TermSent)
		}
	}
}
