// Package events appends a task's lifecycle events to the file of --events, as JSON lines.
package events

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"

	"github.com/oomshim/oomshim/shim/status"
)

// maxLineBytes is PIPE_BUF: a longer write to a FIFO could interleave with another task's.
const maxLineBytes = 4096

// Type is what happened to a task.
type Type string

// The event types.
const (
	Started        Type = "started"
	Warning        Type = "warning"
	Threshold      Type = "threshold"
	TermSent       Type = "term_sent"
	KillSent       Type = "kill_sent"
	OOMKill        Type = "oom_kill"
	LimitsUpdated  Type = "limits_updated"
	UpdateRejected Type = "update_rejected"
	Finished       Type = "finished"
)

// Event is one line. Its keys mean what they do in the status, and are omitted where they do not apply.
type Event struct {
	Time *status.Time `json:"time"`
	ID   string       `json:"id"`
	Type Type         `json:"type"`

	PID         int            `json:"pid,omitzero"`
	UsageBytes  *int64         `json:"use_bytes,omitzero"`
	LimitBytes  *int64         `json:"limit_bytes,omitzero"`
	TermAtBytes *int64         `json:"term_at_bytes,omitzero"`
	Signal      string         `json:"signal,omitzero"`
	KernelKills int64          `json:"kernel_kills,omitzero"`
	State       status.State   `json:"state,omitzero"`
	Reason      *status.Reason `json:"reason,omitzero"`
	ExitCode    *int           `json:"exit_code,omitzero"`
	Message     string         `json:"message,omitzero"`
	Truncated   bool           `json:"truncated,omitzero"`
}

// marshalLine returns at most maxLineBytes. To fit, it truncates the longer of Message and ID.
func (e Event) marshalLine() ([]byte, error) {
	for {
		data, err := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
		line := append(status.EscapeControls(data), '\n')
		if err != nil || len(line) <= maxLineBytes {
			return line, err
		}
		longer := &e.Message
		if len(e.ID) > len(e.Message) {
			longer = &e.ID
		}
		*longer = strings.ToValidUTF8((*longer)[:len(*longer)/2], "")
		e.Truncated = true
	}
}
