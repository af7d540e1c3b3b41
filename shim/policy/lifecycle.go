package policy

import (
	"syscall"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
)

const (
	// groupSignalTimeout is how long to wait for the shim's own SIGTERM after one killed
	// the payload: a signal to a whole unit or job may reach the payload first.
	groupSignalTimeout = 200 * time.Millisecond
	// killTimeout is how long a killed task may go without freeing memory.
	killTimeout = 5 * time.Second
	// VictimExitTimeout is how long the OOM killer's victim may take to free its memory.
	// An allocation at a full limit during that time gets a second process killed.
	VictimExitTimeout = 500 * time.Millisecond
)

// findCause returns a cause that replaces the current one, or CauseNone.
func (p *Policy) findCause(now time.Duration, o Observation) state.Cause {
	// An OOM kill makes systemd stop the unit, so it takes precedence over that stop.
	if p.Sample.OOMKills > p.previous.OOMKills && (p.Cause == state.CauseNone || p.Cause == state.CauseStop || p.Cause == state.CauseLeftovers) {
		return state.CauseKernel
	}
	timedOut := p.MainExit == nil && p.Task.Timeout > 0 && now >= p.Task.Timeout
	switch {
	case p.Cause != state.CauseNone:
		return state.CauseNone
	case !o.Empty && !p.terminatesOnlyVictims() && (p.isAboveThreshold() || p.isAboveLimit()), p.wasStoppedAtOuterThreshold(o):
		return state.CauseThreshold
	case o.StopRequested:
		return state.CauseStop
	case o.Empty && !timedOut: // a main process that has left the cgroup still times out
		return state.CauseNone
	case p.evidence.isStalled(now, p.Sample.Stall, &p.Task):
		return state.CauseStall
	case p.PendingLimits != nil && now >= p.PendingSince+p.Task.Grace && !p.CanApply(*p.PendingLimits, p.Sample):
		return state.CauseResize
	case p.MainExit != nil:
		return p.findLeftoverCause(now)
	case timedOut:
		return state.CauseTimeout
	}
	return state.CauseNone
}

// advancePhase reports whether the task is to be killed.
func (p *Policy) advancePhase(now time.Duration) (kill bool) {
	if p.Phase == state.PhaseRunning && p.Cause != state.CauseNone && !p.isAwaitingVictim(now) && !p.IsThresholdHookActive() {
		p.Phase, p.TermSent, p.TermSentAt = state.PhaseTerminating, true, now
	}
	if p.Phase == state.PhaseTerminating && (now >= p.TermSentAt+p.Task.Grace || p.isAboveLimit()) {
		p.Phase, p.KillSent, p.KillSentAt = state.PhaseKilling, true, now
		p.shrankAt, p.throttler = now, nil
	}
	if p.Phase != state.PhaseKilling {
		return false
	}
	if p.Sample.TaskUsage < p.previous.TaskUsage-limits.MiB { // a large process takes long to exit
		p.shrankAt = now
	}
	if now >= p.shrankAt+killTimeout {
		p.Phase, p.KillTimedOut, p.ExitedAt = state.PhaseExited, true, now
	}
	return true
}

func (p *Policy) exitUnlessAwaitingGroupSignal(now time.Duration) {
	awaiting := p.Cause == state.CauseNone && p.MainExit != nil && p.MainExit.KilledBy(syscall.SIGTERM)
	if !awaiting || now >= p.MainExitedAt+groupSignalTimeout {
		p.Phase, p.ExitedAt = state.PhaseExited, now
	}
}

// isAboveThreshold reports whether the threshold is reached, and the task is the largest consumer.
func (p *Policy) isAboveThreshold() bool {
	return p.Limits.ThresholdEnabled() && p.Sample.UnreclaimableUsage >= p.GetThreshold() && !p.Sample.OtherConsumerLarger
}

// isAboveLimit reports whether the task exceeds a limit that only the shim enforces.
func (p *Policy) isAboveLimit() bool {
	return !p.Backend.Enforcement.HasOwnCgroup() && p.Sample.UnreclaimableUsage > p.Limits.EffectiveLimit() && !p.Sample.OtherConsumerLarger
}

// isAwaitingVictim reports whether the limit is still full after an OOM kill. A cleanup
// that started now would be the OOM killer's next victim.
func (p *Policy) isAwaitingVictim(now time.Duration) bool {
	return p.Cause == state.CauseKernel && now < p.evidence.causeSetAt+VictimExitTimeout && p.Sample.IsNearLimit(p.Limits.EffectiveLimit())
}

// RecordSupervisorExit continues the state of a shim that exited before its task. If
// that shim had not delivered the termination signal, the next Step requests it.
func (p *Policy) RecordSupervisorExit(now time.Duration) {
	if p.Phase == state.PhaseExited {
		return
	}
	if !p.Cause.IsOOM() {
		p.Cause = state.CauseSupervisorExit
	}
	if !p.TermDelivered {
		p.Phase, p.TermSent, p.KillSent = state.PhaseRunning, false, false
	}
	p.SupervisorExited, p.shrankAt = true, now
}
