package supervisor

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// newResizableKernel returns a task with a queue, which exits after five seconds.
func newResizableKernel(t *testing.T) *fakeKernel {
	k := newFakeKernel(t)
	queue, err := NewQueue(limits.Limits{Memory: k.limit})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(queue.wakeFD) })
	k.supervisor.Requests, k.exitAt = queue, 5*time.Second
	return k
}

// requestResize returns a function that returns the result, which must have been reported exactly once.
func (k *fakeKernel) requestResize(changes limits.Changes, force bool) (getResult func() error) {
	var results []error
	k.supervisor.Requests.RequestResize(Resize{changes, force, func(err error) { results = append(results, err) }})
	return func() error {
		k.t.Helper()
		if len(results) != 1 {
			k.t.Fatalf("results %v, expected one", results)
		}
		return results[0]
	}
}

func changeMemory(mib limits.Size) limits.Changes {
	return limits.Changes{Memory: new(mib * limits.MiB)}
}

func TestLimitDecreaseIsAppliedWhileFrozen(t *testing.T) {
	k := newResizableKernel(t)
	getResult := k.requestResize(changeMemory(50), false)
	s := k.run()
	k.expectCalls("StartWatchdog", "Freeze", "Apply 50 MiB", "Thaw")
	if s.Limits.Memory != 50*limits.MiB || s.Limits.Request != 50*limits.MiB || s.PendingLimits != nil || getResult() != nil {
		t.Errorf("result %v, state %+v", getResult(), s)
	}
}

func TestFailedResizeIsRolledBack(t *testing.T) {
	k := newResizableKernel(t)
	k.failures["Apply 200 MiB"] = 1
	getResult := k.requestResize(changeMemory(200), true)
	s := k.run()
	k.expectCalls("Apply 200 MiB", "Apply 100 MiB")
	if s.Limits.Memory != 100*limits.MiB || s.PendingLimits != nil || !errors.Is(getResult(), unix.EMFILE) || slices.Contains(k.calls, "Freeze") {
		t.Errorf("limits %+v, result %v, calls %q", s.Limits, getResult(), k.calls)
	}
	if requested := k.supervisor.Requests.requested.Memory; requested != 100*limits.MiB {
		t.Errorf("the next resize would start from %s", requested)
	}
}

func TestRefusedResizeChangesNothing(t *testing.T) {
	for expected, prepare := range map[string]func(*fakeKernel){
		"--force":   func(k *fakeKernel) { k.usage = 60 * limits.MiB },
		"inherited": func(k *fakeKernel) { k.supervisor.State.Backend.Enforcement = status.Inherited },
		"above the limit": func(k *fakeKernel) {
			k.supervisor.Requests.requested.Request = 80 * limits.MiB
		},
	} {
		k := newResizableKernel(t)
		prepare(k)
		getResult := k.requestResize(changeMemory(50), false)
		s := k.run()
		if err := getResult(); err == nil || !strings.Contains(err.Error(), expected) || s.Limits.Request != 100*limits.MiB || s.Cause != state.CauseNone {
			t.Errorf("result %v, expected %q; state %+v", err, expected, s)
		}
	}
}

func TestUnforcedResizeNeverTerminatesATaskThatGrows(t *testing.T) {
	k := newResizableKernel(t)
	k.supervisor.State.Task.Grace = time.Nanosecond
	k.supervisor.Backend = growingKernel{k}
	getResult := k.requestResize(changeMemory(50), false)
	if s := k.run(); getResult() == nil || s.Cause != state.CauseNone || s.Limits.Request != 100*limits.MiB {
		t.Errorf("result %v, state %+v", getResult(), s)
	}
}

// growingKernel allocates between the sample that accepts a resize and the freeze that would apply it.
type growingKernel struct{ *fakeKernel }

func (k growingKernel) Freeze() error {
	k.usage = 60 * limits.MiB
	return k.fakeKernel.Freeze()
}

func TestForcedResizeTerminatesATaskThatDoesNotShrink(t *testing.T) {
	k := newResizableKernel(t)
	k.usage = 60 * limits.MiB
	getResult := k.requestResize(changeMemory(50), true)
	if s := k.run(); !errors.Is(getResult(), ErrResizeTerminated) || s.Cause != state.CauseResize {
		t.Errorf("result %v, cause %q", getResult(), s.Cause)
	}
}

func TestLaterResizeSupersedesAndExtendsAPendingOne(t *testing.T) {
	k := newResizableKernel(t)
	getFirst := k.requestResize(changeMemory(200), true)
	getSecond := k.requestResize(limits.Changes{Pids: new(int64(9))}, true)
	if s := k.run(); !errors.Is(getFirst(), ErrSuperseded) || getSecond() != nil || s.Limits.Memory != 200*limits.MiB || s.Limits.Pids != 9 {
		t.Errorf("results %v and %v, limits %+v", getFirst(), getSecond(), s.Limits)
	}
}

func TestRequestsAfterTheLastIterationDoNotBlock(t *testing.T) {
	k := newResizableKernel(t)
	k.run()
	if err := k.requestResize(changeMemory(200), true)(); !errors.Is(err, policy.ErrNotRunning) {
		t.Errorf("result %v", err)
	}
	if k.supervisor.Requests.Query(func() { t.Error("the query ran") }) {
		t.Error("Query returned true")
	}
}

// queryingClock makes a query during each sleep.
type queryingClock struct {
	*fakeKernel
	answerCount int
}

func (c *queryingClock) Sleep(schedule policy.PollSchedule, immediate, debounced []unix.PollFd) {
	c.supervisor.Requests.Query(func() { c.answerCount++ })
	c.fakeKernel.Sleep(schedule, immediate, debounced)
}

func TestQueryIsAnsweredWhileTheLoopSleeps(t *testing.T) {
	k := newResizableKernel(t)
	clock := &queryingClock{fakeKernel: k}
	k.supervisor.Clock = clock
	k.run()
	if clock.answerCount == 0 {
		t.Error("no query was answered")
	}
}
