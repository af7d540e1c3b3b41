package policy

import (
	"slices"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	// handlerCheckInterval is the minimum time between checks of a task that stays above its base threshold.
	handlerCheckInterval = 50 * time.Millisecond
	// blockedReadingCount is how many consecutive readings show that a signal is blocked permanently.
	blockedReadingCount = 3
	// reactionTime is what the shim may need to detect a crossing and freeze the task.
	reactionTime = time.Millisecond
	// maxSmallMargin is 3% of 256 MiB. It is enough for a leak of huge pages.
	maxSmallMargin = 256 * limits.MiB * 3 / 100
)

// handlerCheck tracks whether the task would run any cleanup on the termination signal. Only
// such a task needs the reserve, so the base threshold, Limits.Threshold, is where it is checked.
type handlerCheck struct {
	// known is set from the first reading until usage falls below the base threshold.
	known, allIgnore bool
	// blockedCount counts the readings in which the largest process blocked the signal, or
	// is negative after one in which it did not.
	blockedCount     int
	checkedAt, dueAt time.Duration
	// limits are those for which RaisedThreshold was computed.
	limits limits.ResolvedLimits
}

// updateThreshold sets RaisedThreshold, and reports whether the task's handlers must be checked.
func (p *Policy) updateThreshold(now time.Duration) (checkDue bool) {
	h := &p.handlers
	if p.Cause != state.CauseNone {
		return false
	}
	if h.limits != p.Limits {
		h.limits, p.RaisedThreshold = p.Limits, 0
	}
	if !p.Limits.ThresholdEnabled() || p.Limits.TermAt != (limits.TermAt{}) {
		return false
	}
	if p.Sample.UnreclaimableUsage < p.Limits.Threshold {
		*h, p.HasHandler = handlerCheck{limits: h.limits}, false
		return false
	}
	p.RaisedThreshold = p.computeThreshold()
	return !p.Sample.OtherConsumerLarger && now >= h.dueAt
}

func (p *Policy) recordDispositions(now time.Duration, s Snapshot) {
	h, largestPID := &p.handlers, p.Main.PID
	if len(p.Largest) > 0 {
		largestPID = p.Largest[0].PID
	}
	// A shell blocks signals around each fork, and its child until exec. So a running process
	// counts only if it is the largest, and has never been seen with the signal unblocked.
	index := slices.Index(s.PIDs, largestPID)
	if index >= 0 && index < len(s.Dispositions) && s.Dispositions[index] == process.DispositionBlocked && h.blockedCount >= 0 {
		h.blockedCount++
	} else {
		h.blockedCount = -1
	}
	h.known, h.checkedAt = true, now
	p.HasHandler = slices.Contains(s.Dispositions, process.DispositionHandled) || h.blockedCount >= blockedReadingCount || p.Task.ThresholdHook != ""
	h.allIgnore = !slices.ContainsFunc(s.Dispositions, func(d process.Disposition) bool { return d != process.DispositionIgnored })
	h.dueAt = now + max(handlerCheckInterval, 20*s.Cost)
	if h.blockedCount > 0 && !p.HasHandler {
		h.dueAt = now
	}
	if p.Cause == state.CauseNone && p.RaisedThreshold > 0 && p.Sample.UnreclaimableUsage >= p.Limits.Threshold {
		p.RaisedThreshold = p.computeThreshold()
	}
}

// computeThreshold returns the default threshold of a task that is above its base threshold.
func (p *Policy) computeThreshold() limits.Size {
	l, hasOwnCgroup := p.Limits, p.Backend.Enforcement.HasOwnCgroup()
	threshold := l.Memory - p.computeMargin()
	switch {
	case p.HasHandler:
		threshold = min(threshold, l.Threshold+p.getAvailableGraceMemory())
	case !hasOwnCgroup:
		threshold = l.EffectiveLimit() - limits.Reserve(l.EffectiveLimit())/2
	case l.Ancestor != limits.Unlimited: // it also counts the shim, and any neighbors
		threshold = min(threshold, l.Ancestor-limits.Reserve(l.Ancestor)/2-shimOverhead)
	}
	return max(threshold, l.Threshold)
}

// computeMargin grows with the allocation rate: to 3% of a large limit, and to 5% of a small
// one, or further if a cleanup depends on it.
func (p *Policy) computeMargin() limits.Size {
	limit := p.Limits.Memory
	maxMargin := max(limit.Multiply(0.03), min(limit/20, maxSmallMargin))
	if p.HasHandler {
		maxMargin = max(maxMargin, maxSmallMargin)
	}
	growth := p.Sample.UnreclaimableUsage - p.previous.UnreclaimableUsage
	growthWhileReacting := growth.Multiply(float64(reactionTime) / float64(max(p.SampledAt-p.previousAt, minPollInterval)))
	return max(limits.Margin(limit), min(growthWhileReacting, maxMargin))
}

// getNextThreshold returns the next usage at which there is something to decide.
func (p *Policy) getNextThreshold() limits.Size {
	if p.Sample.UnreclaimableUsage < p.Limits.Threshold || p.Cause != state.CauseNone {
		return p.Limits.Threshold
	}
	return p.GetThreshold()
}
