package limits

import (
	"cmp"
	"errors"
	"fmt"
	"sort"
)

// Limits holds the configured limits. A zero field is unset.
type Limits struct {
	Memory     Size    `json:"memory"`
	Request    Size    `json:"request"`
	Swap       Size    `json:"swap"`
	TermAt     TermAt  `json:"term_at"`
	CPUs       float64 `json:"cpus"`
	CPURequest float64 `json:"cpu_request"`
	Pids       int64   `json:"pids"`
}

// TermAt configures the threshold. At most one field is set; with none, the
// threshold is the limit minus the reserve.
type TermAt struct {
	Off      bool    `json:"off"`
	Bytes    Size    `json:"bytes"`
	Fraction float64 `json:"fraction"` // of the limit, in (0, 1]
}

// ResolvedLimits are Limits with defaults for Memory and Request, combined with
// the limits that the task inherits.
type ResolvedLimits struct {
	Limits
	// Ancestor is the lowest limit of the task's ancestor cgroups, or Unlimited.
	Ancestor Size `json:"ancestor"`
	// Threshold is the unreclaimable usage at which the task is terminated. It is
	// also set with TermAt.Off, because attribution needs it.
	Threshold Size `json:"threshold"`
	// ConfiguredMemory is the limit that was given, or 0 if Memory defaults to Ancestor.
	ConfiguredMemory Size `json:"configured_memory,omitzero"`
	// InitialAncestor is the first value of Ancestor, or 0 if that has not changed.
	InitialAncestor Size `json:"initial_ancestor,omitzero"`
}

// ErrNoLimit is returned by Resolve if no limit is configured or inherited.
var ErrNoLimit = errors.New("no memory limit was given and none is inherited; add one such as --memory 512M, or --memory unlimited to only measure")

// Reserve returns the part of limit that is kept for the task's cleanup.
func Reserve(limit Size) Size {
	return min(max(limit/10, 8*MiB), 512*MiB, limit/4)
}

func defaultThreshold(limit Size) Size {
	if limit == Unlimited {
		return Unlimited
	}
	return limit - Reserve(limit)
}

// MinLimitFor returns the smallest whole number of MiB whose default threshold exceeds usage.
func MinLimitFor(usage Size) Size {
	maxMiB := int(2*usage/MiB) + 2
	return Size(1+sort.Search(maxMiB, func(n int) bool { return defaultThreshold(Size(n+1)*MiB) > usage })) * MiB
}

// Validate rejects limits that contradict each other.
func (l Limits) Validate() error {
	limit := cmp.Or(l.Memory, l.Request)
	switch {
	case l.CPUs > 0 && l.CPURequest > l.CPUs:
		return fmt.Errorf("the CPU request (%g) is above the CPU limit (%g); lower --cpu-request or raise --cpus", l.CPURequest, l.CPUs)
	case limit == 0:
		return nil
	case l.Request > limit:
		return fmt.Errorf("the memory request (%s) is above the limit (%s); lower --memory-request or raise --memory", l.Request, limit)
	case l.TermAt.Bytes > limit:
		return fmt.Errorf("the threshold (%s) is above the limit (%s); lower --term-at or raise --memory", l.TermAt.Bytes, limit)
	case l.TermAt.Fraction > 0 && limit == Unlimited:
		return errors.New("a threshold in percent needs a limit; give --term-at a size, or --memory a limit")
	}
	return nil
}

// Resolve applies the defaults and computes the threshold, given the ancestors' lowest limit.
func (l Limits) Resolve(ancestor Size) (ResolvedLimits, error) {
	if l.Memory == 0 && l.Request == 0 && ancestor == Unlimited {
		return ResolvedLimits{}, ErrNoLimit
	}
	r := ResolvedLimits{Limits: l, Ancestor: ancestor, ConfiguredMemory: cmp.Or(l.Memory, l.Request)}
	r.Memory = cmp.Or(r.ConfiguredMemory, ancestor)
	r.Request = cmp.Or(l.Request, r.Memory)
	r.Threshold = r.computeThreshold()
	return r, r.Validate()
}

func (r ResolvedLimits) computeThreshold() Size {
	threshold := defaultThreshold(r.Memory)
	switch {
	case r.TermAt.Bytes > 0:
		threshold = r.TermAt.Bytes
	case r.TermAt.Fraction > 0 && r.EffectiveLimit() != Unlimited:
		threshold = r.EffectiveLimit().Multiply(r.TermAt.Fraction)
	}
	if r.Ancestor < r.Memory {
		return min(threshold, defaultThreshold(r.Ancestor))
	}
	return threshold
}

// EffectiveLimit returns the lower of the task's limit and its ancestors'.
func (r ResolvedLimits) EffectiveLimit() Size { return min(r.Memory, r.Ancestor) }

// ThresholdEnabled reports whether reaching the threshold terminates the task.
func (r ResolvedLimits) ThresholdEnabled() bool { return !r.TermAt.Off && r.Threshold != Unlimited }

// OOMScoreAdj returns an oom_score_adj that rises as Request falls relative to the
// host's memory. It applies only if Request is below Memory.
func (r ResolvedLimits) OOMScoreAdj(host Size) (adj int, applies bool) {
	return max(0, 1000-int(1000*float64(r.Request)/float64(host))), r.Request < r.Memory
}

// String formats the limit and the threshold for a log.
func (r ResolvedLimits) String() string {
	if !r.ThresholdEnabled() {
		return fmt.Sprintf("limit %s, no threshold", r.Memory)
	}
	return fmt.Sprintf("limit %s, threshold %s", r.Memory, r.Threshold)
}
