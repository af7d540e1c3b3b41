package supervisor

import (
	"cmp"

	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

// maxProgressPIDs bounds the processes whose progress is read, because a leak is not observed meanwhile.
const maxProgressPIDs = 64

// ThresholdHook runs the --on-threshold command.
type ThresholdHook interface {
	Start(largestPID int) error
	Observe() (policy.HookObservation, error)
	Kill() error
}

// DetailCollector adds the command lines and the files of an OOM termination to the task's state.
type DetailCollector interface {
	// Prefetch is called in every iteration, and must not block.
	Prefetch()
	// Collect is called once, while the task is frozen and its leak is suspended.
	Collect(pids []int) error
}

// observeDiagnostics adds the readings that only the end of a task needs.
func (s *Supervisor) observeDiagnostics(o *policy.Observation) {
	if s.policy.IsThresholdHookActive() {
		observation, err := s.ThresholdHook.Observe()
		s.reportError(err)
		o.ThresholdHook = observation
	}
	if !s.policy.NeedsProgress(s.Clock.Now()) {
		return
	}
	pids, listErr := s.listPIDs()
	if len(pids) > maxProgressPIDs {
		pids = s.listLikelyHandlers()
	}
	progress, readErr := s.Backend.ReadProgress(pids)
	if !s.reportError(cmp.Or(listErr, readErr)) {
		o.Progress = new(progress)
	}
}

func (s *Supervisor) readDemands() (demands map[int]process.Demand, first error) {
	demands = map[int]process.Demand{}
	for _, thread := range s.policy.ListSuspendedThreads() {
		demand, err := s.Backend.ReadDemand(thread.PID, thread.TID)
		demands[thread.TID], first = demand, cmp.Or(first, err)
	}
	return demands, first
}

func (s *Supervisor) collectDetails(pids []int) {
	s.policy.RecordAllocatingThreads()
	if s.Details != nil {
		s.reportError(s.Details.Collect(pids))
	}
}

func (s *Supervisor) startThresholdHook(largestPID int) {
	s.logDebug("running the --on-threshold command at %s", s.State.Sample.UnreclaimableUsage)
	s.reportError(s.ThresholdHook.Start(largestPID))
	s.Store.Save()
}

func (s *Supervisor) warn() {
	task := s.State
	if !task.Task.Quiet {
		s.Logger.Warn(report.FormatWarning(task))
	}
	if task.Task.WarnSignal != 0 && task.MainExit == nil && task.Cause == state.CauseNone {
		s.reportError(s.Backend.Signal(task.Task.WarnSignal, task.Main.PID))
	}
}
