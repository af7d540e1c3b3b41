package shim

import (
	"errors"
	"fmt"
	"time"

	"github.com/oomshim/oomshim/shim/backend"
	"github.com/oomshim/oomshim/shim/hook"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/shim/statusfile"
	"github.com/oomshim/oomshim/shim/supervisor"
	"github.com/oomshim/oomshim/shim/watchdog"
	"github.com/oomshim/oomshim/signals/process"
)

// WatchdogCommand is the hidden command that calls RunWatchdog.
const WatchdogCommand = watchdog.Command

// maxConcurrentRecoveries bounds the tasks that are recovered together, each of which
// uses a thread, a watchdog and about twenty descriptors.
const maxConcurrentRecoveries = 64

// newRecoveredClock continues the clock of the shim that wrote s.
func newRecoveredClock(s *state.State) *supervisor.SystemClock {
	return &supervisor.SystemClock{Start: time.Now().Add(-max(time.Since(s.StartedAt), s.SampledAt))}
}

// recoverTask terminates and finalizes the task of a shim that was killed. The caller has proved that it may.
func recoverTask(s *store) (outcome Outcome, err error) {
	task := s.state
	location, roots := task.Backend, append([]process.ID{task.Main}, task.Roots...)
	if !sharesPIDs(task.Machine, identifyMachine()) { // no process has survived, and the pids are now other processes'
		roots, task.HookProcess, task.ThresholdHookProcess = nil, process.ID{}, process.ID{}
		if !location.Enforcement.HasOwnCgroup() {
			location = state.Backend{}
		}
	}
	if id := task.ThresholdHookProcess; id.PID != 0 { // the throttle that it relies on ends here
		if _, err := hook.WaitForOrphan(id, time.Now()); err != nil {
			s.logger.Warn(fmt.Sprintf("kill the --on-threshold command: %v", err))
		}
	}
	s.backend, err = backend.Open(location, task.Limits, roots)
	if err != nil {
		return outcome, err
	}
	clock := newRecoveredClock(task)
	policy.New(task).RecordSupervisorExit(clock.Now())
	loop := supervisor.Supervisor{State: task, Backend: s.backend, Clock: clock, Exits: supervisor.NoExits{}, Store: s, Logger: s.logger}
	loop.Ancestors = s.backend.MonitorAncestors()
	recorder := resumeEventRecorder(task, s.logger)
	loop.AfterIteration = func() { recorder.recordChanges(task) }
	loop.Run(0)
	if !s.isInspector { // a watchdog may have inherited its shim's exemption from the OOM killer
		sched.SetOOMScoreAdj(task.CallerOOMScoreAdj)
	}
	outcome = finalizeTask(s, clock)
	recorder.recordFinish(outcome.Status)
	return outcome, nil
}

// RunWatchdog waits for the task's supervisor to exit, and recovers the task if that is not finished.
// The descriptors that it inherits are its proof of ownership. newLogger gets the task's settings for stderr.
func RunWatchdog(newLogger func(state.Task) Logger) (outcome Outcome, recovered bool, err error) {
	isInspector, err := watchdog.WaitForSupervisorExit()
	if err != nil {
		return outcome, false, err
	}
	file := &statusfile.StateFile{FD: watchdog.StateFileFD}
	task, err := file.Load()
	if errors.Is(err, state.ErrIncomplete) { // the shim has already made it the status
		return outcome, false, statusfile.CompleteRename(watchdog.TargetFD, file)
	} else if err != nil {
		return outcome, false, err
	}
	if task.Task.Hook != "" {
		hook.ResolveGate(watchdog.HookGateFD, task.Hook != nil)
		if isInspector {
			hook.DiscardOutput(watchdog.HookOutputFD)
		}
	}
	target := statusfile.Inherit(task.Target, watchdog.TargetFD, file)
	logger := newLogger(task.Task)
	outcome, err = recoverTask(&store{state: task, target: target, file: file, logger: logger, isInspector: isInspector})
	return outcome, err == nil, err
}

// ReadOrRecoverStatus returns the status at path, or the running status of the task that
// will write it. If that task's shim was killed, it recovers the task first.
func ReadOrRecoverStatus(path string, logger Logger) (status.Status, error) {
	found, err := statusfile.Inspect(path)
	if err != nil {
		return status.Status{}, fmt.Errorf("read status %q: %w", path, err)
	}
	if found.IsUnlocked() {
		c, err := claimTask(found, lockCgroupWithin(cgroupLockTimeout), logger)
		if err == nil {
			return c.finish()
		}
		found.Close()
		err = fmt.Errorf("status %q: %w", path, err)
		if !errors.Is(err, errNotOwned) {
			return status.Status{}, err
		}
		logger.Warn(err.Error())
	}
	switch {
	case found.Status != nil:
		return *found.Status, nil
	case found.State != nil:
		return report.BuildRunningStatus(*found.State, newRecoveredClock(found.State).Now()), nil
	}
	return status.Status{Version: status.Version, State: status.Running, Message: "Starting."}, nil
}

// clearStalePath makes a status path whose shim was killed available to a new task.
func clearStalePath(path string, logger Logger) error {
	found, err := statusfile.Inspect(path)
	if err != nil || !found.IsUnlocked() { // another process has claimed it meanwhile
		return err
	}
	c, err := claimTask(found, lockCgroupWithin(cgroupLockTimeout), logger)
	if err == nil {
		logger.Warn(fmt.Sprintf("the shim of an earlier task at %q was killed; terminating that task first", path))
		_, err = c.finish()
		return err
	}
	defer found.Close()
	// This is a restarted container. It can never see its earlier namespace, so a refusal would be permanent.
	if errors.Is(err, errHiddenNamespace) && !found.IsCopy {
		logger.Warn(fmt.Sprintf("the shim of an earlier task at %q was killed in another PID namespace; that task gets no status and no hook", path))
		return found.StaleTarget.RemoveStateFile()
	}
	return fmt.Errorf("an earlier task has no status, and %w, or remove %q", err, statusfile.GetStateFilePath(path))
}
