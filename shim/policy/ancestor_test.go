package policy

import (
	"testing"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

func TestTaskLimitFollowsTheAncestorUnlessItWasConfigured(t *testing.T) {
	for _, test := range []struct {
		enforcement                             status.Enforcement
		configuredMiB, ancestorMiB, expectedMiB limits.Size
	}{
		{status.Inherited, 0, 400, 400}, {status.Inherited, 0, 100, 100}, {status.Inherited, 300, 400, 300}, {status.Inherited, 200, 100, 100},
		{status.Sampled, 0, 400, 400}, {status.Sampled, 0, 100, 100}, {status.Sampled, 150, 400, 150},
		{status.CgroupV2, 0, 400, 400}, {status.CgroupV2, 0, 100, 200}, {status.CgroupV2, 150, 400, 150},
	} {
		p := New(&state.State{})
		p.Backend.Enforcement = test.enforcement
		p.Limits, _ = limits.Limits{Memory: test.configuredMiB * limits.MiB}.Resolve(200 * limits.MiB)
		l := p.ResolveUnderAncestor(test.ancestorMiB * limits.MiB)
		if limit := l.EffectiveLimit(); l.Memory != test.expectedMiB*limits.MiB || l.Threshold != limit-limits.Reserve(limit) {
			t.Errorf("%+v: actual %s", test, l)
		}
	}
}

func TestOtherConsumersCountOnlyWhereTheyLeaveLessThanTheConfiguredLimit(t *testing.T) {
	l := resolveLimits(100, 0, 300)
	for sharedMiB, expectedMiB := range map[limits.Size]limits.Size{45: 40, 200: 40, 295: 95} {
		shared := newSample(sharedMiB * limits.MiB)
		actual := SelectNearerLimit(l, shared, shared, newSample(40*limits.MiB))
		if actual.UnreclaimableUsage != expectedMiB*limits.MiB {
			t.Errorf("a task of 40 MiB in a total of %d MiB: actual usage %s, expected %d MiB", sharedMiB, actual.UnreclaimableUsage, expectedMiB)
		}
	}
}
