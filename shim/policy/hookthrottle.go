package policy

import (
	"slices"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

// These fractions of the headroom apply while the --on-threshold command runs.
const (
	// signalSliceFraction is what a thread may allocate after a signal, to which it may respond with a dump.
	signalSliceFraction = 0.125
	// periodicSliceFraction is what it may allocate in any other time slice.
	periodicSliceFraction = 1.0 / 32
	// Periodic time slices end at periodicBudgetFraction, and those for a signal at signalBudgetFraction.
	// The rest is left for the cleanup.
	periodicBudgetFraction = 0.4
	signalBudgetFraction   = 0.6
)

const (
	// demandInterval is how often the suspended threads are checked for signals and tracers.
	demandInterval = 10 * time.Millisecond
	// firstSliceInterval precedes the first periodic time slice. Each later interval is twice as long.
	firstSliceInterval = 250 * time.Millisecond
	// tracedPollInterval detects a leak that continues when its tracer detaches.
	tracedPollInterval = 500 * time.Microsecond
)

// hookThrottle replaces the gradual budget while the --on-threshold command runs. The leak stays
// suspended unless the command may be waiting for it. A pending signal or a new tracer shows
// that; a lock or a request on a socket does not, so there are also periodic time slices.
type hookThrottle struct {
	// budget is the usage at which the current time slice ends, and usage is the command's own, under a shared limit.
	budget, usage limits.Size
	sliceAt       time.Duration
	sliceInterval time.Duration
	// servedSignals holds, by pid, the signals that have had a time slice. A timer's gets only one.
	servedSignals map[int]uint64
	hasSeenTracer bool
	// stopsProcesses is set for a task without a freezer, whose processes are suspended as a whole.
	stopsProcesses bool
}

// newHookThrottler is NewThrottler for the time of the --on-threshold command.
func newHookThrottler(now time.Duration, s *state.State, sample limits.Sample, threads []process.Thread) (*Throttler, []ThreadChange) {
	t, changes := NewThrottler(now, s, sample, threads)
	t.hook = &hookThrottle{
		budget: t.baseUsage, sliceAt: now + firstSliceInterval, sliceInterval: firstSliceInterval,
		servedSignals: map[int]uint64{}, stopsProcesses: !s.Backend.Enforcement.HasOwnCgroup(),
	}
	if len(threads) == 1 && len(changes) == 0 { // it has no cleanup to run yet
		changes = append(changes, t.allocators.threads[threads[0].TID].setSuspended(true))
	}
	return t, changes
}

// listUntracedPIDs keeps ptrace available to the command. A runtime with a collector is the
// exception: its tools talk to a thread of the process, which SIGSTOP would stop too.
func (t *Throttler) listUntracedPIDs(changes []ThreadChange) (pids []int) {
	hasCollector := map[int]bool{}
	for _, thread := range t.allocators.threads {
		if thread.role == roleCollector {
			hasCollector[thread.PID] = true
		}
	}
	for _, change := range changes {
		if !hasCollector[change.PID] && !slices.Contains(pids, change.PID) {
			pids = append(pids, change.PID)
		}
	}
	return pids
}

// ListSuspendedThreads returns the threads whose Demands an Inspection asks for.
func (p *Policy) ListSuspendedThreads() (ids []ThreadID) {
	for _, thread := range p.throttler.allocators.threads {
		if thread.suspended {
			ids = append(ids, ThreadID{thread.PID, thread.TID})
		}
	}
	return ids
}

// scheduleForHook is ScheduleSuspendedThreads for the time of the --on-threshold command.
func (t *Throttler) scheduleForHook(now time.Duration, usage limits.Size, s Snapshot) (changes []ThreadChange) {
	h := t.hook
	t.slices.scheduleAt = now + max(demandInterval, 4*s.Cost)
	spent := float64(usage-h.usage-t.baseUsage) / float64(max(t.headroom(), 1))
	var signalled, next *threadState
	var mutators []*threadState
	for _, reading := range s.Threads {
		thread, demand := t.allocators.threads[reading.TID], s.Demands[reading.TID]
		switch {
		case thread == nil || !thread.suspended:
		case demand.HasTracer && !h.stopsProcesses: // in the v1 freezer it cannot enter its ptrace stop
			h.hasSeenTracer = true
			changes = append(changes, thread.setSuspended(false))
		case demand.HasTracer: // it is in its ptrace stop, and SIGSTOP stops it again afterwards
		case reading.KillPending:
			changes = append(changes, thread.setSuspended(false))
		case thread.role == roleMutator:
			mutators = append(mutators, thread)
		case (thread.role == roleCollector || t.allocators.isMinor(thread)) && usage < t.threadBudget(now, thread):
			changes = append(changes, thread.setSuspended(false))
		case signalled == nil && demand.PendingSignals&^h.servedSignals[thread.PID] != 0:
			signalled = thread
		case t.precedes(thread, next):
			next = thread
		}
	}
	switch {
	case signalled != nil && spent < signalBudgetFraction:
		h.servedSignals[signalled.PID] |= s.Demands[signalled.TID].PendingSignals
		h.sliceInterval = firstSliceInterval
		changes = append(changes, t.startHookSlice(now, usage, signalled, signalSliceFraction)...)
	case next != nil && now >= h.sliceAt && spent < periodicBudgetFraction:
		h.sliceInterval *= 2
		changes = append(changes, t.startHookSlice(now, usage, next, periodicSliceFraction)...)
	}
	if len(mutators) > 0 && usage < t.collectorBudget() && now >= max(t.slices.mutatorsUntil, t.startedAt)+mutatorBusyInterval {
		changes = append(changes, t.startMutatorSlice(mutators)...)
	}
	return changes
}

// startHookSlice resumes thread until the task has grown by a fraction of the headroom.
func (t *Throttler) startHookSlice(now time.Duration, usage limits.Size, thread *threadState, fraction float64) (changes []ThreadChange) {
	h := t.hook
	h.budget, h.sliceAt = usage-h.usage-t.cleanupSpent+t.headroom().Multiply(fraction), now+h.sliceInterval
	resumed := []*threadState{thread}
	for _, other := range t.allocators.threads {
		if h.stopsProcesses && other.PID == thread.PID && other.suspended && !slices.Contains(resumed, other) {
			resumed = append(resumed, other)
		}
	}
	for _, thread := range resumed {
		changes = append(changes, thread.setSuspended(false))
	}
	return changes
}

// getHookPollInterval bounds the sleep while the --on-threshold command is active.
func (p *Policy) getHookPollInterval() time.Duration {
	if p.throttler != nil && p.throttler.hook.hasSeenTracer || !p.Backend.Enforcement.HasOwnCgroup() {
		return tracedPollInterval
	}
	return terminationInterval
}
