package shim

import (
	"os"
	"runtime/debug"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/shim/backend"
	"github.com/oomshim/oomshim/shim/hook"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/shim/statusfile"
	"github.com/oomshim/oomshim/signals/procfs"
)

const (
	// checkpointInterval is the maximum age of a running status.
	checkpointInterval = 500 * time.Millisecond
	// flushTimeout is how long a busy disk may delay the task's termination.
	flushTimeout = 100 * time.Millisecond
	// maxRoots keeps a checkpoint within its page. The roots' descendants are found again.
	maxRoots = 24
	// gcPercent puts the first collection at a heap of 2 MiB, which a task with its own
	// cgroup does not reach. The default of 4 MiB would triple the footprint and, under an
	// inherited limit, come out of the task's reserve.
	gcPercent = 50
)

// store is the supervisor.Store of a real task: its state file and its watchdog.
type store struct {
	state   *state.State
	backend *backend.Instance
	target  *statusfile.Target // nil without --status
	logger  Logger

	file        *statusfile.StateFile // nil until something could read it
	writer      *statusfile.CheckpointWriter
	savedAt     time.Duration
	savedSample limits.Sample
	longRunning bool

	// isInspector is set in a process that has neither launched the task nor inherited the launcher's environment.
	isInspector bool
	cgroupLock  *kernfs.File // for the watchdog to inherit; nil without a cgroup
	hookRunner  *hook.Runner // nil until the watchdog or the hook needs it
	watchdogState
	provisionalState
}

func (s *store) writeMetadata() error {
	m := s.state.Metadata
	truncated := status.Status{ID: m.Task.ID, Command: m.Task.Command}.Truncate(status.MaxBytes / 2)
	m.Machine, m.Task.ID, m.Task.Command, m.Truncated = identifyMachine(), truncated.ID, truncated.Command, truncated.Truncated
	m.Task.Cwd = toAbsolutePath(m.Task.Cwd) // the process that recovers the task has another working directory
	m.Target = s.target.Describe()
	m.ShimIsInit = os.Getpid() == 1
	m.CallerOOMScoreAdj, _ = sched.GetCallerOOMScoreAdj() // the launch reports an error
	return s.file.WriteMetadata(m)
}

func (s *store) Save() {
	s.updateProvisionalStatus()
	if s.file == nil {
		return
	}
	if s.writer == nil {
		s.writer = statusfile.NewCheckpointWriter(s.file)
	}
	if main := &s.state.Main; main.StartTime == 0 && !s.state.SupervisorExited && s.state.MainExit == nil {
		*main, _ = procfs.Identify(main.PID) // after an error, the next Save tries again
	}
	if tree := s.backend.Tree; tree != nil {
		s.state.Roots = append(s.state.Roots[:0], tree.Known[:min(len(tree.Known), maxRoots)]...)
	}
	s.writer.Queue(&s.state.Checkpoint)
	s.savedAt, s.savedSample = s.state.SampledAt, s.state.Sample
}

func (s *store) Flush() { s.flushWithin(flushTimeout) }

func (s *store) flushWithin(timeout time.Duration) {
	s.Save()
	if s.writer != nil {
		s.writer.WaitForFlush(timeout)
	}
}

// Refresh keeps the running status, and the roots of a task without a cgroup, up to date.
func (s *store) Refresh(now time.Duration) {
	if !s.longRunning { // a task that exits before its first observation does not pay for this
		s.longRunning = true
		debug.SetGCPercent(gcPercent)
		s.Save()
	}
	hasReader := s.target.HasStateFile() || s.backend.Tree != nil
	if !hasReader || now < s.savedAt+min(checkpointInterval, now/2) || s.state.Sample == s.savedSample {
		return
	}
	if totals, err := s.backend.ReadTotals(); err == nil { // collectFinalUsage reports an error that lasts
		s.state.Totals = totals
	}
	s.Save()
}
