package limits

import (
	"errors"
	"testing"
)

func TestReserveIsATenthWithinBounds(t *testing.T) {
	for limit, expected := range map[Size]Size{16 * MiB: 4 * MiB, 64 * MiB: 8 * MiB, 1000 * MiB: 100 * MiB, 64 * GiB: 512 * MiB} {
		if actual := Reserve(limit); actual != expected {
			t.Errorf("%s: actual %s, expected %s", limit, actual, expected)
		}
	}
}

func TestThresholdFollowsTheLowestLimit(t *testing.T) {
	for name, c := range map[string]struct {
		requested                   Limits
		ancestor, memory, threshold Size
	}{
		"by default":           {Limits{Memory: 100 * MiB}, Unlimited, 100 * MiB, 90 * MiB},
		"from the request":     {Limits{Request: 100 * MiB}, Unlimited, 100 * MiB, 90 * MiB},
		"from the ancestor":    {Limits{}, 100 * MiB, 100 * MiB, 90 * MiB},
		"a lower ancestor":     {Limits{Memory: GiB, TermAt: TermAt{Bytes: 900 * MiB}}, 100 * MiB, GiB, 90 * MiB},
		"a fraction":           {Limits{Memory: 100 * MiB, TermAt: TermAt{Fraction: 0.5}}, Unlimited, 100 * MiB, 50 * MiB},
		"only measuring":       {Limits{Memory: Unlimited}, Unlimited, Unlimited, Unlimited},
		"a size with no limit": {Limits{Memory: Unlimited, TermAt: TermAt{Bytes: GiB}}, Unlimited, Unlimited, GiB},
	} {
		b, err := c.requested.Resolve(c.ancestor)
		if err != nil || b.Memory != c.memory || b.Request != c.memory || b.Threshold != c.threshold || b.ThresholdEnabled() != (c.threshold != Unlimited) {
			t.Errorf("%s: actual %+v, %v", name, b, err)
		}
	}
}

func TestNothingRunsUnlimitedByAccident(t *testing.T) {
	if _, err := (Limits{}).Resolve(Unlimited); !errors.Is(err, ErrNoLimit) {
		t.Errorf("actual %v", err)
	}
}

func TestMinLimitForJustExceedsTheUsage(t *testing.T) {
	for usage := Size(0); usage < TiB; usage += usage/16 + 100*KiB {
		if limit := MinLimitFor(usage); defaultThreshold(limit) <= usage || defaultThreshold(limit-MiB) > usage {
			t.Errorf("for %d: actual %d", usage, limit)
		}
	}
}
