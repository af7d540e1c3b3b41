package mesos

import (
	"bytes"
	"slices"
	"sync"
	"time"
	"uuid"

	"github.com/oomshim/oomshim/shim/status"
)

// outbox stores the tasks and the status updates that the agent has not acknowledged.
// It is safe for concurrent use.
type outbox struct {
	added chan struct{} // signalled for each new update

	mutex        sync.Mutex
	tasks        []taskInfo
	updates      []update // in sequence order
	lastSequence int
}

func newOutbox() *outbox { return &outbox{added: make(chan struct{}, 1)} }

func (o *outbox) addTask(task taskInfo) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.tasks = append(o.tasks, task.withoutData())
}

func (o *outbox) addUpdate(taskID string, state status.State, reason status.Reason, message string) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	id := uuid.NewV4()
	o.lastSequence++
	o.updates = append(o.updates, update{sequence: o.lastSequence, Status: taskStatus{
		TaskID: identifier{taskID}, State: state, Reason: mapReason(reason), Message: message,
		Source: "SOURCE_EXECUTOR", Timestamp: float64(time.Now().UnixMicro()) / 1e6, UUID: id[:],
	}})
	select {
	case o.added <- struct{}{}:
	default:
	}
}

// acknowledge removes the update with updateUUID, and its task.
func (o *outbox) acknowledge(updateUUID []byte) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	index := slices.IndexFunc(o.updates, func(u update) bool { return bytes.Equal(u.Status.UUID, updateUUID) })
	if index < 0 { // the agent acknowledges a retransmitted update again
		return
	}
	o.tasks = slices.DeleteFunc(o.tasks, func(task taskInfo) bool { return task.ID == o.updates[index].Status.TaskID })
	o.updates = slices.Delete(o.updates, index, index+1)
}

// getSnapshot returns the content of a SUBSCRIBE call, and the last sequence number that it covers.
func (o *outbox) getSnapshot() (snapshot *subscribeCall, lastSequence int) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return &subscribeCall{slices.Clone(o.tasks), slices.Clone(o.updates)}, o.lastSequence
}

// findUpdate returns the first unacknowledged update that satisfies matches.
func (o *outbox) findUpdate(matches func(update) bool) (u update, found bool) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if index := slices.IndexFunc(o.updates, matches); index >= 0 {
		return o.updates[index], true
	}
	return update{}, false
}

func (o *outbox) hasUpdatesFor(taskID string) bool {
	_, found := o.findUpdate(func(u update) bool { return u.Status.TaskID.Value == taskID })
	return found
}

func (o *outbox) hasUpdates() bool {
	_, found := o.findUpdate(func(update) bool { return true })
	return found
}
