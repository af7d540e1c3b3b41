package shim

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/backend"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
)

// newStateTask returns the settings that are needed after the launch.
func newStateTask(t config.Task) state.Task {
	task := state.Task{
		ID: t.ID, Command: t.Command, Env: t.Env, Cwd: t.Cwd, User: (*state.User)(t.User),
		Grace: t.Grace, Timeout: t.Timeout, TermSignal: t.TermSignal, MainOnly: t.MainOnly, StallFraction: t.StallFraction, StallDuration: t.StallDuration,
		GraceMemory: t.GraceMemory, LargestProcessOnly: t.OOMPolicy == config.OOMPolicyProcess, LeftoverTimeout: t.LeftoverTimeout,
		WarnAt: t.WarnAt, WarnSignal: t.WarnSignal, ThresholdHook: t.ThresholdHook, ThresholdHookTimeout: t.ThresholdHookTimeout, HasExplicitID: t.HasExplicitID,
		EventsPath: getRecoverableEventsPath(t.Events), Hook: t.Hook, HookTimeout: t.HookTimeout, Quiet: t.Quiet, Verbose: t.Verbose,
	}
	if t.Data != "" { // the payload writes it, relative to its own working directory
		task.DataPath = toAbsolutePath(resolveInDir(t.Cwd, t.Data))
	}
	return task
}

// launch puts the limits in force and starts the payload under them. After an error,
// nothing has run and nothing is left.
func launch(t config.Task, exits *childExits) (start time.Time, err error) {
	s := exits.store
	program, err := findProgram(t)
	if err != nil {
		return start, err
	}
	var statusPath string
	if s.target.HasStateFile() {
		statusPath, s.file = s.target.Path, s.target.StateFile
	}
	s.backend, err = backend.DetectEnvironment(t.Parent).CreateBackend(t, statusPath)
	if err != nil {
		return start, err
	}
	program.env = setLimitVariables(program.env, s.backend.Limits)
	start = time.Now()
	s.state = &state.State{
		Metadata:   state.Metadata{Task: newStateTask(t), Backend: s.backend.State, StartedAt: start.UTC()},
		Checkpoint: state.Checkpoint{Limits: s.backend.Limits},
	}
	s.mayStartWatchdog = os.Getpid() != 1 // the kernel kills a PID namespace with its first process
	if t.Verbose {
		s.logger.Debug(formatEnforcement(s.state))
	}
	if err := startPayload(program, exits); err != nil {
		s.stopWatchdog()
		return start, errors.Join(err, s.backend.Remove())
	}
	if s.backend.Tree != nil { // its roots are the only way to find the task again
		s.Flush()
	}
	return start, nil
}

func startPayload(p program, exits *childExits) error {
	s := exits.store
	if s.file != nil {
		if err := s.writeMetadata(); err != nil {
			return backend.NewInvalidError(fmt.Errorf("--status %q: %w; free some space, or choose another disk", s.target.Path, err))
		}
	}
	s.startProvisionalStatus()
	if err := signals.SetChildSubreaper(); err != nil {
		return fmt.Errorf("become the task's subreaper: %w", err)
	}
	if s.backend.Tree != nil || s.state.Task.Hook != "" { // only the shim knows this task's processes, or can run its hook
		s.StartWatchdog()
	}
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &exits.initialUsage)
	var earlySignals []signals.Info // the terminal cannot have sent these to a payload that does not exist yet
	for info, ok := exits.receiver.Next(); ok; info, ok = exits.receiver.Next() {
		earlySignals = append(earlySignals, info)
	}
	restoreOOMScoreAdj, err := sched.SetChildOOMScoreAdj(s.state.Limits, s.state.Backend.Enforcement == status.Inherited)
	if err != nil {
		return err
	}
	s.state.Main.PID, err = s.backend.Start(p.fork)
	restoreOOMScoreAdj()
	if err != nil {
		return err
	}
	for _, info := range earlySignals {
		exits.handleSignal(info, false)
	}
	return nil
}

func formatEnforcement(s *state.State) string {
	text := fmt.Sprintf("%s, %s", s.Limits, s.Backend.Enforcement)
	if dir := s.Backend.Cgroup.Memory + s.Backend.InheritedDir; dir != "" {
		text += " at " + dir
	}
	return text
}
