package policy

import (
	"slices"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	// minLeftoverWait is how long any process may outlive the main one.
	minLeftoverWait = time.Second
	// A process is working if it has used minWorkCPUTime or transferred minWorkBytes within workWindow.
	workWindow     = time.Second
	minWorkCPUTime = workWindow / 20
	minWorkBytes   = 64 * limits.KiB
	// minStarvedTime is how long a process must have waited for a CPU for that to count as work.
	// It is above what the wakeups of an idle one add up to on a loaded machine.
	minStarvedTime = workWindow / 4
	// leftoverCheckInterval is the minimum time between readings of the leftover processes.
	leftoverCheckInterval = workWindow / 4
)

// leftoverTracker decides how long to wait for the processes that outlive the main one.
type leftoverTracker struct {
	byID            map[process.ID]*leftover
	readAt, checkAt time.Duration
	// waitIsOver is set once the processes are to be terminated, and loss is what that loses.
	waitIsOver             bool
	loss                   state.LeftoverLoss
	announced, interrupted bool
}

type leftover struct {
	// readings cover the last workWindow, the oldest first.
	readings   []workReading
	progressAt time.Duration
}

type workReading struct {
	at, cpuTime, runQueueTime time.Duration
	transferred               limits.Size
	running                   bool
}

// findLeftoverCause returns CauseNone while the leftover processes are waited for.
// If terminating them loses work, a task that would have succeeded has timed out.
func (p *Policy) findLeftoverCause(now time.Duration) state.Cause {
	switch {
	case p.Task.LeftoverTimeout == 0 && now >= p.MainExitedAt+minLeftoverWait:
	case p.leftovers.waitIsOver:
		p.LeftoverLoss = p.leftovers.loss
	case now >= p.getLeftoverDeadline()+minLeftoverWait: // the readings keep failing
		p.LeftoverLoss = state.LossTimeout
	default:
		return state.CauseNone
	}
	if p.LeftoverLoss != state.LossNone && p.MainExit.ShellCode() == 0 {
		return state.CauseTimeout
	}
	return state.CauseLeftovers
}

func (p *Policy) getLeftoverDeadline() time.Duration {
	deadline := p.MainExitedAt + p.Task.LeftoverTimeout
	if p.Task.Timeout > 0 {
		deadline = min(deadline, p.Task.Timeout)
	}
	return max(deadline, p.MainExitedAt+minLeftoverWait)
}

// planLeftovers requests the readings for recordLeftovers.
func (p *Policy) planLeftovers(now time.Duration, o Observation, inspection *Inspection) {
	l := &p.leftovers
	l.interrupted = o.Interrupted
	if p.MainExit == nil || p.Task.LeftoverTimeout == 0 || p.Cause != state.CauseNone || now < l.checkAt {
		return
	}
	inspection.Activity, inspection.IO = true, true
	inspection.Memory = inspection.Memory || !l.announced && now >= p.MainExitedAt+minLeftoverWait // for the names
}

// recordLeftovers ends the wait if it is over, and returns a notice the first time that it is extended.
func (p *Policy) recordLeftovers(now time.Duration, s Snapshot) (notice Notice) {
	l := &p.leftovers
	awaited, hasUnreadInput := p.findAwaitedLeftovers(now, s)
	l.readAt, l.checkAt = now, min(now+max(leftoverCheckInterval, 10*s.Cost), p.getLeftoverDeadline())
	switch earliestEnd := p.MainExitedAt + minLeftoverWait; {
	case now < earliestEnd:
		l.checkAt = min(l.checkAt, earliestEnd)
	case len(awaited) == 0 && hasUnreadInput:
		l.waitIsOver, l.loss = true, state.LossUnreadInput
	case len(awaited) == 0:
		l.waitIsOver = true
	case l.interrupted:
		l.waitIsOver, l.loss = true, state.LossInterrupt
	case now >= p.getLeftoverDeadline():
		l.waitIsOver, l.loss = true, state.LossTimeout
	case !l.announced && len(s.Memory) > 0:
		l.announced, notice.Kind = true, NoticeLeftovers
		for _, m := range s.Memory {
			if slices.Contains(awaited, m.PID) && len(notice.Processes) < MaxListedProcesses {
				notice.Processes = append(notice.Processes, describeProcess(m))
			}
		}
	}
	return notice
}

// findAwaitedLeftovers records a reading, and returns the processes that extend the wait.
func (p *Policy) findAwaitedLeftovers(now time.Duration, s Snapshot) (awaited []int, hasUnreadInput bool) {
	l := &p.leftovers
	live := make(map[process.ID]*leftover, len(s.Activity))
	for index, activity := range s.Activity {
		if activity.PID == 0 || !activity.InShimSession && activity.Session != p.Main.PID { // a daemon never counts
			continue
		}
		tracked, io := l.byID[activity.ID], s.IO[index]
		if tracked == nil {
			tracked = &leftover{progressAt: now}
			if l.byID != nil { // it has started since the last reading
				tracked.readings = []workReading{{at: l.readAt}}
			}
		}
		live[activity.ID] = tracked
		tracked.record(workReading{now, activity.CPUTime, io.RunQueueTime, io.Transferred, activity.State == process.StateRunning})
		isWorking := tracked.isWorking() && (io.ReadsPipe || p.MainExit.ShellCode() == 0)
		hasInputToProcess := (io.Unread > 0 || io.AtEndOfInput) && now < tracked.progressAt+p.Task.Grace
		if isWorking || hasInputToProcess {
			awaited = append(awaited, activity.PID)
		}
		hasUnreadInput = hasUnreadInput || io.Unread > 0
	}
	l.byID = live
	return awaited, hasUnreadInput
}

func (l *leftover) record(reading workReading) {
	transferred := len(l.readings) > 0 && reading.transferred > l.readings[len(l.readings)-1].transferred
	l.readings = append(l.readings, reading)
	for len(l.readings) > 2 && l.readings[1].at <= reading.at-workWindow {
		l.readings = l.readings[1:]
	}
	if transferred || l.isWorking() {
		l.progressAt = reading.at
	}
}

// isWorking also holds for a process that wants a CPU and gets little time. The kernel
// accounts for a wait only at its end, so a process that is always runnable counts too.
func (l *leftover) isWorking() bool {
	first, last := l.readings[0], l.readings[len(l.readings)-1]
	windows := max(1, float64(last.at-first.at)/float64(workWindow))
	isAlwaysRunnable := last.at-first.at >= workWindow/2 && !slices.ContainsFunc(l.readings, func(r workReading) bool { return !r.running })
	isStarved := isAlwaysRunnable || float64(last.runQueueTime-first.runQueueTime) >= windows*float64(minStarvedTime)
	return isStarved || float64(last.cpuTime-first.cpuTime) >= windows*float64(minWorkCPUTime) || last.transferred-first.transferred >= minWorkBytes.Multiply(windows)
}
