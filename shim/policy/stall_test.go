package policy

import (
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/state"
)

func TestOnlyAStallThatLastsIsDetected(t *testing.T) {
	const never = -1
	for name, test := range map[string]struct {
		duration time.Duration
		// getFraction returns the stalled fraction of the time at an age in seconds.
		getFraction func(age float64) float64
		// expectedAt is the earliest age of the detection, which may be up to 5 s later.
		expectedAt time.Duration
	}{
		"one stall of 4 s":                 {30 * time.Second, newStall(1, 10, 14), never},
		"one stall of 25 s":                {30 * time.Second, newStall(1, 10, 35), never},
		"one stall of 4 s, with 6 s given": {6 * time.Second, newStall(1, 10, 14), never},
		"a lasting stall below 10%":        {30 * time.Second, newStall(0.09, 10, 100), never},
		"a lasting stall above 10%":        {30 * time.Second, newStall(0.11, 10, 100), 39 * time.Second},
		"bursts of 1 s in every 4 s": {30 * time.Second, func(age float64) float64 {
			return newStall(1, 0, 1)(float64(int(age) % 4))
		}, 30 * time.Second},
		"bursts of 4 s in every 20 s": {30 * time.Second, func(age float64) float64 {
			return newStall(1, 0, 4)(float64(int(age) % 20))
		}, never},
	} {
		for _, interval := range []time.Duration{10 * time.Millisecond, time.Second} {
			var e evidence
			var total time.Duration
			task := &state.Task{StallFraction: 0.1, StallDuration: test.duration}
			actualAt := time.Duration(never)
			for now := interval; now < 100*time.Second && actualAt == never; now += interval {
				total += time.Duration(test.getFraction((now - interval).Seconds()) * float64(interval))
				if e.isStalled(now, total, task) {
					actualAt = now
				}
			}
			if actualAt < test.expectedAt || actualAt > test.expectedAt+5*time.Second {
				t.Errorf("%s, sampled every %s: detected at %s, expected %s", name, interval, actualAt, test.expectedAt)
			}
		}
	}
}

func newStall(fraction, startAge, endAge float64) func(age float64) float64 {
	return func(age float64) float64 {
		if age < startAge || age >= endAge {
			return 0
		}
		return fraction
	}
}
