package policy

import (
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
)

// Under a shared limit, a task that uses less than half may still be the largest consumer.
func TestPollIntervalIsShortNearTheThresholdWhicheverConsumerIsLargest(t *testing.T) {
	near := observeUsage(89)
	for _, o := range []observation{near, near.withCache(2), near.withLargerConsumer(), near.withCache(2).withLargerConsumer()} {
		p := New(&state.State{Checkpoint: state.Checkpoint{Limits: resolveLimits(100, 0, 0)}})
		p.Step(time.Second, Observation(observeUsage(85)))
		p.Step(time.Second+2*time.Millisecond, Observation(o))
		if timeout := p.Schedule(p.SampledAt, false, 0).Timeout; timeout > timeToAllocate(limits.MiB, typicalAllocationRate) {
			t.Errorf("1 MiB below the threshold, the timeout is %s after %+v", timeout, o.Sample)
		}
	}
}

func TestIdleTaskIsPolledOnceASecondIfTheKernelNotifies(t *testing.T) {
	p := New(&state.State{Checkpoint: state.Checkpoint{Limits: resolveLimits(100, 0, 0)}})
	p.Step(time.Minute, Observation(observeUsage(10)))
	p.Step(time.Minute+time.Second, Observation(observeUsage(10)))
	if notified, polled := p.Schedule(p.SampledAt, true, 0), p.Schedule(p.SampledAt, false, 0); notified.Timeout != time.Second || polled.Timeout > 30*time.Millisecond {
		t.Errorf("with notification %+v, without %+v", notified, polled)
	}
}
