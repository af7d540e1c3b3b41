package mesos

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/status"
)

// The types in this file are the parts of Mesos's v1/executor/executor.proto that the executor uses.

// lenientJSON lets an event with one malformed task be decoded. The task reader rejects that task.
var lenientJSON = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

const stateKilling status.State = "TASK_KILLING"

type identifier struct {
	Value string `json:"value"`
}

type call struct {
	Type        string         `json:"type"`
	FrameworkID identifier     `json:"framework_id"`
	ExecutorID  identifier     `json:"executor_id"`
	Subscribe   *subscribeCall `json:"subscribe,omitzero"`
	Update      *update        `json:"update,omitzero"`
}

type subscribeCall struct {
	Tasks   []taskInfo `json:"unacknowledged_tasks"`
	Updates []update   `json:"unacknowledged_updates"`
}

type update struct {
	Status taskStatus `json:"status"`

	sequence int // assigned by the outbox, from 1
}

// taskStatus has no data field: the master keeps that in memory for every task.
type taskStatus struct {
	TaskID    identifier    `json:"task_id"`
	State     status.State  `json:"state"`
	Reason    status.Reason `json:"reason,omitempty"`
	Message   string        `json:"message,omitempty"`
	Source    string        `json:"source"`
	Timestamp float64       `json:"timestamp"`
	UUID      []byte        `json:"uuid"`
}

type event struct {
	Type       string `json:"type"`
	Subscribed struct {
		FrameworkInfo struct {
			Capabilities []capability `json:"capabilities"`
		} `json:"framework_info"`
	} `json:"subscribed"`
	Launch struct {
		Task taskInfo `json:"task"`
	} `json:"launch"`
	LaunchGroup struct {
		TaskGroup struct {
			Tasks []taskInfo `json:"tasks"`
		} `json:"task_group"`
	} `json:"launch_group"`
	Kill struct {
		TaskID     identifier `json:"task_id"`
		KillPolicy struct {
			GracePeriod *durationInfo `json:"grace_period"`
		} `json:"kill_policy"`
	} `json:"kill"`
	Acknowledged struct {
		TaskID identifier `json:"task_id"`
		UUID   []byte     `json:"uuid"`
	} `json:"acknowledged"`
	Error struct {
		Message string `json:"message"`
	} `json:"error"`

	size    int
	sizeErr error // set if the event is too large; its long strings are then empty
}

type capability struct {
	Type string `json:"type"`
}

type durationInfo struct {
	Nanoseconds jsontext.Value `json:"nanoseconds"` // a number; protobuf's own JSON printer quotes it
}

func (d durationInfo) toDuration() (time.Duration, error) {
	return config.ParseDuration(string(bytes.Trim(d.Nanoseconds, `"`)) + "ns")
}

func decodeEvent(r record) (*event, error) {
	e := &event{size: r.size}
	if r.isOutline {
		e.sizeErr = fmt.Errorf("the event of %s is larger than the maximum of %s; pass large input in a file, not in data", limits.Size(r.size), limits.Size(maxEventSize))
	}
	if err := json.Unmarshal(r.content, e, lenientJSON); err != nil {
		return nil, fmt.Errorf("decode an event of %s: %w", limits.Size(r.size), err)
	}
	return e, nil
}

// listTasks returns the tasks that e launches, without those that have no id to report to.
func (e *event) listTasks() (tasks []taskInfo) {
	switch e.Type {
	case "LAUNCH":
		tasks = append(tasks, e.Launch.Task)
	case "LAUNCH_GROUP":
		tasks = append(tasks, e.LaunchGroup.TaskGroup.Tasks...)
	}
	return slices.DeleteFunc(tasks, func(task taskInfo) bool { return task.ID.Value == "" })
}

// taskInfo is a TaskInfo. The config package interprets OtherMembers.
type taskInfo struct {
	ID           identifier     `json:"task_id"`
	Data         *taskData      `json:"data,omitzero"`
	OtherMembers jsontext.Value `json:",embed"`
}

func (t taskInfo) withoutData() taskInfo {
	t.Data = nil
	return t
}

// taskData is the data of a TaskInfo. Only a spec is kept.
type taskData struct {
	spec     []byte
	isOpaque bool // the data is not a JSON object
	err      error
}

// UnmarshalJSON implements json.Unmarshaler. It decodes only a prefix of opaque data, which may be large.
func (d *taskData) UnmarshalJSON(value []byte) error {
	const prefixSize = 1 << 10
	if len(value) > prefixSize {
		encoded := bytes.ReplaceAll(value[1:prefixSize], []byte(`\/`), []byte("/"))
		prefix, _ := base64.StdEncoding.AppendDecode(nil, encoded) // returns the bytes before the truncated end
		d.isOpaque = !config.IsSpecPrefix(prefix)
	}
	if d.isOpaque {
		return nil
	}
	if json.Unmarshal(value, &d.spec) != nil {
		d.err = errors.New("data is not a base64 string; encode the bytes of the spec")
	} else if !config.IsSpecPrefix(d.spec[:min(len(d.spec), prefixSize)]) {
		d.spec, d.isOpaque = nil, true
	}
	return nil
}

// mapReason returns the value of TaskStatus.Reason in mesos.proto for reason, or "" if it has none.
func mapReason(reason status.Reason) status.Reason {
	switch reason {
	case status.LimitReached, status.RequestExceeded, status.OutsidePressure:
		return status.LimitReached
	case status.TimedOut, status.Invalid, status.LaunchFailed, status.ExecutorTerminated:
		return reason
	default:
		return ""
	}
}
