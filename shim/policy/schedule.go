package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// Allocation rates, per second.
const (
	// maxAllocationRate is above the 11 GiB/s that one thread reaches with huge pages.
	maxAllocationRate = 16 * limits.GiB
	// typicalAllocationRate is what two or three threads reach with small pages. It
	// applies to an idle task, for which maxAllocationRate would cost too much CPU time.
	typicalAllocationRate = 3 * limits.GiB
)

const (
	minPollInterval = 200 * time.Microsecond
	maxPollInterval = time.Second
	// changingUsageInterval keeps the usage just before an OOM kill from outside known.
	changingUsageInterval = 20 * time.Millisecond
	// requestInterval applies to a task that may exceed its request.
	requestInterval = 200 * time.Millisecond
	// terminationInterval detects the exit of the last process where no SIGCHLD reports it.
	terminationInterval = 10 * time.Millisecond
)

// PollSchedule says when and how to collect the next observation.
type PollSchedule struct {
	// Timeout is the longest that the shim may sleep.
	Timeout time.Duration
	// DebounceInterval is a time in which the task cannot reach its threshold, so
	// events that arrive continuously may be ignored.
	DebounceInterval time.Duration
	// Growing is set if usage has increased since the previous sample.
	Growing bool
	// WatchedThread, if its TID is not 0, is to be read in the next observation.
	WatchedThread ThreadID
}

// GetNotificationLevel returns the usage at which the kernel should wake the shim.
func (p *Policy) GetNotificationLevel(now time.Duration) limits.Size {
	switch {
	case p.throttler != nil:
		return p.throttler.MaxBudget(now)
	case p.Limits.ThresholdEnabled():
		return p.getNextThreshold()
	}
	return limits.Unlimited
}

// Schedule returns the next poll. If notified is set, the kernel reports a crossing of
// the notification level, and an idle task is polled rarely. cost is the duration of
// the last iteration.
func (p *Policy) Schedule(now time.Duration, notified bool, cost time.Duration) PollSchedule {
	s := p.scheduleByHeadroom(now, notified)
	s.Timeout = min(s.Timeout, p.getWarningInterval())
	if p.IsThresholdHookActive() {
		s.Timeout = min(s.Timeout, p.getHookPollInterval())
	}
	if p.Limits.Request < p.Limits.Memory {
		s.Timeout = min(s.Timeout, requestInterval)
	}
	switch {
	case p.Cause != state.CauseNone || p.Victim.PID != 0 || p.PendingLimits != nil || p.MainExit != nil && !p.leftovers.announced:
		s.Timeout = min(s.Timeout, terminationInterval)
	case p.MainExit != nil: // the wait for leftover processes may last for minutes
		s.Timeout = min(s.Timeout, max(p.leftovers.checkAt-now, terminationInterval))
	}
	if p.throttler != nil && p.Sample.UnreclaimableUsage >= p.Limits.Threshold {
		s.Timeout, s.WatchedThread = min(s.Timeout, p.throttler.GetPollInterval(now)), p.throttler.GetWatchedThread(now)
	}
	if p.throttler != nil && p.GraceMemoryGranted > 0 { // v1 sends no notification above the configured limit
		s.Timeout = min(s.Timeout, max(minThrottleInterval, timeToAllocate(p.Limits.Memory+p.GraceMemoryGranted-p.Sample.UnreclaimableUsage, 2*typicalAllocationRate)))
	}
	if p.neighbor.initial != nil && now < p.neighbor.startedAt+p.Task.Grace {
		s.Timeout = min(s.Timeout, schedulingInterval)
	}
	if p.Cause == state.CauseNone && !p.IsThresholdHookActive() && p.isAboveThreshold() && p.handlers.checkedAt >= p.SampledAt { // a handler has just lowered the threshold
		return PollSchedule{Growing: true}
	}
	// Polling must not use a whole core. Only a sum over many processes is slow in
	// itself; any other slow iteration was waiting for the CPU.
	if p.Backend.Enforcement != status.Sampled && (p.Backend.Enforcement != status.Inherited || p.Limits.Memory == p.Limits.Ancestor) {
		cost = min(cost, 500*time.Microsecond)
	}
	s.Timeout = max(0, min(s.Timeout, p.getDeadline(now)-now), min(cost, 50*time.Millisecond))
	s.DebounceInterval = min(s.DebounceInterval, s.Timeout, 100*time.Millisecond)
	return s
}

func (p *Policy) scheduleByHeadroom(now time.Duration, notified bool) PollSchedule {
	l, usage := p.Limits, p.Sample.UnreclaimableUsage
	l.Threshold = p.getNextThreshold()
	headroom := l.Threshold - usage
	if !l.ThresholdEnabled() || headroom <= 0 { // there is no threshold left to reach
		headroom = max(headroom, limits.Reserve(l.EffectiveLimit()))
	}
	safeInterval := max(minPollInterval, timeToAllocate(headroom, maxAllocationRate))
	if p.Sample.ChargedUsage >= l.Threshold && usage < l.Threshold { // a leak must wait for page cache to be reclaimed
		safeInterval = max(safeInterval, timeToAllocate(headroom, typicalAllocationRate))
	}
	timeout := min(max(now/4, terminationInterval), maxPollInterval)
	growth := usage - p.previous.UnreclaimableUsage
	approaching := growth > 0 && float64(headroom)/float64(growth)*float64(p.SampledAt-p.previousAt) < float64(maxPollInterval)
	switch {
	case approaching, !notified && now < maxPollInterval:
		timeout = min(timeout, safeInterval)
	case !notified:
		halfReserve := min(l.EffectiveLimit()-l.Threshold, limits.GiB) / 2
		timeout = min(timeout, max(minPollInterval, timeToAllocate(headroom+halfReserve, typicalAllocationRate)))
	}
	if max(growth, -growth) > limits.MiB {
		timeout = min(timeout, changingUsageInterval)
	}
	return PollSchedule{Timeout: timeout, DebounceInterval: safeInterval, Growing: growth > 0}
}

// getDeadline returns the next time at which an action is due.
func (p *Policy) getDeadline(now time.Duration) time.Duration {
	deadline := now + maxPollInterval
	if now < watchdogAge {
		deadline = watchdogAge
	}
	switch {
	case p.Phase == state.PhaseTerminating:
		return min(deadline, p.TermSentAt+p.Task.Grace)
	case p.Cause == state.CauseNone && p.Task.Timeout > 0 && p.MainExit == nil:
		return min(deadline, p.Task.Timeout)
	}
	return deadline
}

func timeToAllocate(size, rate limits.Size) time.Duration {
	return time.Duration(min(float64(size)/float64(rate), 1) * float64(time.Second))
}
