package mesos

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/status"
)

// runningDelay is the age at which a live shim is reported as TASK_RUNNING.
// A shim that cannot launch its payload exits sooner, so that task is never reported as running.
const runningDelay = 100 * time.Millisecond

// process is a running oomshim run.
type process interface {
	// terminate starts the task's termination. grace, if not nil, replaces its grace period.
	terminate(grace *time.Duration) error
	// wait blocks until the task has a status.
	wait() (status.Status, error)
}

type task struct {
	id            string
	group         []*task // all tasks of the launch event, including this one
	process       process
	statusPath    string
	hasOpaqueData bool
	grace         time.Duration
	killedAt      time.Time // zero until the first kill
	killCause     string    // empty if the agent requested the kill
	runningSent   bool
	result        status.Status // result and resultErr are set before the task is sent to executor.exited
	resultErr     error
}

// launchGroup starts all of infos, or none if one is invalid. sizeErr, if not nil, rejects them all.
func (e *executor) launchGroup(infos []taskInfo, sizeErr error) {
	if len(infos) == 0 {
		e.logger.Print("ignored a launch event with no task id")
	}
	var group []*task
	var invocations []config.Invocation
	var errs []error
	for _, info := range infos {
		id := info.ID.Value
		if e.tasks[id] != nil || e.outbox.hasUpdatesFor(id) || slices.ContainsFunc(group, func(t *task) bool { return t.id == id }) {
			e.logger.Printf("ignored a second launch of task %q", id) // an update would be attributed to the first
			continue
		}
		invocation, err := e.buildInvocation(info)
		group = append(group, &task{id: id, grace: invocation.Grace, hasOpaqueData: info.Data != nil && info.Data.isOpaque})
		invocations, errs = append(invocations, invocation), append(errs, cmp.Or(sizeErr, err))
	}
	var abortCause string
	if e.isShuttingDown() {
		abortCause = "the executor is shutting down"
	} else if index := slices.IndexFunc(errs, func(err error) bool { return err != nil }); index >= 0 {
		abortCause = fmt.Sprintf("task %q of its group is invalid", group[index].id)
	}
	for i, t := range group {
		t.group = group
		switch {
		case errs[i] != nil:
			e.reportState(t, status.Error, status.Invalid, errs[i].Error())
		case abortCause != "":
			e.reportState(t, status.Killed, "", "not started: "+abortCause)
		default:
			if err := e.startTask(t, invocations[i]); err != nil {
				e.reportState(t, status.Failed, status.LaunchFailed, err.Error())
				abortCause = e.killGroup(t, status.Failed)
			}
		}
	}
}

func (e *executor) buildInvocation(info taskInfo) (config.Invocation, error) {
	data := cmp.Or(info.Data, &taskData{})
	description, err := json.Marshal(info.withoutData(), lenientJSON)
	if err != nil || data.err != nil {
		return config.Invocation{}, errors.Join(err, data.err)
	}
	invocation, err := e.defaults.BuildInvocation(description, data.spec)
	if err != nil && data.isOpaque {
		err = fmt.Errorf("%w (%s)", err, opaqueDataNote)
	}
	return invocation, err
}

const opaqueDataNote = "data is not a JSON object, and was ignored"

func (e *executor) startTask(t *task, invocation config.Invocation) (err error) {
	e.launchCount++
	t.statusPath = fmt.Sprintf("oomshim-task-%d.json", e.launchCount) // the id is the framework's text, so it is not in the path
	t.process, err = e.startProcess(invocation, t.statusPath)
	if err != nil {
		return err
	}
	e.tasks[t.id] = t
	timer := time.AfterFunc(runningDelay, func() { e.started <- t })
	go func() {
		t.result, t.resultErr = t.process.wait()
		timer.Stop()
		e.exited <- t
	}()
	return nil
}

// reportRunning sends TASK_RUNNING once, unless the task has finished.
func (e *executor) reportRunning(t *task) {
	if t.runningSent || e.tasks[t.id] != t {
		return
	}
	t.runningSent = true
	message := fmt.Sprintf("its status will be in %s, in the sandbox", t.statusPath)
	if t.hasOpaqueData {
		message += "; " + opaqueDataNote
	}
	e.reportState(t, status.Running, "", message)
	if e.reportKilling && !t.killedAt.IsZero() {
		e.reportState(t, stateKilling, "", t.killCause)
	}
}

// killTask terminates t with a grace period that is counted from its first kill.
func (e *executor) killTask(t *task, grace time.Duration, cause string) {
	var override *time.Duration
	if grace != t.grace {
		t.grace, override = grace, &grace
	}
	if t.killedAt.IsZero() {
		t.killedAt, t.killCause = time.Now(), cause
		if e.reportKilling && t.runningSent {
			e.reportState(t, stateKilling, "", cause)
		}
	} else if override == nil {
		return
	}
	if err := t.process.terminate(override); err != nil {
		e.logger.Printf("task %q: %v", t.id, err)
	}
}

// killGroup terminates the running tasks in the group of failed, and returns the cause that it gave them.
func (e *executor) killGroup(failed *task, state status.State) (cause string) {
	cause = fmt.Sprintf("task %q of its group reached %s", failed.id, state)
	for _, t := range failed.group {
		if e.tasks[t.id] == t {
			e.killTask(t, t.grace, cause)
		}
	}
	return cause
}

// finishTask sends the terminal update of t, whose shim has exited.
func (e *executor) finishTask(t *task) {
	if t.result.StartedAt != nil {
		e.reportRunning(t)
	}
	delete(e.tasks, t.id)
	state, reason, message := t.result.State, *cmp.Or(t.result.Reason, new(status.Reason)), t.result.Message
	switch {
	case t.resultErr != nil && !t.killedAt.IsZero(): // SIGTERM arrived before the shim had a handler
		state, message = status.Killed, t.resultErr.Error()
	case t.resultErr != nil:
		state, reason, message = status.Failed, status.ExecutorTerminated, t.resultErr.Error()
	case state == status.Error && t.runningSent: // in Mesos, TASK_ERROR means that the task never ran
		state = status.Failed
	}
	if state == status.Killed && t.killCause != "" {
		message = t.killCause + ": " + message
	}
	e.reportState(t, state, reason, message)
	if state != status.Finished {
		e.killGroup(t, state)
	}
}

func (e *executor) reportState(t *task, state status.State, reason status.Reason, message string) {
	message = fmt.Sprintf("%.2000s", message) // the master keeps it in memory
	e.logger.Printf("task %q: %s %q", t.id, state, message)
	e.outbox.addUpdate(t.id, state, reason, message)
}
