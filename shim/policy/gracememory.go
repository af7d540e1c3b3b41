package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
)

const (
	// headroomInterval is the maximum age of the headroom from which grace memory is taken.
	headroomInterval = time.Millisecond
	// headroomDivisor leaves most of the free memory to other tasks, which may be terminating too.
	headroomDivisor = 4
	// graceMemoryStepCount is the number of steps in which the kernel's limit is raised.
	graceMemoryStepCount = 8
)

// graceHeadroom is the memory that would be free around the task if it used exactly its limit.
type graceHeadroom struct {
	size  limits.Size
	dueAt time.Duration
}

// NeedsHeadroom reports whether the observation that has sample must include Headroom.
func (p *Policy) NeedsHeadroom(now time.Duration, sample limits.Sample) bool {
	return p.Task.GraceMemory.IsEnabled() && sample.UnreclaimableUsage >= p.Limits.Threshold && now >= p.headroom.dueAt
}

func (p *Policy) recordHeadroom(now time.Duration, o Observation) {
	if o.Headroom != nil {
		p.headroom = graceHeadroom{size: *o.Headroom + o.Sample.UnreclaimableUsage - p.Limits.Memory, dueAt: now + headroomInterval}
	}
}

// getAvailableGraceMemory returns how much the task may use above its limit now.
func (p *Policy) getAvailableGraceMemory() limits.Size {
	survivesKill := p.Sample.Shmem > max(p.Sample.Anon, p.Sample.Kernel)
	if survivesKill || !p.handlers.known || p.handlers.allIgnore || p.Cause != state.CauseNone && p.Cause != state.CauseThreshold {
		return 0
	}
	return max(0, min(p.Task.GraceMemory.Resolve(p.Limits.Memory), p.headroom.size/headroomDivisor))
}

// planGraceMemory returns the next step of grace memory, or 0. The kernel's limit stays a
// quarter of the grace memory above the throttle's budget, for what the shim detects late.
func (p *Policy) planGraceMemory(now time.Duration, usage limits.Size) limits.Size {
	available := p.getAvailableGraceMemory()
	budget := usage + (p.Limits.Memory + available - usage).Multiply(initialBudgetFraction+cleanupBudgetFraction)
	if p.throttler != nil {
		p.throttler.graceMemory = available
		budget = max(usage, p.throttler.MaxBudget(now))
	}
	if p.Phase != state.PhaseTerminating && !p.IsThresholdHookActive() || available == 0 {
		return 0
	}
	step := max(available/graceMemoryStepCount, limits.MiB)
	size := min(available, (budget+available/4-p.Limits.Memory+step-1)/step*step)
	if size <= p.GraceMemoryGranted {
		return 0
	}
	return size
}
