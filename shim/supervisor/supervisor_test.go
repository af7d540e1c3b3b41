package supervisor

import (
	"strings"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

func TestShortTaskCostsNoWatchdogAndNoFreeze(t *testing.T) {
	k := newFakeKernel(t)
	k.exitAt = 5 * time.Millisecond
	if s := k.run(); policy.ComputeResult(s).State != status.Finished || len(k.calls) != 0 {
		t.Errorf("result %+v after %q", policy.ComputeResult(s), k.calls)
	}
}

func TestLeakIsSignalledWhileFrozenAndThrottledUntilItExits(t *testing.T) {
	k := newFakeKernel(t)
	k.leakRate, k.cleanupTime = limits.GiB, time.Second
	s := k.run()
	k.expectCalls("StartWatchdog", "Freeze", "Flush", "Suspend", "SIGTERM", "Thaw", "Resume", "Suspend", "ResumeAll")
	if s.Cause != state.CauseThreshold || !policy.IsGraceful(s) || len(s.Largest) != 1 || !s.TermDelivered {
		t.Errorf("actual %+v", s)
	}
}

func TestTaskThatIgnoresTheSignalIsKilledAfterTheGracePeriod(t *testing.T) {
	k := newFakeKernel(t)
	k.stopped = true
	s := k.run()
	k.expectCalls("SIGTERM", "Freeze", "SIGKILL", "ResumeAll")
	if s.KillSentAt-s.TermSentAt != s.Task.Grace || policy.ComputeResult(s) != (policy.Result{State: status.Killed, ExitCode: 137}) {
		t.Errorf("actual %+v", s)
	}
}

func TestFailedListingIsNotAnEmptyTask(t *testing.T) {
	k := newFakeKernel(t)
	k.supervisor.Exits, k.cleanupTime, k.failures["ListPIDs"] = NoExits{}, time.Second, 4
	policy.New(k.supervisor.State).RecordSupervisorExit(0)
	s := k.run()
	k.expectCalls("SIGTERM")
	if !k.exited || len(k.warnings) != 1 || len(s.Problems) != 1 || !strings.Contains(s.Problems[0], "too many open files") {
		t.Errorf("exited %t, warnings %q, problems %q", k.exited, k.warnings, s.Problems)
	}
}

func TestFailedSampleAndThawAreRetried(t *testing.T) {
	k := newFakeKernel(t)
	k.usage, k.cleanupTime, k.failures["Sample"], k.failures["Thaw"] = 95*limits.MiB, time.Second, 3, 1
	if s := k.run(); s.Cause != state.CauseThreshold || !policy.IsGraceful(s) || len(s.Problems) != 2 {
		t.Errorf("actual %+v", s)
	}
}
