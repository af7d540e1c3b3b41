// Package supervisor is the event loop of one task: observe, step the policy, apply
// its decision. All I/O goes through injected interfaces.
package supervisor

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/backend"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
)

// maxReportedErrors bounds the errors of one task that are logged and stored.
const maxReportedErrors = 3

// Clock measures the task's age, and sleeps.
type Clock interface {
	Now() time.Duration
	// Sleep returns when a descriptor is ready, or at the schedule's timeout.
	Sleep(schedule policy.PollSchedule, immediate, debounced []unix.PollFd)
}

// ExitSource delivers the exits of the shim's children, and the shim's own signals.
type ExitSource interface {
	// Reap returns the exit of the main process, if that is among the children that it reaps.
	Reap() *process.Exit
	// ForwardSignals handles the queued signals, and reports whether SIGTERM has ever been one.
	ForwardSignals() (stopRequested bool)
	// GetSignals summarizes those that ForwardSignals has handled.
	GetSignals() policy.Signals
	// GetFD returns a descriptor that is readable while a signal is queued, or -1.
	GetFD() int
}

// NoExits is the ExitSource of a recovered task, whose processes are not the shim's children.
type NoExits struct{}

func (NoExits) Reap() *process.Exit        { return nil }              //nolint:revive // documented on ExitSource
func (NoExits) ForwardSignals() bool       { return false }            //nolint:revive // documented on ExitSource
func (NoExits) GetSignals() policy.Signals { return policy.Signals{} } //nolint:revive // documented on ExitSource
func (NoExits) GetFD() int                 { return -1 }               //nolint:revive // documented on ExitSource

// Store keeps the task recoverable if the shim is killed.
type Store interface {
	// Save queues a checkpoint, and Flush also waits for it to be written.
	Save()
	Flush()
	// Refresh is called in every iteration of a task that is still running.
	Refresh(now time.Duration)
	// StartWatchdog does nothing if the watchdog is already running.
	StartWatchdog()
}

// Logger is told what happens while a task runs. It must not block.
type Logger interface {
	// Debug reports routine progress.
	Debug(text string)
	// Warn reports an error that does not terminate the task.
	Warn(text string)
	// TerminationStarted reports that the termination signal was sent.
	TerminationStarted(signal syscall.Signal, grace time.Duration)
	// TaskExited reports that the task's last process has exited.
	TaskExited()
}

// Supervisor applies the policy to one task.
type Supervisor struct {
	State   *state.State
	Backend backend.Backend
	Clock   Clock
	Exits   ExitSource
	Store   Store
	Logger  Logger
	// ThresholdHook and Details are nil for a recovered task.
	ThresholdHook ThresholdHook
	Details       DetailCollector
	// Ancestors, if it is set, makes the task's limits follow those that it inherits.
	Ancestors AncestorSource
	// Requests is nil if no other goroutine controls the task.
	Requests *Queue
	// AfterIteration, if it is set, is called once each decision has been applied.
	AfterIteration func()

	policy  *policy.Policy
	frozen  bool
	pollFDs []unix.PollFd
}

// Run supervises the task until it has exited. The first observation is after at most maxDelay.
func (s *Supervisor) Run(maxDelay time.Duration) {
	s.policy = policy.New(s.State)
	schedule := s.policy.Schedule(s.Clock.Now(), false, 0)
	schedule.Timeout = min(schedule.Timeout, maxDelay)
	for s.State.Phase != state.PhaseExited {
		s.sleep(schedule)
		start := s.Clock.Now()
		observation := s.collectObservation(schedule.WatchedThread)
		now := s.Clock.Now()
		s.acceptResizes(observation.Sample)
		s.applyDecision(s.policy.Step(now, observation))
		if s.AfterIteration != nil {
			s.AfterIteration()
		}
		s.answerRequests()
		if s.State.Phase != state.PhaseExited {
			schedule = s.scheduleNext(now - start)
		}
	}
	if s.policy.MayHaveSuspendedThreads() {
		s.reportError(s.Backend.ResumeAll())
	}
}

func (s *Supervisor) sleep(schedule policy.PollSchedule) {
	immediate, debounced := s.Backend.PollFDs()
	s.pollFDs = append(append(s.pollFDs[:0], immediate...),
		unix.PollFd{Fd: int32(s.Exits.GetFD()), Events: unix.POLLIN}, unix.PollFd{Fd: int32(s.Requests.getFD()), Events: unix.POLLIN})
	if s.Requests != nil {
		s.Requests.awake.Unlock()
		defer s.Requests.awake.Lock()
	}
	s.Clock.Sleep(schedule, s.pollFDs, debounced)
}

func (s *Supervisor) scheduleNext(cost time.Duration) policy.PollSchedule {
	now := s.Clock.Now()
	s.Store.Refresh(now)
	if s.Details != nil {
		s.Details.Prefetch()
	}
	notified := s.Backend.SetUsageNotification(s.policy.GetNotificationLevel(now), s.State.Sample, now)
	return s.policy.Schedule(now, notified, cost)
}

// reportError logs and stores err, once, and reports whether it is not nil. The failed
// operation is repeated in a later iteration if the policy still needs it.
func (s *Supervisor) reportError(err error) (failed bool) {
	if err == nil {
		return false
	}
	problem := fmt.Sprintf("Supervision error: %.300v.", err)
	if len(s.State.Problems) < maxReportedErrors && !slices.Contains(s.State.Problems, problem) {
		s.State.Problems = append(s.State.Problems, problem)
		s.Logger.Warn(err.Error())
	}
	return true
}

func (s *Supervisor) logDebug(format string, args ...any) {
	if s.State.Task.Verbose {
		s.Logger.Debug(fmt.Sprintf(format, args...))
	}
}
