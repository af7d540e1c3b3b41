//go:build !guest

package e2e

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// This file follows Apache Mesos's validateExecutorCall (src/common/validation.cpp) and
// Http::executor (src/slave/http.cpp). It shares no code with the executor.

const (
	mesosFrameworkID = "framework-1"
	mesosExecutorID  = "executor-1"
	mesosToken       = "test-token"
)

var (
	mesosTerminalStates = []string{"TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_DROPPED"}
	// mesosExecutorStates omits TASK_STAGING, which an executor must not send.
	mesosExecutorStates = append([]string{"TASK_STARTING", "TASK_RUNNING", "TASK_KILLING"}, mesosTerminalStates...)
	// mesosReasons is the subset of TaskStatus.Reason that describes a task's own result.
	mesosReasons = []string{
		"", "REASON_COMMAND_EXECUTOR_FAILED", "REASON_CONTAINER_LAUNCH_FAILED", "REASON_CONTAINER_LIMITATION", "REASON_CONTAINER_LIMITATION_MEMORY",
		"REASON_EXECUTOR_TERMINATED", "REASON_MAX_COMPLETION_TIME_REACHED", "REASON_TASK_GROUP_INVALID", "REASON_TASK_INVALID",
	}
)

type mesosID struct {
	Value *string `json:"value"`
}

func (id mesosID) String() string {
	if id.Value == nil {
		return ""
	}
	return *id.Value
}

type mesosCall struct {
	Type        string  `json:"type"`
	FrameworkID mesosID `json:"framework_id"`
	ExecutorID  mesosID `json:"executor_id"`
	Subscribe   *struct {
		Tasks []struct {
			Name    *string        `json:"name"`
			TaskID  mesosID        `json:"task_id"`
			AgentID mesosID        `json:"agent_id"`
			Other   jsontext.Value `json:",embed"`
		} `json:"unacknowledged_tasks"`
		Updates []mesosUpdateCall `json:"unacknowledged_updates"`
	} `json:"subscribe"`
	Update *mesosUpdateCall `json:"update"`
}

type mesosUpdateCall struct {
	Status mesosUpdate `json:"status"`
}

// mesosUpdate has no data field, so an update with one is rejected.
type mesosUpdate struct {
	TaskID     mesosID  `json:"task_id"`
	ExecutorID *mesosID `json:"executor_id"`
	State      string   `json:"state"`
	Reason     string   `json:"reason"`
	Message    string   `json:"message"`
	Source     string   `json:"source"`
	Timestamp  float64  `json:"timestamp"`
	UUID       []byte   `json:"uuid"`
}

func (u mesosUpdate) isTerminal() bool { return slices.Contains(mesosTerminalStates, u.State) }

// parseMesosCall returns the call in request, or the status code and the cause of its rejection.
// It is stricter than Mesos, which ignores unknown fields and unknown enum values.
func parseMesosCall(request *http.Request) (call mesosCall, code int, err error) {
	switch {
	case request.URL.Path != "/api/v1/executor":
		return call, http.StatusNotFound, errors.New("unknown path")
	case request.Header.Get("Authorization") != "Bearer "+mesosToken:
		return call, http.StatusUnauthorized, errors.New("missing or invalid token")
	case request.Method != http.MethodPost:
		return call, http.StatusMethodNotAllowed, errors.New("expected POST")
	case request.Header.Get("Content-Type") != "application/json":
		return call, http.StatusUnsupportedMediaType, errors.New("expected the Content-Type application/json")
	case !slices.Contains([]string{"", "*/*", "application/json"}, request.Header.Get("Accept")):
		return call, http.StatusNotAcceptable, errors.New("expected Accept to allow application/json")
	}
	if err := json.UnmarshalRead(request.Body, &call, json.RejectUnknownMembers(true)); err != nil {
		return call, http.StatusBadRequest, err
	}
	return call, http.StatusBadRequest, call.validate()
}

func (c mesosCall) validate() error {
	switch {
	case c.FrameworkID.String() != mesosFrameworkID || c.ExecutorID.String() != mesosExecutorID:
		return errors.New("unknown framework or executor")
	case c.Type == "HEARTBEAT":
		return nil
	case c.Type == "UPDATE" && c.Update != nil:
		return c.Update.Status.validate()
	case c.Type != "SUBSCRIBE" || c.Subscribe == nil:
		return fmt.Errorf("the type %q is unknown or has no message", c.Type)
	}
	var errs []error
	for _, task := range c.Subscribe.Tasks {
		if task.Name == nil || task.TaskID.Value == nil || task.AgentID.Value == nil {
			errs = append(errs, errors.New("a TaskInfo requires name, task_id and agent_id"))
		}
	}
	for _, update := range c.Subscribe.Updates {
		errs = append(errs, update.Status.validate())
	}
	return errors.Join(errs...)
}

func (u mesosUpdate) validate() error {
	switch {
	case u.TaskID.Value == nil:
		return errors.New("missing task_id")
	case len(u.UUID) != 16 || u.UUID[6]>>4 < 1 || u.UUID[6]>>4 > 5:
		return errors.New("uuid must be 16 bytes, of version 1 to 5")
	case u.ExecutorID != nil && u.ExecutorID.String() != mesosExecutorID:
		return errors.New("executor_id differs from that of the call")
	case u.Source != "SOURCE_EXECUTOR":
		return errors.New("source must be SOURCE_EXECUTOR")
	case !slices.Contains(mesosExecutorStates, u.State):
		return fmt.Errorf("invalid state %q", u.State)
	case !slices.Contains(mesosReasons, u.Reason):
		return fmt.Errorf("invalid reason %q", u.Reason)
	}
	return nil
}

func TestMesosTestAgentRejectsInvalidCalls(t *testing.T) {
	t.Parallel()
	const valid = `{"type": "UPDATE", "framework_id": {"value": "framework-1"}, "executor_id": {"value": "executor-1"}, "update": {"status":
		{"task_id": {"value": "a"}, "state": "TASK_RUNNING", "source": "SOURCE_EXECUTOR", "uuid": "AAAAAAAAQACAAAAAAAAAAA=="}}}`
	parse := func(body string) error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "/api/v1/executor", strings.NewReader(body))
		requireNoError(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + mesosToken}, "Content-Type": {"application/json"}}
		_, _, err = parseMesosCall(request)
		return err
	}
	requireNoError(t, parse(valid))
	for original, replacement := range map[string]string{
		`"UPDATE"`: `"SUBSCRIBE"`, "framework-1": "other", "TASK_RUNNING": "TASK_STAGING", "SOURCE_EXECUTOR": "SOURCE_AGENT", "AAAAAAAAQACA": "AAAAAAAAAACA",
		`{"value": "a"}`: `{}`, `"state"`: `"reason": "REASON_OUTSIDE_MEMORY_PRESSURE", "state"`, `"source"`: `"data": "", "source"`,
	} {
		if parse(strings.Replace(valid, original, replacement, 1)) == nil {
			t.Errorf("accepted a call with %s in place of %s", replacement, original)
		}
	}
}
