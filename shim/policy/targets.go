package policy

import (
	"slices"
	"time"

	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	// pipeDrainTime lets a reader empty its pipe after the writer has exited.
	pipeDrainTime = 250 * time.Millisecond
	// parentWaitTime is how long a signalled parent may wait for its children before they are signalled.
	parentWaitTime = 250 * time.Millisecond
	// maxWaitingCPUTime is what a waiting parent may use: each freeze of the task wakes it.
	maxWaitingCPUTime = 20 * time.Millisecond
	// maxHandlerDeferral bounds the deferral for a process that needs time for its own handler.
	maxHandlerDeferral = 2 * time.Second
	// targetCheckInterval is the minimum time between readings of the deferred processes.
	targetCheckInterval = 25 * time.Millisecond
)

// signalTargets orders the termination signal. A parent precedes its children, which it
// may need for its cleanup, and a pipe's writer precedes the reader of its last output.
type signalTargets struct {
	// byPID holds the processes that existed when the grace period started.
	byPID    map[int]*target
	deferred []*target
	checkAt  time.Duration
}

type target struct {
	// initial is its reading at the start of the grace period, and current the latest.
	initial, current process.Activity
	disposition      process.Disposition
	signalled        bool

	// isWaiting is set while it has been waiting for children since waitingSince.
	isWaiting                 bool
	waitingSince, cpuTimeThen time.Duration

	// hasWriter is set while it reads a pipe that the task can write to. After that it
	// has until drainedAt to empty the pipe.
	hasWriter bool
	drainedAt time.Duration
}

// getTargetInspection returns the readings from which the signal's order is derived.
func (p *Policy) getTargetInspection() Inspection {
	ordered := !p.Task.MainOnly || p.MainExit != nil || p.SupervisorExited
	return Inspection{Freeze: true, Memory: true, Activity: ordered, Dispositions: ordered, PipeReaders: ordered}
}

// selectInitialTargets returns the processes to signal first. The task is frozen, so no
// process is missed, and none that a handler starts is included. s.Memory is sorted.
func (p *Policy) selectInitialTargets(now time.Duration, s Snapshot) []int {
	if p.Cause == state.CauseLeftovers || p.LeftoverLoss != state.LossNone {
		p.LeftoverCount, p.LeftoverNames = len(s.PIDs), listProcessNames(s.Memory)
	}
	if p.Task.MainOnly && p.MainExit == nil && slices.Contains(s.PIDs, p.Main.PID) {
		return []int{p.Main.PID}
	}
	p.targets.load(s, func(pid int) bool { return pid != p.Victim.PID }) // a victim already has the signal
	return p.releaseTargets(now, s.Cost)
}

// planDeferredTargets requests the readings for selectDeferredTargets.
func (p *Policy) planDeferredTargets(now time.Duration, inspection *Inspection) {
	switch t := &p.targets; {
	case p.Unsignalled.IsEmpty() || now < t.checkAt:
	case t.byPID == nil: // the task was recovered during its grace period
		inspection.Memory, inspection.Activity, inspection.Dispositions, inspection.PipeReaders = true, true, true, true
	default:
		inspection.Activity = true
		inspection.PipeReaders = slices.ContainsFunc(t.deferred, func(t *target) bool { return t.hasWriter })
	}
}

// selectDeferredTargets returns the processes whose signal has become due.
func (p *Policy) selectDeferredTargets(now time.Duration, s Snapshot) []int {
	if p.targets.byPID == nil {
		p.targets.load(s, p.Unsignalled.Contains)
	}
	p.targets.update(now, s)
	return p.releaseTargets(now, s.Cost)
}

