package supervisor

import (
	"slices"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
)

// slowCollector takes a second, and records whether the task could run meanwhile.
type slowCollector struct {
	kernel    *fakeKernel
	wasFrozen []bool
}

func (*slowCollector) Prefetch() {}

func (c *slowCollector) Collect([]int) error {
	c.wasFrozen = append(c.wasFrozen, c.kernel.frozen)
	c.kernel.now += time.Second
	return nil
}

func TestDetailsAreCollectedOnceWhileTheTaskIsFrozen(t *testing.T) {
	k := newFakeKernel(t)
	k.leakRate, k.cleanupTime = 100*limits.MiB, 100*time.Millisecond
	collector := &slowCollector{kernel: k}
	k.supervisor.Details = collector
	s := k.run()
	if !slices.Equal(collector.wasFrozen, []bool{true}) || len(s.Threads) == 0 || s.Threads[0].TID != leakTID || s.Sample.OOMKills > 0 {
		t.Errorf("frozen: %v; threads: %+v; sample: %+v", collector.wasFrozen, s.Threads, s.Sample)
	}
}
