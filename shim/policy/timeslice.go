package policy

import (
	"math"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	// schedulingInterval is how often to check whether a suspended thread is being waited for.
	schedulingInterval = 5 * time.Millisecond
	// sliceWatchDuration is how long a resumed thread is watched for releasing a lock.
	sliceWatchDuration = 10 * time.Millisecond
	// maxSuspendDuration is how long a suspended thread waits while the others run. They
	// may be spinning on it.
	maxSuspendDuration = 100 * time.Millisecond
	// minThrottleInterval is half a MiB at maxAllocationRate.
	minThrottleInterval = 50 * time.Microsecond

	// A mutator reuses pages, so usage does not show that it is about to cause the next
	// collection. It gets only the time to release a lock or to reach a safepoint.
	mutatorSliceDuration = 300 * time.Microsecond
	// mutatorIdleInterval and mutatorBusyInterval separate those time slices while the other
	// threads sleep, and while one runs.
	mutatorIdleInterval = 50 * time.Millisecond
	mutatorBusyInterval = 200 * time.Millisecond
	// untilThaw marks a time slice that starts when the task is thawed.
	untilThaw = time.Duration(math.MaxInt64)
)

// timeSlices is the state of the time slices of suspended threads.
type timeSlices struct {
	lastActivityAt, scheduleAt time.Duration
	// thread was resumed at startedAt.
	thread    *threadState
	startedAt time.Duration
	// lastWasIdle is set if the last time slice showed that its thread does not leak.
	lastWasIdle bool
	// mutators were resumed together, until mutatorsUntil.
	mutators      []*threadState
	mutatorsUntil time.Duration
}

// GetWatchedThread returns the thread that was just resumed, or zero. Only that one is
// read in each iteration, because reading all would leave it unobserved for too long.
func (t *Throttler) GetWatchedThread(now time.Duration) ThreadID {
	if t.slices.thread == nil || now > t.slices.startedAt+sliceWatchDuration {
		return ThreadID{}
	}
	return ThreadID{t.slices.thread.PID, t.slices.thread.TID}
}

// IsSchedulingDue reports whether to call ScheduleSuspendedThreads.
func (t *Throttler) IsSchedulingDue(now time.Duration, watchedThreadRunning bool) bool {
	switch {
	case t.slices.mutators != nil:
		return false
	case t.GetWatchedThread(now).TID != 0:
		return !watchedThreadRunning
	}
	return now >= t.slices.scheduleAt && t.HasSuspendedThreads()
}

// EndMutatorSlice suspends the mutators again once their time slice is over.
func (t *Throttler) EndMutatorSlice(now time.Duration) (changes []ThreadChange) {
	if now < t.slices.mutatorsUntil {
		return nil
	}
	for _, thread := range t.slices.mutators {
		if !thread.suspended {
			changes = append(changes, thread.setSuspended(true))
		}
	}
	t.slices.mutators = nil
	return changes
}

