package policy

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// hookMemoryProblem is the entry in a status's problems for a command that was killed for its usage.
const hookMemoryProblem = "The --on-threshold command used half of the reserve of the limit that it shares with the task, and was killed; lower --term-at to give it more."

// HookObservation is a reading of the --on-threshold command.
type HookObservation struct {
	// Ended is set once it has exited, or has failed to start. Exit is nil in the second case.
	Ended bool
	Exit  *process.Exit
	// Usage is its unreclaimable memory. It is read only under an inherited limit.
	Usage limits.Size
}

// thresholdHookPhase is the progress of the --on-threshold command at one crossing of the threshold.
type thresholdHookPhase int

const (
	hookArmed thresholdHookPhase = iota
	// hookStarting lasts until an inspection of the frozen task has succeeded.
	hookStarting
	hookRunning
	hookEnded
)

type thresholdHook struct {
	phase     thresholdHookPhase
	startedAt time.Duration
	// victimCount is State.VictimCount at its start.
	victimCount int64
}

// IsThresholdHookActive reports whether the termination signal waits for the --on-threshold command.
func (p *Policy) IsThresholdHookActive() bool {
	return p.hook.phase == hookStarting || p.hook.phase == hookRunning
}

// advanceThresholdHook starts and ends the --on-threshold command.
func (p *Policy) advanceThresholdHook(now time.Duration, o Observation, d *Decision) {
	if p.Task.ThresholdHook == "" || p.SupervisorExited || p.Phase != state.PhaseRunning {
		return
	}
	h := &p.hook
	isNewCrossing := p.VictimCount != h.victimCount || p.Sample.UnreclaimableUsage < p.Limits.Threshold
	if h.phase == hookEnded && p.Cause == state.CauseNone && isNewCrossing {
		h.phase = hookArmed
	}
	if h.phase == hookArmed && p.isThresholdActionDue() {
		*h = thresholdHook{phase: hookStarting, startedAt: now, victimCount: p.VictimCount}
	}
	timedOut := now >= h.startedAt+p.Task.ThresholdHookTimeout
	isInterrupted := o.StopRequested || p.Task.Timeout > 0 && now >= p.Task.Timeout || p.isAboveLimit()
	switch {
	case h.phase == hookStarting && (timedOut || isInterrupted || o.Empty):
		h.phase = hookEnded
	case h.phase != hookRunning:
	case o.ThresholdHook.Ended:
		h.phase = hookEnded
		if exit := o.ThresholdHook.Exit; exit != nil {
			p.ThresholdHook = &status.Hook{ExitCode: new(exit.ShellCode())}
		}
	case timedOut || isInterrupted:
		h.phase, d.KillThresholdHook = hookEnded, true
		p.ThresholdHook = &status.Hook{TimedOut: timedOut}
	case o.ThresholdHook.Usage > (p.Limits.EffectiveLimit()-p.Limits.Threshold)/2:
		h.phase, d.KillThresholdHook = hookEnded, true
		p.AddProblem(hookMemoryProblem)
	}
}

// isThresholdActionDue reports whether the task, or its next victim, is due for the termination signal.
func (p *Policy) isThresholdActionDue() bool {
	if p.terminatesOnlyVictims() {
		return p.Victim.PID == 0 && p.workerKills.unidentified == 0 && p.isAboveThreshold()
	}
	return p.Cause == state.CauseThreshold
}

// planThresholdHook throttles the task while the command is active.
func (p *Policy) planThresholdHook(now time.Duration, o Observation, d *Decision) {
	if p.hook.phase == hookStarting {
		p.stopThrottle(d) // it may be that of an earlier victim
		d.StartsThresholdHook = true
		d.Inspection.Freeze, d.Inspection.Memory, d.Inspection.Threads = true, true, true
		return
	}
	if p.throttler != nil {
		p.throttler.hook.usage = o.ThresholdHook.Usage
	}
	p.planThrottle(now, o, d)
	d.Inspection.Demands = d.Inspection.Threads && !d.Inspection.Freeze
}

// recordThresholdHookStart returns the pid of the largest process. s.Memory is sorted.
func (p *Policy) recordThresholdHookStart(s Snapshot) (largestPID int) {
	p.hook.phase, p.ThresholdHook = hookRunning, &status.Hook{}
	if len(s.Memory) == 0 {
		return p.Main.PID
	}
	return s.Memory[0].PID
}
