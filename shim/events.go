package shim

import (
	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/events"
	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/shim/statusfile"
	"github.com/oomshim/oomshim/signals"
)

// eventRecorder derives the events of --events from changes of a task's state. A nil one records nothing.
type eventRecorder struct {
	writer   *events.Writer
	recorded eventState
}

// eventState is the part of a state whose changes are events.
type eventState struct {
	limits                     limits.Limits
	ancestorLimit              limits.Size
	cause                      state.Cause
	termDelivered, killSent    bool
	oomKillCount, warningCount int64
	// victimPID is the process that is being terminated under --oom-policy process, or 0.
	victimPID    int
	victimKilled bool
}

func getEventState(task *state.State) eventState {
	return eventState{
		limits: task.Limits.Limits, cause: task.Cause, termDelivered: task.TermDelivered, killSent: task.KillSent,
		oomKillCount: task.Sample.OOMKills + task.SurvivedKills, victimPID: task.Victim.PID, victimKilled: task.VictimKilled,
		warningCount: task.WarningCount, ancestorLimit: task.Limits.Ancestor,
	}
}

// openEventRecorder returns nil if path is empty.
func openEventRecorder(path, id string, mode events.OpenMode, logger Logger) (recorder *eventRecorder, err error) {
	if path != "" {
		recorder = &eventRecorder{}
		recorder.writer, err = events.Open(path, id, mode, logger.Warn)
	}
	if err != nil {
		return nil, err
	}
	return recorder, nil
}

// getRecoverableEventsPath returns the path at which another process can append to the events, or "".
func getRecoverableEventsPath(path string) string {
	if _, isDescriptor := statusfile.ParseDescriptorPath(path); isDescriptor || path == "" {
		return ""
	}
	return toAbsolutePath(path)
}

// resumeEventRecorder continues the events of a shim that was killed.
func resumeEventRecorder(task *state.State, logger Logger) *eventRecorder {
	recorder, err := openEventRecorder(task.Task.EventsPath, task.Task.ID, events.OpenExisting, logger)
	if err != nil {
		logger.Warn(err.Error())
	} else if recorder != nil {
		recorder.recorded = getEventState(task)
	}
	return recorder
}

func (r *eventRecorder) recordStart(task *state.State) {
	if r != nil {
		r.recorded = getEventState(task)
		r.emitWithMemory(events.Event{Type: events.Started, PID: task.Main.PID}, task)
	}
}

func (r *eventRecorder) recordChanges(task *state.State) {
	if r == nil {
		return
	}
	previous, current := r.recorded, getEventState(task)
	r.recorded = current
	if current.limits != previous.limits || current.ancestorLimit != previous.ancestorLimit {
		r.emitWithMemory(events.Event{Type: events.LimitsUpdated}, task)
	}
	if current.warningCount > previous.warningCount {
		r.emitWithMemory(events.Event{Type: events.Warning}, task)
	}
	if current.oomKillCount > previous.oomKillCount {
		r.emitWithMemory(events.Event{Type: events.OOMKill, KernelKills: current.oomKillCount}, task)
	}
	if current.victimPID != 0 && current.victimPID != previous.victimPID {
		r.emitWithMemory(events.Event{Type: events.Threshold}, task)
		r.emitWithMemory(events.Event{Type: events.TermSent, PID: current.victimPID, Signal: signals.Name(task.Task.TermSignal)}, task)
	}
	if current.victimKilled && !previous.victimKilled {
		r.emitWithMemory(events.Event{Type: events.KillSent, PID: current.victimPID}, task)
	}
	if current.cause == state.CauseThreshold && previous.cause != state.CauseThreshold {
		r.emitWithMemory(events.Event{Type: events.Threshold}, task)
	}
	if current.termDelivered && !previous.termDelivered {
		r.emitWithMemory(events.Event{Type: events.TermSent, Signal: signals.Name(task.Task.TermSignal)}, task)
	}
	if current.killSent && !previous.killSent {
		r.emitWithMemory(events.Event{Type: events.KillSent}, task)
	}
}

func (r *eventRecorder) emitWithMemory(event events.Event, task *state.State) {
	memory := report.BuildStatus(task).Memory
	event.UsageBytes, event.LimitBytes, event.TermAtBytes = memory.UsageBytes, memory.EffectiveLimitBytes(), memory.TermAtBytes
	r.writer.Emit(event)
}

// recordRejectedUpdate may be called from any goroutine.
func (r *eventRecorder) recordRejectedUpdate(err error) {
	if r != nil {
		r.writer.Emit(events.Event{Type: events.UpdateRejected, Message: err.Error()})
	}
}

// recordFinish writes the last event. It follows the status, so that a reader of the event can read that.
func (r *eventRecorder) recordFinish(s status.Status) {
	if r != nil {
		r.writer.Emit(events.Event{Type: events.Finished, State: s.State, Reason: s.Reason, ExitCode: s.ExitCode, Message: s.Message})
		r.writer.Close()
	}
}
