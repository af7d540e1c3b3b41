package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// terminatesOnlyVictims reports whether the threshold applies to the largest process, and not to the task.
func (p *Policy) terminatesOnlyVictims() bool {
	return p.Task.LargestProcessOnly && p.MainExit == nil && p.Cause == state.CauseNone && !p.victimOutlivedKill
}

// isVictimInGrace reports whether one process is being terminated while the task goes on.
func (p *Policy) isVictimInGrace() bool {
	return p.Phase == state.PhaseRunning && p.Victim.PID != 0 && !p.VictimKilled
}

// recordVictimExit ends the grace period of a victim that has exited.
func (p *Policy) recordVictimExit(o Observation) {
	if p.Victim.PID == 0 || !o.VictimExited && !o.Empty {
		return
	}
	for index := range p.Victims {
		if victim := &p.Victims[index]; victim.PID == p.Victim.PID {
			victim.Graceful = !p.VictimKilled && !p.KillSent && p.workerKills.unidentified == 0
		}
	}
	p.forgetVictim(p.Victim.PID)
	p.Victim, p.VictimKilled = process.ID{}, false
	p.victimOutlivedKill, p.rankedUsage = false, 0
}

// planVictim selects, throttles and kills one victim at a time. The next is selected
// only from a sample that was read after the last one's memory was freed.
func (p *Policy) planVictim(now time.Duration, o Observation, d *Decision) {
	switch deadline := p.TermSentAt + p.Task.Grace; {
	case p.isVictimInGrace() && now < deadline && !p.isAboveLimit():
		p.planThrottle(now, o, d)
	case p.isVictimInGrace():
		p.VictimKilled, d.KillPID, d.Checkpoint = true, p.Victim.PID, true
	case p.Victim.PID != 0:
		p.victimOutlivedKill = now >= deadline+killTimeout
	case p.workerKills.unidentified > 0: // the OOM killer's victim may still have its memory
	case p.terminatesOnlyVictims() && (p.isAboveThreshold() || p.isAboveLimit()):
		d.selectsVictim = true
		d.Inspection = p.getTargetInspection() // the main process may be the largest
		d.Inspection.Activity, d.Inspection.Threads = true, true
	}
	if !p.isVictimInGrace() {
		p.stopThrottle(d)
	}
	d.Inspection.Memory = d.Inspection.Memory || p.workerKills.unidentified > 0 && p.isWorkerKillSettled(now)
}

// stopThrottle resumes every thread, and discards the throttle's budget.
func (p *Policy) stopThrottle(d *Decision) {
	if p.throttler != nil {
		d.ThreadChanges = append(d.ThreadChanges, p.throttler.ResumeAll()...)
		p.throttler = nil
	}
}

// selectVictim starts the grace period of the largest process, or of the task if that is the main one.
func (p *Policy) selectVictim(now time.Duration, s Snapshot, d *Decision) {
	if len(s.Memory) == 0 || s.Sample.UnreclaimableUsage < min(p.Limits.Threshold, p.Limits.EffectiveLimit()) {
		return
	}
	d.Checkpoint = true
	largest := slices.MaxFunc(s.Memory, compareUnreclaimable)
	if largest.PID == p.Main.PID {
		p.setCause(now, state.CauseThreshold)
		d.Kill, d.StartsGrace = p.advancePhase(now), true
		return
	}
	p.Victim, p.TermSentAt = s.Activity[slices.Index(s.PIDs, largest.PID)].ID, now
	if p.Victim.PID != 0 { // otherwise it has just exited
		p.VictimCount++
		p.listVictim(now, largest)
		d.TermPIDs, d.Notice = []int{largest.PID}, Notice{NoticeVictim, []status.Process{describeProcess(largest)}}
	}
}

func compareUnreclaimable(a, b process.Memory) int {
	return cmp.Compare(a.UnreclaimableBytes(), b.UnreclaimableBytes())
}

func (p *Policy) listVictim(at time.Duration, m process.Memory) {
	p.Victims = append(p.Victims, status.Victim{PID: m.PID, Name: m.Name(), RSSBytes: int64(m.RSS()), AtSeconds: status.Seconds(at)})
	p.Victims = p.Victims[max(0, len(p.Victims)-MaxListedProcesses):]
}

// selectThrottledThreads returns the victim's threads while the task goes on, and otherwise all.
func (p *Policy) selectThrottledThreads(threads []process.Thread) []process.Thread {
	if !p.isVictimInGrace() {
		return threads
	}
	return slices.DeleteFunc(threads, func(t process.Thread) bool { return t.PID != p.Victim.PID })
}
