package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// oomEventWindow is how long an OOM event can explain a kill. The kernel sends the
// event first, and may then take a while to print its report.
const oomEventWindow = 2 * time.Second

// evidence holds the recent events from which a cause and its origin are derived.
type evidence struct {
	causeSetAt time.Duration
	// ownOOMUntil and parentOOMUntil are when the latest OOM events stop explaining a kill.
	ownOOMUntil, parentOOMUntil time.Duration
	// stallStart is when the current stall began. The excess is the task's stall total minus the
	// fraction of its age that is allowed: baseExcess at stallStart, and peakExcess at its highest since.
	stallStart, baseExcess, peakExcess time.Duration
}

func (e *evidence) recordOOMEvents(now time.Duration, previous, current limits.Sample) {
	if current.OwnOOMs > previous.OwnOOMs {
		e.ownOOMUntil = now + oomEventWindow
	}
	if current.ParentOOMs > previous.ParentOOMs {
		e.parentOOMUntil = now + oomEventWindow
	}
}

// isStalled reports whether the task has stalled for more than its fraction of the time, from
// StallDuration ago until now. Stalls come in bursts, so only a pause of a quarter of that duration ends one.
func (e *evidence) isStalled(now, total time.Duration, task *state.Task) bool {
	getAllowedStall := func(interval time.Duration) time.Duration {
		return time.Duration(task.StallFraction * float64(interval))
	}
	excess := total - getAllowedStall(now)
	if excess < max(e.baseExcess, e.peakExcess-getAllowedStall(task.StallDuration/4)) {
		e.stallStart, e.baseExcess, e.peakExcess = now, excess, excess
	}
	isStalling := excess >= e.peakExcess
	e.peakExcess = max(e.peakExcess, excess)
	return task.StallFraction > 0 && isStalling && now >= e.stallStart+task.StallDuration
}

// setCause also determines the origin and the reason of an OOM cause.
func (p *Policy) setCause(now time.Duration, cause state.Cause) {
	p.Cause, p.evidence.causeSetAt = cause, now
	if !cause.IsOOM() {
		return
	}
	p.Trigger = p.Sample
	if cause == state.CauseKernel && p.previous.TaskUsage+p.previous.ChargedKernel > p.Sample.TaskUsage+p.Sample.ChargedKernel { // the victim's memory is already free
		p.Trigger = p.previous
	}
	if cause == state.CauseKernel { // the kernel has reclaimed all that it could
		p.Trigger.Kernel = max(p.Trigger.Kernel, p.Trigger.ChargedKernel)
	}
	p.Origin = p.findOrigin(now)
	switch {
	case p.Origin == status.FromTask || cause == state.CauseThreshold, p.Origin == status.FromParent && p.fillsParent():
		p.Reason = status.LimitReached
	case p.Trigger.TaskUsage > p.Limits.Request:
		p.Reason = status.RequestExceeded
	default:
		p.Reason = status.OutsidePressure
	}
}

func (p *Policy) findOrigin(now time.Duration) status.Origin {
	l, inherited := p.Limits, p.Backend.Enforcement == status.Inherited
	limitOwner := status.FromTask
	if l.Ancestor <= l.Memory && l.Ancestor != limits.Unlimited { // of equal limits, the outer is reached first
		limitOwner = status.FromParent
	}
	ownOOM, parentOOM := now < p.evidence.ownOOMUntil, now < p.evidence.parentOOMUntil
	switch {
	case p.Cause == state.CauseResize, p.Cause == state.CauseThreshold && l.TermAt.Bytes == l.Threshold && !inherited:
		return status.FromTask // the user chose this threshold, whatever the ancestors' limits are
	case p.Cause == state.CauseThreshold, p.Cause == state.CauseStall && p.PeakCharged >= l.Threshold:
		return limitOwner
	case p.Sample.KilledByOOMD && p.Trigger.ChargedUsage >= l.Threshold: // the pressure came from reclaim at this limit
		return limitOwner
	case p.Cause == state.CauseStall, p.Sample.KilledByOOMD:
		return status.FromUnknown
	case ownOOM && (!parentOOM || p.Trigger.TaskUsage >= l.Memory-limits.Reserve(l.Memory)):
		return status.FromTask
	case parentOOM && !ownOOM:
		return status.FromParent
	case !ownOOM && p.Backend.SeesAncestors:
		return status.FromHost
	}
	return status.FromUnknown
}

// fillsParent reports whether the task alone reached an ancestor's limit.
func (p *Policy) fillsParent() bool {
	if p.Backend.Enforcement == status.Inherited {
		return !p.Trigger.OtherConsumerLarger
	}
	usage := p.Trigger.TaskUsage
	if p.Cause == state.CauseStall {
		usage = p.PeakCharged
	}
	return p.Limits.Ancestor <= p.Limits.Memory && usage >= p.Limits.Ancestor-limits.Reserve(p.Limits.Ancestor)
}

// Result is the outcome of a task. Reason is empty for none.
type Result struct {
	State    status.State
	Reason   status.Reason
	ExitCode int
}

// ComputeResult returns the outcome of a task that has exited.
func ComputeResult(s *state.State) Result {
	code := status.ExitShim // for a main process that could not be killed
	if s.MainExit != nil {
		code = s.MainExit.ShellCode()
	}
	switch {
	case s.Cause.IsOOM():
		return Result{status.Failed, s.Reason, status.ExitOOM}
	case s.Cause == state.CauseTimeout:
		return Result{status.Failed, status.TimedOut, status.ExitTimeout}
	case s.Cause == state.CauseSupervisorExit:
		return Result{status.Failed, status.ExecutorTerminated, status.ExitShim}
	case s.Cause == state.CauseStop:
		return Result{status.Killed, "", code}
	case code == 0 && s.LeftCgroup: // its limits were not enforced
		return Result{status.Failed, "", status.ExitShim}
	case code == 0:
		return Result{status.Finished, "", 0}
	}
	return Result{status.Failed, "", code}
}

// MayHaveExceededLimit reports whether a process's peak RSS is above the limit of the task's cgroup. Either
// it left that cgroup, or it mapped page cache that is charged to another.
func MayHaveExceededLimit(s *state.State) bool {
	return s.Backend.Enforcement.HasOwnCgroup() && s.MaxRSS-s.GraceMemoryGranted > s.Limits.Memory && s.MaxRSS > s.PeakCharged
}

// IsGraceful reports whether no process needed SIGKILL.
func IsGraceful(s *state.State) bool { return !s.KillSent && s.Sample.OOMKills == 0 }

// FindLargestPart returns the kind of memory of which the task used most at the trigger.
func FindLargestPart(s *state.State) status.Cause {
	cause, size := status.CauseAnon, s.Trigger.Anon+s.Trigger.Swap
	if s.Trigger.Shmem > size {
		cause, size = status.CauseShmem, s.Trigger.Shmem
	}
	if s.Trigger.Kernel > size && !s.Trigger.OtherConsumerLarger {
		cause, size = status.CauseKernel, s.Trigger.Kernel
	}
	// A sample from long before the kill does not show what filled the limit.
	if size < limits.MiB || s.Cause == state.CauseKernel && s.Reason == status.LimitReached && size < s.Limits.EffectiveLimit()/8 {
		return status.CauseUnknown
	}
	return cause
}
