// Package policy makes every decision about a running task: when to signal, throttle
// and kill it, when to poll next, and what its result is. It does no I/O and reads no
// clock: every time is an age of the task.
package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

// watchdogAge saves short tasks the watchdog's cost, and leaves time to start one by 200 ms.
const watchdogAge = 150 * time.Millisecond

// Observation is the input of one poll iteration.
type Observation struct {
	Sample limits.Sample
	// MainExit is set in the one iteration that reaps the main process.
	MainExit *process.Exit
	// Empty is set if the task had no process left before Sample was read.
	Empty         bool
	StopRequested bool
	Signals
	// KernelPeak is the highest charged usage, if IsOOMExit(MainExit) and the kernel records it.
	KernelPeak limits.Size
	// VictimExited is set if State.Victim had exited before Sample was read.
	VictimExited bool
	// WatchedThreadRunning is the state of PollSchedule.WatchedThread.
	WatchedThreadRunning bool
	// Headroom is the free memory around the task, if NeedsHeadroom asks for it.
	Headroom *limits.Size
	// Progress is set if NeedsProgress asks for it, and ThresholdHook while IsThresholdHookActive.
	Progress      *process.Progress
	ThresholdHook HookObservation
}

// Signals summarizes the signals that the shim has received.
type Signals struct {
	// StoppedByShim is set once another shim has sent SIGTERM.
	StoppedByShim bool
	// Interrupted is set once SIGINT or SIGQUIT has arrived after the main process was reaped.
	Interrupted bool
}

// Inspection selects readings that are too expensive for every iteration.
type Inspection struct {
	// Freeze requests that the task be frozen, and sampled again, until the decision is applied.
	Freeze                       bool
	Memory, Threads, PipeReaders bool
	// ThreadHistory adds the history to Threads.
	ThreadHistory bool
	// Dispositions reads that of the termination signal for every process. FirstHandler
	// does so only up to the first process that handles it.
	Dispositions, FirstHandler bool
	Activity, IO               bool
	// Demands reads those of ListSuspendedThreads.
	Demands bool
}

// Snapshot is the result of an Inspection.
type Snapshot struct {
	Sample      limits.Sample
	PIDs        []int
	Memory      []process.Memory
	Threads     []process.Thread
	PipeReaders []int
	// Dispositions, Activity and IO are in the order of PIDs.
	Dispositions []process.Disposition
	Activity     []process.Activity
	IO           []process.IO
	Demands      map[int]process.Demand // by tid
	// Cost is the time that the readings took, and Failed is set if one of them failed.
	Cost   time.Duration
	Failed bool
}

// Decision lists the actions of one iteration, in the order in which to apply them.
type Decision struct {
	StartWatchdog     bool
	KillThresholdHook bool
	// Warns requests the warning of --warn-at. Only Step sets it.
	Warns bool
	// GraceMemory, if it is not 0, is how far to raise the kernel's limit above the configured one.
	GraceMemory limits.Size
	// Inspection, if it is not zero, is to be carried out and passed to Refine, which
	// returns the remaining actions.
	Inspection Inspection
	// Checkpoint requests that the state be saved. With StartsGrace, the save must be
	// complete before the signal is sent.
	Checkpoint    bool
	ThreadChanges []ThreadChange
	// UntracedPIDs are the processes whose threads must not be suspended with ptrace.
	UntracedPIDs []int
	// CollectsDetails requests RecordAllocatingThreads, and the command lines and files of the task.
	CollectsDetails bool
	// TermPIDs get the termination signal. StartsGrace is set the first time.
	TermPIDs    []int
	StartsGrace bool
	// Kill requests SIGKILL for the whole task, in every iteration until it has exited.
	Kill bool
	// NewLimits are to be applied, and the outcome passed to RecordResize.
	NewLimits *limits.ResolvedLimits
	// KillPID, if it is not 0, is one process that gets SIGKILL.
	KillPID int
	Notice  Notice
	// StartsThresholdHook requests the --on-threshold command, for LargestPID.
	StartsThresholdHook bool
	LargestPID          int

	selectsVictim bool
}

