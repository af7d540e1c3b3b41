package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
)

const (
	// rearmFraction of the limit is how far usage must fall below --warn-at before the next warning.
	rearmFraction = 0.05
	// The kernel does not notify a crossing of --warn-at, so it is polled within these intervals.
	minWarningInterval = time.Millisecond
	maxWarningInterval = 100 * time.Millisecond
)

// getWarningLevel returns the usage of --warn-at under the current limits, or Unlimited.
func (p *Policy) getWarningLevel() limits.Size {
	switch warnAt, limit := p.Task.WarnAt, p.Limits.EffectiveLimit(); {
	case warnAt.Bytes > 0:
		return warnAt.Bytes
	case warnAt.Fraction > 0 && limit != limits.Unlimited:
		return limit.Multiply(warnAt.Fraction)
	}
	return limits.Unlimited
}

// planWarning precedes the search for a cause, so that a task which crosses both levels between two samples is warned too.
func (p *Policy) planWarning() (warns bool) {
	level, usage := p.getWarningLevel(), p.Sample.UnreclaimableUsage
	if level == limits.Unlimited || p.Cause != state.CauseNone {
		return false
	}
	if !p.hasWarned && usage >= level {
		p.hasWarned = true
		p.WarningCount++
		return true
	}
	scale := p.Limits.EffectiveLimit()
	if scale == limits.Unlimited {
		scale = level
	}
	if usage <= max(level-scale.Multiply(rearmFraction), level.Multiply(rearmFraction)) {
		p.hasWarned = false
	}
	return false
}

// getWarningInterval bounds the sleep of a task that has --warn-at.
func (p *Policy) getWarningInterval() time.Duration {
	level, usage := p.getWarningLevel(), p.Sample.UnreclaimableUsage
	switch {
	case level == limits.Unlimited:
		return maxPollInterval
	case p.hasWarned || usage <= p.previous.UnreclaimableUsage:
		return maxWarningInterval
	}
	return min(max(timeToAllocate(level-usage, typicalAllocationRate), minWarningInterval), maxWarningInterval)
}