// ScheduleSuspendedThreads starts and ends time slices, from a reading of the running
// task that took cost.
func (t *Throttler) ScheduleSuspendedThreads(now, cost time.Duration, usage limits.Size, threads []process.Thread) (changes []ThreadChange) {
	s := &t.slices
	s.scheduleAt = now + max(schedulingInterval, 4*cost)
	runningPIDs, sliceThreadSleeps := map[int]bool{}, false
	var next *threadState
	var mutators []*threadState
	for _, reading := range threads {
		switch thread := t.allocators.threads[reading.TID]; {
		case thread != nil && thread == s.thread && !reading.Running:
			sliceThreadSleeps = true
		case thread == nil || !thread.suspended:
			if reading.Running {
				runningPIDs[reading.PID] = true
			}
		case reading.KillPending: // its process cannot exit without it
			changes = append(changes, thread.setSuspended(false))
		case thread.role == roleMutator && (now < t.startedAt+t.duration/4 || usage >= t.UsageBudget(now)):
			mutators = append(mutators, thread)
		case t.mayRun(now, usage, thread) && t.precedes(thread, next):
			next = thread
		}
	}
	if t.GetWatchedThread(now).TID != 0 {
		// It has released a lock, such as Python's GIL. Suspended now, it cannot reacquire it.
		if sliceThreadSleeps && runningPIDs[s.thread.PID] && !t.allocators.isMinor(s.thread) && s.thread.role != roleCollector {
			changes = append(changes, s.thread.setSuspended(true))
			s.thread, s.lastWasIdle = nil, false
		}
		return changes
	}
	s.thread, s.lastWasIdle = nil, s.lastWasIdle || s.thread != nil
	// While other threads have work, a time slice for a leak would only use their memory.
	if next != nil && (len(runningPIDs) == 0 || s.lastWasIdle || now > s.startedAt+maxSuspendDuration || t.allocators.isMinor(next)) {
		s.thread, s.startedAt = next, now
		return append(changes, next.setSuspended(false))
	}
	waited := now - max(s.mutatorsUntil, t.startedAt)
	if len(mutators) > 0 && usage < t.collectorBudget() && (waited >= mutatorBusyInterval || waited >= mutatorIdleInterval && len(runningPIDs) == 0) {
		changes = append(changes, t.startMutatorSlice(mutators)...)
	}
	return changes
}

func (t *Throttler) startMutatorSlice(mutators []*threadState) (changes []ThreadChange) {
	t.slices.mutators, t.slices.mutatorsUntil = mutators, untilThaw
	for _, thread := range mutators {
		changes = append(changes, thread.setSuspended(false))
	}
	return changes
}

// mayRun reports whether a suspended thread can have a time slice.
func (t *Throttler) mayRun(now time.Duration, usage limits.Size, thread *threadState) bool {
	unspent, waited := max(0, t.cleanupBudget()-t.cleanupSpent), now-t.slices.startedAt
	// A time slice that would use the cleanup budget is a last resort.
	exhaustsCleanup := thread.minBytesPerSlice > 0 && usage+thread.minBytesPerSlice > t.hardLimit()-max(unspent, t.headroom()/8)
	if exhaustsCleanup && !t.allocators.isMinor(thread) && waited < t.duration/8 {
		return false
	}
	// One late suspension can use seconds of the budget, and the cleanup may be waiting
	// for this thread, so it gets an occasional time slice regardless.
	return usage < t.threadBudget(now, thread) || waited > t.duration/24 && usage < t.hardLimit()-t.headroom()/6-unspent/2
}

// precedes reports whether thread gets its time slice before other, which may be nil.
func (t *Throttler) precedes(thread, other *threadState) bool {
	if other == nil || t.allocators.isMinor(thread) != t.allocators.isMinor(other) && t.cleanupSpent < t.cleanupBudget() {
		return other == nil || t.allocators.isMinor(thread)
	}
	if (thread.role == roleSpawned) != (other.role == roleSpawned) { // the spawner is likelier to hold a lock that the cleanup needs
		return other.role == roleSpawned
	}
	return thread.bytesSinceThrottle < other.bytesSinceThrottle
}

// GetPollInterval returns how long the shim may sleep: least just after the task was active.
func (t *Throttler) GetPollInterval(now time.Duration) time.Duration {
	interval := min(max((now-t.slices.lastActivityAt)/32, timeToAllocate(t.headroom()/budgetStepCount, maxAllocationRate), minThrottleInterval), schedulingInterval)
	if t.slices.mutators != nil {
		return min(interval, max(t.slices.mutatorsUntil-now, minThrottleInterval))
	}
	return interval
}

// RecordThaw notes that the task was thawed, which is when a time slice really starts.
func (t *Throttler) RecordThaw(now time.Duration) {
	s := &t.slices
	s.lastActivityAt = now
	if s.thread != nil {
		s.startedAt = now
	}
	if s.mutatorsUntil == untilThaw {
		s.mutatorsUntil = now + mutatorSliceDuration*time.Duration(len(s.mutators))
	}
}