// Policy decides about one task, and records its decisions in the task's State.
type Policy struct {
	*state.State

	previous   limits.Sample
	previousAt time.Duration
	evidence   evidence
	// shrankAt is when a killed task last freed memory.
	shrankAt time.Duration
	// rankedUsage is the usage at which Largest was recorded.
	rankedUsage limits.Size
	targets     signalTargets
	throttler   *Throttler
	neighbor    neighborThrottle
	handlers    handlerCheck
	headroom    graceHeadroom
	// isBudgetOutdated is set from a change of the ancestors' limit until the next Step.
	isBudgetOutdated bool

	leftovers   leftoverTracker
	workerKills workerKillTracker
	nesting     nestingEvidence
	// victimOutlivedKill makes the threshold apply to the whole task under --oom-policy process.
	victimOutlivedKill bool

	hook                  thresholdHook
	progress              progressBaseline
	hasWarned, hasDetails bool

	// planned is the decision that waits for Refine.
	planned Decision
}

// New returns a Policy that continues from s.
func New(s *state.State) *Policy { return &Policy{State: s} }

// Step processes one observation.
func (p *Policy) Step(now time.Duration, o Observation) (d Decision) {
	if p.Phase == state.PhaseExited {
		return d
	}
	p.absorbWorkerKills(now, &o)
	p.recordObservation(now, o)
	p.recordVictimExit(o)
	p.adoptInnerTermination(now, o)
	p.recordProgress(now, o.Progress)
	d.Warns = p.planWarning()
	checkHandlers := p.updateThreshold(now)
	if cause := p.findCause(now, o); cause != state.CauseNone {
		p.setCause(now, cause)
		d.Checkpoint, d.Inspection.Memory = cause.IsOOM(), cause.IsOOM() && !o.Empty
	}
	p.advanceThresholdHook(now, o, &d)
	if o.Empty && (p.MainExit != nil || p.SupervisorExited) {
		if !p.IsThresholdHookActive() { // it may still be processing a dump
			p.exitUnlessAwaitingGroupSignal(now)
		}
		return Decision{KillThresholdHook: d.KillThresholdHook, Warns: d.Warns}
	}
	d.Kill = p.advancePhase(now)
	d.GraceMemory = p.planGraceMemory(now, p.Sample.UnreclaimableUsage)
	p.planNeighborThrottle(now, &d)
	p.discardOutdatedBudget(&d)
	switch {
	case p.IsThresholdHookActive():
		p.planThresholdHook(now, o, &d)
	case p.TermSent && !p.TermDelivered:
		p.stopThrottle(&d) // it may cover only a victim
		d.StartsGrace, d.Inspection = true, p.getTargetInspection()
		d.Inspection.Threads = p.needsThrottle()
	case p.Phase == state.PhaseTerminating:
		p.planThrottle(now, o, &d)
		p.planDeferredTargets(now, &d.Inspection)
	case p.Phase == state.PhaseRunning:
		p.planResize(&d)
		p.planVictim(now, o, &d)
		p.planLeftovers(now, o, &d.Inspection)
	}
	d.Inspection.Memory = d.Inspection.Memory || p.isRankingDue()
	d.Inspection.FirstHandler = checkHandlers || (d.StartsGrace || d.StartsThresholdHook) && !p.handlers.known
	d.Inspection.ThreadHistory = d.Inspection.Threads && d.Inspection.Freeze && p.throttler == nil
	d.StartWatchdog = d.Inspection.Freeze || now >= watchdogAge || p.Sample.UnreclaimableUsage >= p.Limits.Threshold/2
	p.planned = d
	return d
}

// Refine completes the decision of the last Step with the result of its Inspection.
func (p *Policy) Refine(now time.Duration, s Snapshot) Decision {
	d, inspection := p.planned, p.planned.Inspection
	d.Inspection, d.GraceMemory = Inspection{}, 0
	if s.Failed && (!d.StartsGrace || now < p.TermSentAt+p.Task.Grace/8) { // the next Step asks again
		return Decision{Checkpoint: d.Checkpoint, ThreadChanges: d.ThreadChanges, Kill: d.Kill, KillPID: d.KillPID}
	}
	if d.selectsVictim {
		p.selectVictim(now, s, &d)
	}
	if inspection.Memory {
		p.recordLargest(s.Memory, d.Checkpoint && p.Cause.IsOOM())
		p.recordWorkers(now, s.Memory, &d)
		p.nesting.recordProcesses(s.Memory)
	}
	if inspection.FirstHandler {
		p.recordDispositions(now, s)
	}
	if inspection.Threads && (!d.selectsVictim || p.needsThrottle()) {
		s.Threads = p.selectThrottledThreads(s.Threads)
		d.ThreadChanges = append(d.ThreadChanges, p.throttle(now, inspection.Freeze, s)...)
		if p.IsThresholdHookActive() && p.throttler != nil {
			d.UntracedPIDs = p.throttler.listUntracedPIDs(d.ThreadChanges)
		}
	}
	if inspection.Freeze {
		d.GraceMemory = p.planGraceMemory(now, s.Sample.UnreclaimableUsage)
	}
	p.planDetails(&d)
	switch {
	case d.StartsThresholdHook:
		d.LargestPID = p.recordThresholdHookStart(s)
	case d.StartsGrace:
		d.TermPIDs = p.selectInitialTargets(now, s)
	case inspection.IO:
		d.Notice = p.recordLeftovers(now, s)
	case inspection.Activity && p.Phase == state.PhaseTerminating:
		d.TermPIDs = p.selectDeferredTargets(now, s)
		d.Checkpoint = d.Checkpoint || len(d.TermPIDs) > 0
	}
	if d.NewLimits != nil && inspection.Freeze && !p.CanApply(*d.NewLimits, s.Sample) {
		d.NewLimits = nil
	}
	return d
}

