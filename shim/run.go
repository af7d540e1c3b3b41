// Package shim connects the packages that take one task from its launch to its status,
// and that recover the tasks of shims that were killed.
package shim

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/backend"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/events"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/shim/statusfile"
	"github.com/oomshim/oomshim/shim/supervisor"
	"github.com/oomshim/oomshim/signals"
)

// firstCheckpointAge is when a task gets a running status. A shorter task does not pay for one.
const firstCheckpointAge = 2 * time.Millisecond

// Locking the main goroutine to the first thread keeps all others off it, which a v1
// launch relies on. It also makes the supervisor one thread, as a tracer must be.
func init() { runtime.LockOSThread() }

// Logger is told what happens while a task runs.
type Logger = supervisor.Logger

// Outcome is the result of a task.
type Outcome struct {
	Status status.Status
	// WriteErr is why the status could not be written to its path.
	WriteErr error
	// Interrupted is set if SIGINT killed the payload, and should also kill the shim.
	Interrupted bool
}

// Run runs a task until it has exited. source is read again only with --watch.
func Run(t config.Task, source *config.Source, logger Logger) (outcome Outcome) {
	limitsErr := checkResourceLimits()
	receiver, receiverErr := signals.NewReceiver()
	recorder, eventsErr := openEventRecorder(t.Events, t.ID, events.OpenOrCreate, logger)
	control := &controller{events: recorder, configured: t.Limits}
	defer func() {
		recorder.recordFinish(outcome.Status)
		control.unregister()
	}()
	target, err := acquireStatusFile(t.Status, logger)
	if limitsErr != nil { // it may also be the cause of the other errors
		return reportLaunchFailure(t, target, limitsErr)
	}
	if err != nil {
		return reportLaunchFailure(t, nil, backend.NewInvalidError(err))
	}
	if eventsErr != nil {
		return reportLaunchFailure(t, target, backend.NewInvalidError(eventsErr))
	}
	if receiverErr != nil {
		return reportLaunchFailure(t, target, receiverErr)
	}
	s := &store{target: target, logger: logger}
	exits := &childExits{store: s, receiver: receiver, thresholdHook: thresholdHook{store: s}}
	start, err := launch(t, exits)
	if err != nil {
		return reportLaunchFailure(t, target, err)
	}
	clock := &supervisor.SystemClock{Start: start}
	loop := supervisor.Supervisor{State: s.state, Backend: s.backend, Clock: clock, Exits: exits, Store: s, Logger: logger, AfterIteration: control.afterIteration}
	details := &detailCollector{task: s.state}
	loop.ThresholdHook, loop.Details, loop.Ancestors = &exits.thresholdHook, details, s.backend.MonitorAncestors()
	control.loop, control.exits = &loop, exits
	recorder.recordStart(s.state)
	if t.Watch {
		watchLimits(source, control, logger)
	}
	maxDelay := time.Second
	if exits.stopRequested {
		maxDelay = 0
	} else if s.file != nil {
		maxDelay = firstCheckpointAge
	}
	enableOOMKill := func() {}
	if s.state.Limits.Ancestor != limits.Unlimited {
		enableOOMKill = sched.DisableOOMKill()
	}
	loop.Run(maxDelay)
	enableOOMKill()
	if target != nil {
		go prepareStatusEncoder()
	}
	exits.recordResourceUsage()
	exits.recordEscape()
	details.finish()
	return finalizeTask(s, clock)
}

// prepareStatusEncoder lets another core analyse the status's types for the JSON encoder while
// the cgroup is being removed. Doing that at the launch would add 80 KiB to a running shim.
func prepareStatusEncoder() { status.Status{}.MarshalLine() }

// ReportInvalidConfig reports invalid settings, also in the status if they name one.
func ReportInvalidConfig(t config.Task, cause error, logger Logger) Outcome {
	target, err := acquireStatusFile(t.Status, logger)
	recorder, eventsErr := openEventRecorder(t.Events, t.ID, events.OpenOrCreate, logger)
	outcome := reportLaunchFailure(t, target, backend.NewInvalidError(errors.Join(cause, err, eventsErr)))
	recorder.recordFinish(outcome.Status)
	return outcome
}

// acquireStatusFile returns nil if path is empty.
func acquireStatusFile(path string, logger Logger) (target *statusfile.Target, err error) {
	if path != "" {
		target, err = statusfile.Acquire(path)
	}
	if !errors.Is(err, statusfile.ErrStale) {
		return target, err
	}
	if err := clearStalePath(path, logger); err != nil {
		return nil, fmt.Errorf("--status %q: %w", path, err)
	}
	return statusfile.Acquire(path)
}

// reportLaunchFailure publishes the status of a task that never started.
func reportLaunchFailure(t config.Task, target *statusfile.Target, cause error) Outcome {
	state, reason, code := status.Failed, status.LaunchFailed, status.ExitShim
	if _, invalid := errors.AsType[backend.InvalidError](cause); invalid {
		state, reason = status.Error, status.Invalid
	} else if failure, ok := errors.AsType[*execError](cause); ok {
		code = failure.getExitCode()
	}
	return publish(target, status.Status{
		Version: status.Version, ID: t.ID, State: state, Reason: &reason, Message: cause.Error(), ExitCode: &code,
		Command: t.Command, FinishedAt: status.NewTime(time.Now()),
	})
}

func publish(target *statusfile.Target, s status.Status) Outcome {
	return Outcome{Status: s, WriteErr: target.Publish(s)}
}
