package policy

import (
	"cmp"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// FollowsAncestor reports whether a change of the ancestors' limit is to be applied. After an
// OOM cause, Limits must go on explaining that cause. A task's own cgroup is not changed
// during any termination, since that would take back its grace memory.
func (p *Policy) FollowsAncestor(received Signals) bool {
	switch {
	case received.StoppedByShim: // the change may be an outer shim's grace memory
		return false
	case p.Backend.Enforcement == status.Inherited:
		return !p.Cause.IsOOM()
	}
	return p.Cause == state.CauseNone && p.GraceMemoryGranted == 0
}

// MayTriggerOOM reports whether sample could set an OOM cause, which must not rest on an outdated limit.
func (p *Policy) MayTriggerOOM(sample limits.Sample) bool {
	return sample.UnreclaimableUsage >= p.Limits.Threshold || sample.OOMKills > p.Sample.OOMKills
}

// ResolveUnderAncestor returns the task's limits once the ancestors' lowest limit is ancestor.
func (p *Policy) ResolveUnderAncestor(ancestor limits.Size) limits.ResolvedLimits {
	return p.resolveUnderAncestor(p.Limits, ancestor)
}

func (p *Policy) resolveUnderAncestor(l limits.ResolvedLimits, ancestor limits.Size) limits.ResolvedLimits {
	memory := cmp.Or(l.ConfiguredMemory, ancestor)
	switch {
	case p.Backend.Enforcement == status.Inherited:
		memory = min(memory, ancestor)
	case p.Backend.Enforcement.HasOwnCgroup(): // a decrease can fail or kill, and the ancestor already enforces it
		memory = max(memory, l.Memory)
	}
	return l.WithAncestor(ancestor, memory)
}

// RecordAncestorChange notes that l, a result of ResolveUnderAncestor, is now in force.
func (p *Policy) RecordAncestorChange(l limits.ResolvedLimits) {
	p.Limits, p.RaisedThreshold, p.isBudgetOutdated = l, 0, true
	if p.PendingLimits != nil {
		p.PendingLimits = new(p.resolveUnderAncestor(*p.PendingLimits, l.Ancestor))
	}
}

// discardOutdatedBudget stops a throttle whose budget was computed for another limit. A new one starts if it is still needed.
func (p *Policy) discardOutdatedBudget(d *Decision) {
	if p.isBudgetOutdated {
		p.stopThrottle(d)
	}
	p.isBudgetOutdated = false
}

// SelectNearerLimit returns the sample of a task whose inherited limit has been raised above its
// configured one. shared is what Attribute returned for cgroup, and own is the sum of the task's processes.
// Other consumers count only as far as they leave the task less than its configured limit.
func SelectNearerLimit(l limits.ResolvedLimits, cgroup, shared, own limits.Sample) limits.Sample {
	allowedSwap := cgroup.GetUsageWithSwap() - cgroup.UnreclaimableUsage
	own.TaskUsage = max(0, own.TaskUsage-allowedSwap)
	own.UnreclaimableUsage = own.TaskUsage
	s := shared
	s.UnreclaimableUsage -= l.Ancestor - l.Memory
	if s.UnreclaimableUsage > own.TaskUsage {
		s.TaskUsage = min(s.TaskUsage, s.UnreclaimableUsage)
		return s
	}
	own.OOMKills, own.ParentOOMs = shared.OOMKills, shared.ParentOOMs
	return own
}