func (p *Policy) recordObservation(now time.Duration, o Observation) {
	if len(p.neighbor.suspended) > 0 || p.throttler != nil && p.throttler.HasSuspendedThreads() {
		p.ThrottledDuration += now - p.SampledAt
	}
	o.Sample.OOMKills = max(o.Sample.OOMKills, p.Sample.OOMKills) // the backend of a recovered task may count from 0
	p.recordHeadroom(now, o)
	p.previous, p.previousAt = p.Sample, p.SampledAt
	p.Sample, p.SampledAt = o.Sample, now
	p.PeakUsage = max(p.PeakUsage, o.Sample.TaskUsage)
	p.PeakCharged = max(p.PeakCharged, o.Sample.ChargedUsage)
	p.PeakReclaimable = max(p.PeakReclaimable, o.Sample.ChargedUsage-o.Sample.UnreclaimableUsage)
	p.History.Add(now, o.Sample.TaskUsage)
	p.evidence.recordOOMEvents(now, p.previous, o.Sample)
	if o.MainExit != nil {
		p.MainExit, p.MainExitedAt = o.MainExit, now
	}
}

func (p *Policy) needsThrottle() bool {
	isInGrace := p.Phase == state.PhaseTerminating || p.isVictimInGrace() || p.IsThresholdHookActive()
	return isInGrace && p.Limits.ThresholdEnabled() && p.Sample.UnreclaimableUsage >= p.Limits.Threshold && !p.Sample.OtherConsumerLarger
}

func (p *Policy) planThrottle(now time.Duration, o Observation, d *Decision) {
	switch {
	case !p.needsThrottle() && p.throttler != nil:
		d.ThreadChanges = append(d.ThreadChanges, p.throttler.ResumeAll()...)
	case !p.needsThrottle():
	case p.throttler == nil, p.throttler.ExceedsBudget(now, o.Sample.UnreclaimableUsage):
		d.Inspection.Freeze, d.Inspection.Threads = true, true
	default:
		d.ThreadChanges = p.throttler.EndMutatorSlice(now)
		d.Inspection.Threads = len(d.ThreadChanges) == 0 && p.throttler.IsSchedulingDue(now, o.WatchedThreadRunning)
	}
}

func (p *Policy) throttle(now time.Duration, frozen bool, s Snapshot) (changes []ThreadChange) {
	switch {
	case p.isNeighborOfLargest():
		return p.throttleAsNeighbor(now, s.Threads)
	case p.throttler == nil && p.IsThresholdHookActive():
		p.throttler, changes = newHookThrottler(now, p.State, s.Sample, s.Threads)
		return changes
	case p.throttler == nil:
		p.throttler, changes = NewThrottler(now, p.State, s.Sample, s.Threads)
		return changes
	case frozen:
		return p.throttler.SuspendAllocatingThreads(now, s.Sample, s.Threads)
	case p.throttler.hook != nil:
		return p.throttler.scheduleForHook(now, p.Sample.UnreclaimableUsage, s)
	}
	return p.throttler.ScheduleSuspendedThreads(now, s.Cost, p.Sample.UnreclaimableUsage, s.Threads)
}

// RecordThaw notes that the task was thawed, which is when thread changes take effect.
func (p *Policy) RecordThaw(now time.Duration) {
	if p.throttler != nil {
		p.throttler.RecordThaw(now)
	}
}

// MayHaveSuspendedThreads reports whether the backend must resume all threads after the task.
func (p *Policy) MayHaveSuspendedThreads() bool {
	return p.throttler != nil || p.KillTimedOut || p.VictimCount > 0
}
