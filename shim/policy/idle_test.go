package policy

import (
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/state"
)

func TestIdleTaskCausesNoInspectionAndNoHeapAllocation(t *testing.T) {
	for _, largestProcessOnly := range []bool{false, true} {
		p := newTestPolicy(state.Task{LargestProcessOnly: largestProcessOnly, LeftoverTimeout: time.Minute})
		o, now := observeUsage(50), time.Duration(0)
		decide(p, now, o, snapshotService(3, 31))
		allocations := testing.AllocsPerRun(100, func() {
			now += time.Second
			if d := p.Step(now, Observation(o)); d.Inspection != (Inspection{}) {
				t.Fatalf("at %v: %+v", now, d.Inspection)
			}
			p.Schedule(now, true, 0)
		})
		if allocations != 0 {
			t.Errorf("LargestProcessOnly %t: %g allocations an iteration", largestProcessOnly, allocations)
		}
	}
}
