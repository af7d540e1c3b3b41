package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	// maxProgressWindow is the end of the grace period in which the task's progress is measured.
	maxProgressWindow = time.Second
	// A task makes progress if it writes minWriteRate a second, or uses minCPUFraction of a core.
	minWriteRate   = 64 * limits.KiB
	minCPUFraction = 0.05
)

// progressBaseline is the reading at the start of that window. Its readAt is 0 before.
type progressBaseline struct {
	process.Progress
	readAt, throttledDuration time.Duration
}

// NeedsProgress reports whether the next observation must include Progress: once
// shortly before the grace period ends, and once when it has.
func (p *Policy) NeedsProgress(now time.Duration) bool {
	if p.Phase != state.PhaseTerminating || p.GraceActivity != state.ActivityUnknown {
		return false
	}
	deadline := p.TermSentAt + p.Task.Grace
	if p.progress.readAt == 0 {
		return now >= deadline-min(maxProgressWindow, p.Task.Grace/4) && now < deadline
	}
	return now >= deadline-terminationInterval
}

// recordProgress sets GraceActivity at the second reading.
func (p *Policy) recordProgress(now time.Duration, current *process.Progress) {
	if current == nil {
		return
	}
	baseline := p.progress
	if baseline.readAt == 0 {
		p.progress = progressBaseline{*current, now, p.ThrottledDuration}
		return
	}
	window := now - baseline.readAt
	isThrottled := p.ThrottledDuration-baseline.throttledDuration > window/2
	writesAllocate := isThrottled && p.Sample.Shmem+p.Sample.Kernel > p.Sample.Anon
	switch {
	case current.Written-baseline.Written > minWriteRate.Multiply(window.Seconds()) && !writesAllocate:
		p.GraceActivity = state.ActivityWriting
	case isThrottled:
		p.GraceActivity = state.ActivityThrottled
	case current.WaitsForDisk && baseline.WaitsForDisk:
		p.GraceActivity = state.ActivityWriting
	case float64(current.CPUTime-baseline.CPUTime) > minCPUFraction*float64(window):
		p.GraceActivity = state.ActivityComputing
	default:
		p.GraceActivity = state.ActivityIdle
	}
}
