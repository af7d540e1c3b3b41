package policy

import (
	"errors"
	"fmt"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// ErrNotRunning refuses a resize of a task whose termination has been decided.
var ErrNotRunning = errors.New("the task is being terminated, or has exited")

// CheckResize returns the reason why l cannot be requested at the usage in sample, or nil.
// With force, the task need not fit in l.
func (p *Policy) CheckResize(l limits.ResolvedLimits, sample limits.Sample, force bool) error {
	switch {
	case p.Phase != state.PhaseRunning || p.Cause != state.CauseNone:
		return ErrNotRunning
	case p.Backend.Enforcement == status.Inherited:
		return errors.New("the task runs under an inherited limit; change the limit of its job, service or container instead")
	case !force && !p.CanApply(l, sample):
		return fmt.Errorf("the task uses %s, which does not fit below the new threshold of %s; add --force to give it %s to shrink, or be terminated",
			max(sample.UnreclaimableUsage, sample.Anon+sample.Shmem+sample.Swap-l.Swap), l.Threshold, status.FormatDuration(p.Task.Grace))
	}
	return nil
}

// RequestResize requests new limits. Replacing a pending decrease does not extend its deadline.
func (p *Policy) RequestResize(now time.Duration, l limits.ResolvedLimits) {
	if p.Phase != state.PhaseRunning {
		return
	}
	if p.PendingLimits == nil {
		p.PendingSince = now
	}
	p.PendingLimits = &l
}

// CanApply reports whether l can be applied, at the usage in sample, without an OOM kill.
func (p *Policy) CanApply(l limits.ResolvedLimits, sample limits.Sample) bool {
	fitsWithLessSwap := l.Swap >= p.Limits.Swap || sample.Anon+sample.Shmem+sample.Swap-l.Swap < l.Threshold
	return !p.decreasesLimit(l) || sample.UnreclaimableUsage < l.Threshold && fitsWithLessSwap
}

func (p *Policy) decreasesLimit(l limits.ResolvedLimits) bool {
	return l.Memory < p.Limits.Memory || l.Threshold < p.Limits.Threshold || l.Swap < p.Limits.Swap
}

// planResize applies as much of PendingLimits as is safe. A task that is too large for a
// decrease keeps its hard limit, and loses its request immediately.
func (p *Policy) planResize(d *Decision) {
	if p.Cause != state.CauseNone || p.PendingLimits == nil {
		return
	}
	next, current := *p.PendingLimits, p.Limits
	if !p.CanApply(next, p.Sample) {
		next.Memory, next.Swap, next.TermAt, next.Threshold = current.Memory, current.Swap, current.TermAt, current.Threshold
		next.ConfiguredMemory, next.InitialAncestor = current.ConfiguredMemory, current.InitialAncestor
		next.Request = min(next.Request, next.Memory)
		if next == current {
			return
		}
	}
	// The task must not outgrow a decrease between the check and the write.
	d.NewLimits, d.Inspection.Freeze = &next, p.decreasesLimit(next)
}

// RecordResize notes that l is now in force.
func (p *Policy) RecordResize(l limits.ResolvedLimits) {
	p.Limits = l
	if *p.PendingLimits == l {
		p.PendingLimits = nil
	}
}

// RecordResizeFailure reports whether the pending limits were discarded. After a
// temporary failure they are retried until the grace period has passed.
func (p *Policy) RecordResizeFailure(now time.Duration, temporary bool) (discarded bool) {
	if !temporary || now > p.PendingSince+p.Task.Grace {
		p.PendingLimits = nil
	}
	return p.PendingLimits == nil
}
