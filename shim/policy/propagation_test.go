package policy

import (
	"cmp"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

func TestOnlyAnInheritedLimitWithoutAKernelKillIsAHiddenOOM(t *testing.T) {
	for name, test := range map[string]struct {
		change   func(*status.Status)
		expected bool
	}{
		"graceful":           {func(*status.Status) {}, true},
		"killed by the shim": {func(s *status.Status) { s.OOM.Graceful = false }, true},
		"kernel kill":        {func(s *status.Status) { s.OOM.KernelKills = 1 }, false},
		"own cgroup":         {func(s *status.Status) { s.Enforcement = new(status.CgroupV2) }, false},
		"sampled":            {func(s *status.Status) { s.Enforcement = new(status.Sampled) }, false},
		"outside pressure":   {func(s *status.Status) { s.Reason = new(status.OutsidePressure) }, false},
		"launch failure":     {func(s *status.Status) { *s = status.Status{} }, false},
	} {
		s := status.Status{Reason: new(status.LimitReached), Enforcement: new(status.Inherited), OOM: &status.OOM{Graceful: true}}
		test.change(&s)
		if actual := IsHiddenOOM(s); actual != test.expected {
			t.Errorf("%s: %t, expected %t", name, actual, test.expected)
		}
	}
}

func TestEachConditionPreventsAnOOMKill(t *testing.T) {
	const shimPID = 7
	for name, test := range map[string]struct {
		change        func(*limits.OOMDomain)
		expectedError string
	}{
		"none":                {func(*limits.OOMDomain) {}, ""},
		"only memory.high":    {func(d *limits.OOMDomain) { d.HardLimit = limits.Unlimited }, "no hard limit"},
		"lower memory.high":   {func(d *limits.OOMDomain) { d.Limit -= limits.MiB }, "not the cgroup's hard limit"},
		"oom_kill_disable":    {func(d *limits.OOMDomain) { d.OOMKillDisabled = true }, "disabled"},
		"outer shim":          {func(d *limits.OOMDomain) { d.IsTaskCgroup = true }, "another oomshim"},
		"swap":                {func(d *limits.OOMDomain) { d.UsableSwap = limits.MiB }, "swap"},
		"other process":       {func(d *limits.OOMDomain) { d.PIDs = []int{shimPID, 8} }, "other processes"},
		"other PID namespace": {func(d *limits.OOMDomain) { d.PIDs = []int{0, shimPID} }, "other processes"},
		"shim is elsewhere":   {func(d *limits.OOMDomain) { d.PIDs = []int{8} }, "other processes"},
		"incomplete list":     {func(d *limits.OOMDomain) { d.MayHideProcesses = true }, "PID namespaces"},
		"twice the refill":    {func(d *limits.OOMDomain) { d.Headroom = 200 * limits.MiB }, "headroom"},
	} {
		d := limits.OOMDomain{Limit: 128 * limits.MiB, HardLimit: 128 * limits.MiB, UnreclaimableUsage: 28 * limits.MiB, Headroom: 201 * limits.MiB, PIDs: []int{shimPID}}
		test.change(&d)
		err := cmp.Or(CheckOOMKillPossible(d), CheckOOMKillSafe(d, shimPID))
		if (err == nil) != (test.expectedError == "") || err != nil && !strings.Contains(err.Error(), test.expectedError) {
			t.Errorf("%s: error %v, expected %q", name, err, test.expectedError)
		}
	}
}

func TestHasNewProcess(t *testing.T) {
	for _, test := range []struct {
		initial, current []int
		expected         bool
	}{
		{[]int{1, 2}, []int{2, 1}, false},
		{[]int{1, 2}, []int{1}, false},
		{[]int{1, 2}, []int{1, 3}, true},
		{[]int{1, 0}, []int{0, 1}, false},
		{[]int{1, 0}, []int{0, 0, 1}, true},
	} {
		if actual := HasNewProcess(test.initial, test.current); actual != test.expected {
			t.Errorf("HasNewProcess(%v, %v) is %t, expected %t", test.initial, test.current, actual, test.expected)
		}
	}
}
