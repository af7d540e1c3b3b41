package policy

import (
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

func TestOuterShimAdoptsOnlyATerminationAtItsOwnLimit(t *testing.T) {
	failed := Result{status.Failed, "", 137}
	for name, c := range map[string]struct {
		command           string
		cacheMiB, peakMiB limits.Size
		exitCode          int
		expected          Result
	}{
		"the inner shim acted on it":     {"/bin/oomshim", 0, 91, 137, limitReached},
		"it acted on its own limit":      {"/bin/oomshim", 0, 60, 137, failed},
		"page cache explains the peak":   {"/bin/oomshim", 50, 100, 137, failed},
		"the inner task succeeded":       {"/bin/oomshim", 0, 91, 0, succeeded},
		"another program exits with 137": {"sh", 0, 91, 137, failed},
	} {
		p := newTestPolicy(state.Task{Command: []string{c.command}})
		decide(p, 0, observeUsage(1).withCache(c.cacheMiB), Snapshot{})
		exit := noProcesses.withExit(c.exitCode)
		exit.KernelPeak = c.peakMiB * limits.MiB
		decide(p, time.Second, exit, Snapshot{})
		if actual := ComputeResult(p.State); actual != c.expected || p.Cause.IsOOM() && p.Trigger.TaskUsage != exit.KernelPeak {
			t.Errorf("%s: actual %+v at %s", name, actual, p.Trigger.TaskUsage)
		}
	}
}

func TestInnerShimAdoptsOnlyAStopAtTheOuterThreshold(t *testing.T) {
	for _, c := range []struct {
		usageMiB      limits.Size
		stoppedByShim bool
		expected      state.Cause
	}{{88, true, state.CauseThreshold}, {50, true, state.CauseStop}, {88, false, state.CauseStop}} {
		p := newTestPolicy(state.Task{})
		p.Limits = resolveLimits(1000, 0, 100)
		o := observeUsage(c.usageMiB).withStopRequest()
		o.StoppedByShim = c.stoppedByShim
		decide(p, 0, o, newSnapshot(fakeProcess{pid: 1}))
		if p.Cause != c.expected || p.Cause.IsOOM() && p.Origin != status.FromParent {
			t.Errorf("%+v: cause %q, origin %q", c, p.Cause, p.Origin)
		}
	}
}