// load tolerates the missing readings of a failed inspection.
func (t *signalTargets) load(s Snapshot, needsSignal func(pid int) bool) {
	t.byPID, t.deferred = make(map[int]*target, len(s.PIDs)), nil
	for index, pid := range s.PIDs {
		next := &target{signalled: !needsSignal(pid)}
		if index < len(s.Activity) {
			next.initial = s.Activity[index]
		}
		if index < len(s.Dispositions) {
			next.disposition = s.Dispositions[index]
		}
		next.initial.PID = pid
		next.current = next.initial
		next.hasWriter = slices.Contains(s.PipeReaders, pid) && len(s.Memory) > 0 && pid != s.Memory[0].PID
		t.byPID[pid] = next
		if !next.signalled {
			t.deferred = append(t.deferred, next)
		}
	}
}

func (t *signalTargets) update(now time.Duration, s Snapshot) {
	readings, hasNewChild := make(map[process.ID]process.Activity, len(s.Activity)), map[int]bool{}
	for _, activity := range s.Activity {
		readings[activity.ID] = activity
		if t.byPID[activity.PID] == nil {
			hasNewChild[activity.ParentPID] = true
		}
	}
	for pid, known := range t.byPID {
		known.current = readings[known.initial.ID]
		known.recordWaiting(now, hasNewChild[pid])
		if known.hasWriter && !slices.Contains(s.PipeReaders, pid) {
			known.hasWriter, known.drainedAt = false, now+pipeDrainTime
		}
	}
	t.deferred = slices.DeleteFunc(t.deferred, (*target).hasExited)
}

func (t *target) hasExited() bool { return t.current.PID == 0 }

// recordWaiting does not count a wait for a child that the handler started, which is
// part of the cleanup. A reading as running or frozen does not interrupt a wait,
// because the throttle causes both.
func (t *target) recordWaiting(now time.Duration, hasNewChild bool) {
	if !t.signalled || hasNewChild || t.current.State == process.StateSleeping || t.current.CPUTime > t.cpuTimeThen+maxWaitingCPUTime {
		t.isWaiting = false
	}
	if !t.isWaiting && t.signalled && !hasNewChild && t.current.State == process.StateWaitingForChild {
		t.isWaiting, t.waitingSince, t.cpuTimeThen = true, now, t.current.CPUTime
	}
}

// mayNeedChildren reports whether the children of t are still to be deferred.
func (t *target) mayNeedChildren(now time.Duration) bool {
	switch {
	case t.hasExited(), t.disposition == process.DispositionIgnored:
		return false
	case !t.signalled:
		return true
	case t.disposition == process.DispositionDefault: // it runs no further instruction
		return false
	}
	return !t.isWaiting || t.current.State != process.StateWaitingForChild || now < t.waitingSince+parentWaitTime
}

// releaseTargets returns the deferred processes that are due, and marks them as signalled.
func (p *Policy) releaseTargets(now, cost time.Duration) (pids []int) {
	t := &p.targets
	for released := -1; released < len(pids); { // signalling a parent can make its children due
		released = len(pids)
		for _, candidate := range t.deferred {
			if !candidate.signalled && p.isSignalDue(now, candidate) {
				candidate.signalled = true
				pids = append(pids, candidate.initial.PID)
			}
		}
	}
	t.deferred = slices.DeleteFunc(t.deferred, func(t *target) bool { return t.signalled })
	t.checkAt = now + max(targetCheckInterval, min(10*cost, p.Task.Grace/8))
	var unsignalled []int
	for _, remaining := range t.deferred {
		unsignalled = append(unsignalled, remaining.initial.PID)
	}
	p.Unsignalled = state.NewPIDSet(unsignalled)
	return pids
}

func (p *Policy) isSignalDue(now time.Duration, t *target) bool {
	elapsed := now - p.TermSentAt
	hasHandler := t.disposition == process.DispositionHandled || t.disposition == process.DispositionBlocked
	switch {
	case elapsed >= p.Task.Grace/2:
		return true
	case t.hasWriter || now < t.drainedAt:
		return false
	case hasHandler && elapsed >= min(p.Task.Grace/4, maxHandlerDeferral):
		return true
	}
	parent := p.targets.byPID[t.initial.ParentPID]
	return parent == nil || !parent.mayNeedChildren(now)
}
