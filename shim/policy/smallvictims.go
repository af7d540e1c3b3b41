package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

// victimSearchInterval bounds the scans that look for a victim, which may still be exiting at the first.
const victimSearchInterval = 50 * time.Millisecond

// TaskScan is one reading of a task's processes.
type TaskScan struct {
	Sample  limits.Sample
	Largest process.Memory
	// ExitedFaults changes when one of the processes exits, even one that no scan has seen.
	ExitedFaults int64
}

// findSmallVictims reports whether the unmatched kills were of workers that their parent has reaped
// or left as zombies. They were if the task has lost a process, and leaves too little of the limit
// for another consumer's process that the OOM killer would have preferred to the task's largest.
func (a *Attributor) findSmallVictims(now time.Duration, cgroup limits.Sample) (bool, error) {
	k := &a.kills
	if now < k.searchAt {
		return false, nil
	}
	k.searchAt = now + victimSearchInterval
	if k.wasBelowLargest {
		return false, nil
	}
	current, err := a.scanner.ScanTask(true)
	if err != nil {
		return false, err
	}
	remainder := a.limits.Ancestor - (max(current.Sample.TaskUsage, k.scanBefore.Sample.TaskUsage) - cgroup.Swap) - cgroup.Kernel
	largestScore := max(current.Largest.RSS(), k.scanBefore.Largest.RSS()) + limits.MaxShimRSS // its oom_score_adj adds that much
	hasLostProcess := current.ExitedFaults != k.scanBefore.ExitedFaults || current.Largest.PID == 0
	return hasLostProcess && remainder < largestScore+limits.Reserve(a.limits.Ancestor)/2, nil
}
