package policy

import (
	"math"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

// The headroom between the task's usage and its hard limit is budgeted in these
// fractions. The rest absorbs what a thread allocates until it is suspended.
const (
	initialBudgetFraction = 0.12 // for any thread, immediately
	gradualBudgetFraction = 0.50 // for any thread, over the first three quarters of the grace period
	cleanupBudgetFraction = 0.25 // for minor allocators immediately, and for any thread late in the grace period
	// collectorBudgetFraction is for a garbage collector, immediately.
	collectorBudgetFraction = 0.95
)

const (
	// budgetStepCount is how many times within the headroom growth is attributed to threads.
	budgetStepCount = 64
	// minUnbudgeted is what a leak may allocate between exceeding its last budget and its suspension.
	minUnbudgeted = 5 * limits.MiB
	// shimOverhead is what the shim and its caller use of an ancestor's limit.
	shimOverhead = 3 * limits.MiB
)

// Throttler decides which threads of a terminating task to suspend. Suspending only the
// cause of the growth leaves the cleanup its CPU time. A suspended thread gets time
// slices, because the cleanup may need a lock that it holds, or may run on it.
type Throttler struct {
	startedAt, duration time.Duration
	// The task's hard limit is limit plus graceMemory, which changes with the memory around it.
	baseUsage, limit, graceMemory limits.Size
	// cleanupSpent is the used part of the cleanup budget.
	cleanupSpent limits.Size
	latestUsage  limits.Size

	allocators allocators
	slices     timeSlices
	// hook is set if the throttle is for the --on-threshold command.
	hook *hookThrottle
}

// ThreadID identifies a thread.
type ThreadID struct{ PID, TID int }

// ThreadChange suspends or resumes a thread.
type ThreadChange struct {
	ThreadID
	Suspend bool
}

// NewThrottler starts throttling, from a reading of the frozen task. It suspends the
// likely leaks immediately, because several that run together can outrun the shim.
func NewThrottler(now time.Duration, s *state.State, sample limits.Sample, threads []process.Thread) (t *Throttler, changes []ThreadChange) {
	usage := sample.UnreclaimableUsage
	t = &Throttler{
		startedAt: now, duration: s.TermSentAt + s.Task.Grace - now, baseUsage: usage, latestUsage: usage, limit: s.Limits.EffectiveLimit(),
		allocators: newAllocators(sample, threads), slices: timeSlices{lastActivityAt: now, startedAt: now},
	}
	if s.Backend.Enforcement.HasOwnCgroup() {
		t.limit = min(t.limit, s.Limits.Ancestor-min(shimOverhead, limits.Reserve(s.Limits.Ancestor)/3))
	}
	t.limit -= min(max(0, sample.ChargedUsage-usage-sample.Cache), t.headroom()/4) // kernel memory that may not be reclaimable
	t.limit = min(t.limit, 2*usage+limits.GiB)                                     // the limit may be far above the threshold, or unlimited
	for _, thread := range t.allocators.listCandidates(threads) {
		changes = append(changes, thread.setSuspended(true))
	}
	return t, changes
}

func (t *Throttler) hardLimit() limits.Size     { return t.limit + t.graceMemory }
func (t *Throttler) headroom() limits.Size      { return max(0, t.hardLimit()-t.baseUsage) }
func (t *Throttler) cleanupBudget() limits.Size { return t.headroom().Multiply(cleanupBudgetFraction) }

// getProgress returns how far now is between two fractions of the grace period, from 0 to 1.
func (t *Throttler) getProgress(now time.Duration, from, to float64) float64 {
	elapsed := float64(now-t.startedAt) / float64(max(t.duration, 1))
	return min(max((elapsed-from)/(to-from), 0), 1)
}

// UsageBudget is the usage above which the threads that filled the memory are suspended. It
// rises fastest at first, because most cleanups are short. Late in the grace period it
// includes the unused cleanup budget, because the cleanup may run on such a thread.
func (t *Throttler) UsageBudget(now time.Duration) limits.Size {
	if t.hook != nil {
		return t.hook.budget + t.hook.usage + t.cleanupSpent
	}
	const sharedFraction = initialBudgetFraction + gradualBudgetFraction
	budget := t.headroom().Multiply(initialBudgetFraction+gradualBudgetFraction*math.Sqrt(t.getProgress(now, 0, 0.75))) + t.cleanupSpent
	unused := t.headroom().Multiply(1-sharedFraction) - t.cleanupSpent - max(t.headroom()/10, minUnbudgeted)
	return t.baseUsage + budget + max(0, unused).Multiply(t.getProgress(now, 0.5, 0.8))
}

// MaxBudget is the usage above which even a cleanup is suspended. What a leak or a collector
// has allocated beyond UsageBudget is not deducted from the cleanup budget.
func (t *Throttler) MaxBudget(now time.Duration) limits.Size {
	unspent := t.cleanupBudget() - t.cleanupSpent
	if unspent <= 0 {
		return min(max(t.UsageBudget(now), t.allocators.usageAfterCollection), t.collectorBudget())
	}
	return min(max(t.UsageBudget(now), t.allocators.sample.UnreclaimableUsage)+unspent, t.collectorBudget())
}

func (t *Throttler) collectorBudget() limits.Size {
	return t.baseUsage + t.headroom().Multiply(collectorBudgetFraction)
}

// threadBudget is the task's usage up to which thread may run.
func (t *Throttler) threadBudget(now time.Duration, thread *threadState) limits.Size {
	switch {
	case thread.role == roleCollector:
		return t.collectorBudget()
	case t.allocators.isMinor(thread):
		return t.MaxBudget(now)
	}
	return t.UsageBudget(now)
}

// ExceedsBudget records usage, and reports whether the task must be frozen for SuspendAllocatingThreads.
func (t *Throttler) ExceedsBudget(now time.Duration, usage limits.Size) bool {
	if usage > t.latestUsage {
		t.slices.lastActivityAt = now
	}
	attributed := &t.allocators.sample.UnreclaimableUsage
	t.latestUsage, *attributed = usage, min(*attributed, usage)
	return usage > t.UsageBudget(now) && usage >= *attributed+max(t.headroom()/budgetStepCount, 256*limits.KiB)
}

// SuspendAllocatingThreads suspends the threads that have caused growth beyond their budget.
func (t *Throttler) SuspendAllocatingThreads(now time.Duration, sample limits.Sample, threads []process.Thread) (changes []ThreadChange) {
	causes, minorBytes := t.allocators.attributeGrowth(sample, threads)
	t.cleanupSpent = min(t.cleanupSpent+minorBytes, max(t.cleanupSpent, t.cleanupBudget()))
	unattributed := len(causes) == 0 && sample.UnreclaimableUsage > t.UsageBudget(now)+t.cleanupBudget()/2
	if unattributed { // no fault or write identifies the thread, so the time slices must
		for _, reading := range threads {
			causes = append(causes, t.allocators.threads[reading.TID])
		}
	}
	for _, thread := range causes {
		if !thread.suspended && !thread.KillPending && (sample.UnreclaimableUsage > t.threadBudget(now, thread) || unattributed) {
			changes = append(changes, thread.setSuspended(true))
			t.slices.thread, t.slices.lastWasIdle = nil, false
		}
	}
	return changes
}

// ResumeAll resumes every thread, for a task that no longer needs throttling.
func (t *Throttler) ResumeAll() (changes []ThreadChange) {
	for _, thread := range t.allocators.threads {
		if thread.suspended {
			changes = append(changes, thread.setSuspended(false))
		}
	}
	t.slices.thread, t.slices.mutators = nil, nil
	return changes
}

// HasSuspendedThreads reports whether any thread is suspended.
func (t *Throttler) HasSuspendedThreads() bool {
	for _, thread := range t.allocators.threads {
		if thread.suspended {
			return true
		}
	}
	return false
}
