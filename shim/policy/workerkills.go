package policy

import (
	"slices"
	"syscall"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

// minKillSettleTime lets the OOM killer's victim start to exit.
const minKillSettleTime = 50 * time.Millisecond

// workerKillTracker follows the OOM kills that --oom-policy process lets a task survive.
// The kernel only counts kills, so a victim is identified as a process that has lost its memory.
type workerKillTracker struct {
	// unidentified counts the kills whose victims have not been looked for.
	unidentified int64
	// latestAt is when the latest kill was seen, and sample is the task's usage before it.
	latestAt time.Duration
	sample   limits.Sample
	// ranking is the latest reading of the processes before those kills.
	ranking []process.Memory
}

// absorbWorkerKills removes from o's sample the kills that the task survives. Every
// kill is taken to be a worker's, until the main process turns out to have been killed.
func (p *Policy) absorbWorkerKills(now time.Duration, o *Observation) {
	if !p.Task.LargestProcessOnly {
		return
	}
	k := &p.workerKills
	o.Sample.OOMKills = max(o.Sample.OOMKills-p.SurvivedKills, p.Sample.OOMKills)
	if p.MainExit != nil || p.Cause != state.CauseNone {
		return
	}
	if count := o.Sample.OOMKills - p.Sample.OOMKills; count > 0 {
		o.Sample.OOMKills -= count
		p.SurvivedKills += count
		p.VictimCount += count
		k.unidentified += count
		k.latestAt, k.sample = now, p.Sample
		if o.Sample.TaskUsage > k.sample.TaskUsage {
			k.sample = o.Sample
		}
	}
	isRecent := k.unidentified > 0 || p.SurvivedKills > 0 && now < k.latestAt+killAttributionWindow
	switch {
	case o.MainExit == nil || !isRecent:
	case o.MainExit.Signal == syscall.SIGKILL:
		o.Sample.OOMKills++
		p.SurvivedKills--
		p.VictimCount--
		k.unidentified, p.Sample = 0, k.sample // the sample from which the trigger is taken
	default: // it may have exited because its worker was killed
		p.identifyKilledWorkers(nil)
	}
}

// isWorkerKillSettled reports whether the victims have had time to free their memory.
func (p *Policy) isWorkerKillSettled(now time.Duration) bool {
	age := now - p.workerKills.latestAt
	return age >= VictimExitTimeout || age >= minKillSettleTime && !p.isAboveThreshold()
}

// recordWorkers processes a reading of every process's memory.
func (p *Policy) recordWorkers(now time.Duration, processes []process.Memory, d *Decision) {
	k := &p.workerKills
	if !p.Task.LargestProcessOnly {
		return
	}
	if k.unidentified > 0 {
		mainIsExiting := !slices.ContainsFunc(processes, func(m process.Memory) bool { return m.PID == p.Main.PID && m.RSS() > 0 })
		if mainIsExiting || !p.isWorkerKillSettled(now) {
			return
		}
		d.Notice, d.Checkpoint = p.identifyKilledWorkers(processes), true
	}
	k.ranking = slices.Clone(processes)
}

// identifyKilledWorkers lists as victims the largest processes that are not among survivors.
func (p *Policy) identifyKilledWorkers(survivors []process.Memory) Notice {
	k, notice := &p.workerKills, Notice{Kind: NoticeWorkerKilled}
	hasMemory := map[int]bool{p.Main.PID: true}
	for _, m := range survivors {
		hasMemory[m.PID] = m.RSS() > 0 || m.PID == p.Main.PID
	}
	lost := slices.DeleteFunc(k.ranking, func(m process.Memory) bool { return hasMemory[m.PID] || m.RSS() == 0 })
	slices.SortFunc(lost, func(a, b process.Memory) int { return compareUnreclaimable(b, a) })
	for _, m := range lost[:min(len(lost), int(k.unidentified))] {
		notice.Processes = append(notice.Processes, describeProcess(m))
		if m.PID == p.Victim.PID { // it is already listed and counted
			p.VictimKilled = true
			p.VictimCount--
		} else {
			p.listVictim(k.latestAt, m)
		}
	}
	k.unidentified, k.ranking, p.rankedUsage = 0, nil, 0
	return notice
}

// forgetVictim accounts for the exit of a process that is already counted as a victim.
// It was the largest, so a kill during its grace period is taken to be its own.
func (p *Policy) forgetVictim(pid int) {
	k := &p.workerKills
	k.ranking = slices.DeleteFunc(k.ranking, func(m process.Memory) bool { return m.PID == pid })
	if k.unidentified > 0 {
		k.unidentified--
		p.VictimCount--
	}
}
