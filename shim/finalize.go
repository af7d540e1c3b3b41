package shim

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/hook"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/shim/supervisor"
	"github.com/oomshim/oomshim/signals/procfs"
)

// hookRecordTimeout is how long a busy disk may delay the hook. It could run twice if it started before its record is written.
const hookRecordTimeout = 10 * time.Second

// finalizeTask runs the hook of a task that has exited, removes its cgroup and publishes the status.
func finalizeTask(s *store, clock *supervisor.SystemClock) Outcome {
	task := s.state
	s.logger.TaskExited()
	if !task.HasFinalUsage {
		collectFinalUsage(s)
	}
	if task.Task.Hook != "" { // it may take long, and the result must survive this process
		s.StartWatchdog()
		s.Flush()
	}
	var data *status.Data
	if path := task.Task.DataPath; path != "" {
		data = &status.Data{Path: path, SizeBytes: readSizeAs(task.Task.User, path)}
	}
	switch {
	case task.Hook != nil:
		waitForOrphanedHook(s, clock)
	case task.Task.Hook != "":
		runHook(s, clock, data)
	}
	// The empty cgroup has remained until now, because recover finds a task by it.
	if err := s.backend.Remove(); err != nil {
		task.Problems = append(task.Problems, fmt.Sprintf("The cgroup was not removed (%v); oomshim recover removes it once that is possible.", err))
	}
	result := buildFinalStatus(task, data)
	if !s.target.HasStateFile() { // the watchdog could not tell that the status is published, and would publish another
		s.stopWatchdog()
	}
	outcome := publish(s.target, result)
	s.stopWatchdog()
	outcome.Interrupted = task.MainExit != nil && task.MainExit.Signal == unix.SIGINT && result.Reason == nil && task.Cause != state.CauseStop
	return outcome
}

// collectFinalUsage reads the values that are lost with the cgroup and the processes.
func collectFinalUsage(s *store) {
	task := s.state
	task.HasFinalUsage = true
	totals, err := s.backend.ReadTotals()
	if err != nil {
		task.Problems = append(task.Problems, fmt.Sprintf("Some counters are unknown: %v.", err))
	}
	task.Totals = totals
	if s.backend.Tree == nil {
		task.LeftBehindBytes = new(int64(min(task.Sample.Shmem, task.Sample.ChargedUsage)))
	}
	if !task.KillTimedOut {
		return
	}
	var names []string
	pids, _ := s.backend.ListPIDs() // the supervisor has reported any error
	for _, pid := range pids[:min(len(pids), policy.MaxListedProcesses)] {
		memory, _ := procfs.ReadMemory(pid)
		names = append(names, fmt.Sprintf("%d %q", pid, memory.Name()))
	}
	task.Problems = append(task.Problems, fmt.Sprintf("%d of its processes outlived SIGKILL (%s); they may be waiting for a device or a file server.", len(pids), strings.Join(names, ", ")))
}

func buildFinalStatus(task *state.State, data *status.Data) status.Status {
	result := report.BuildStatus(task)
	result.Data, result.Hook = data, task.Hook
	return result
}

// waitForOrphanedHook waits for a hook that a supervisor started before it was killed.
func waitForOrphanedHook(s *store, clock *supervisor.SystemClock) {
	task := s.state
	timedOut, err := hook.WaitForOrphan(task.HookProcess, clock.Start.Add(task.HookStartedAt+task.Task.HookTimeout))
	if err != nil {
		s.logger.Warn(fmt.Sprintf("wait for the hook: %v", err))
	}
	task.Hook.TimedOut = task.Hook.TimedOut || timedOut
}

func runHook(s *store, clock *supervisor.SystemClock, data *status.Data) {
	task := s.state
	if s.isInspector {
		task.Problems = append(task.Problems, hook.IsolationProblem)
	}
	result := buildFinalStatus(task, data)
	s.target.WritePreliminary(result)
	s.logger.Debug("running the hook")
	var outcome status.Hook
	err := s.ensureHookRunner()
	if err == nil {
		outcome, err = s.hookRunner.Run(&task.Task, result, func(pid int) {
			task.Hook, task.HookStartedAt = &status.Hook{}, clock.Now()
			task.HookProcess, _ = procfs.Identify(pid) // it is only needed if this process is killed
			s.flushWithin(hookRecordTimeout)
		})
	}
	if err != nil {
		s.logger.Warn(fmt.Sprintf("start the hook: %v", err))
	}
	task.Hook = &outcome
	s.Flush()
}
