package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

// neighborStepCount is how many times within the reserve a neighbor's threads are read.
const neighborStepCount = 32

// neighborThrottle suspends the allocating threads of a task while another shim's task is
// being terminated under the limit that they share. Otherwise a second leak would use the
// reserve that the other's cleanup needs.
type neighborThrottle struct {
	// initial holds the first reading of each thread, by tid. It is nil while inactive.
	initial   map[int]process.Thread
	suspended []ThreadID
	startedAt time.Duration
	// readUsage is the cgroup's usage at the last reading of the threads.
	readUsage limits.Size
}

func (p *Policy) isNeighborOfLargest() bool {
	return p.Sample.OtherTaskLarger && p.Cause == state.CauseNone && p.Limits.ThresholdEnabled()
}

// planNeighborThrottle ends the throttle after a grace period, in case the other task is never terminated.
func (p *Policy) planNeighborThrottle(now time.Duration, d *Decision) {
	n := &p.neighbor
	if !p.isNeighborOfLargest() {
		d.ThreadChanges = n.resumeAll()
		n.initial = nil
		return
	}
	if n.initial != nil && now >= n.startedAt+p.Task.Grace {
		d.ThreadChanges = n.resumeAll()
		return
	}
	d.Inspection.Threads = n.initial == nil || p.Sample.UnreclaimableUsage >= n.readUsage+p.getNeighborStep()
}

func (p *Policy) getNeighborStep() limits.Size {
	return max(limits.Reserve(p.Limits.EffectiveLimit())/neighborStepCount, 256*limits.KiB)
}

func (p *Policy) throttleAsNeighbor(now time.Duration, threads []process.Thread) (changes []ThreadChange) {
	n, isFirst := &p.neighbor, p.neighbor.initial == nil
	if isFirst {
		n.initial, n.startedAt = map[int]process.Thread{}, now
	}
	n.readUsage = p.Sample.UnreclaimableUsage
	for _, thread := range threads {
		if isFirst {
			n.initial[thread.TID] = thread
		} else if countAllocatedBytes(n.initial[thread.TID], thread, p.Sample.Shmem > p.Sample.Anon) >= p.getNeighborStep()/2 {
			n.initial[thread.TID] = thread
			n.suspended = append(n.suspended, ThreadID{thread.PID, thread.TID})
			changes = append(changes, ThreadChange{ThreadID{thread.PID, thread.TID}, true})
		}
	}
	return changes
}

func (n *neighborThrottle) resumeAll() (changes []ThreadChange) {
	for _, thread := range n.suspended {
		changes = append(changes, ThreadChange{thread, false})
	}
	n.suspended = nil
	return changes
}
