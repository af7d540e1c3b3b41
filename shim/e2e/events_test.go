package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

// taskEvent is one line of --events.
type taskEvent struct {
	Time       time.Time     `json:"time"`
	ID         string        `json:"id"`
	Type       string        `json:"type"`
	PID        int           `json:"pid"`
	UsageBytes *int64        `json:"use_bytes"`
	LimitBytes *int64        `json:"limit_bytes"`
	Signal     string        `json:"signal"`
	State      status.State  `json:"state"`
	Reason     status.Reason `json:"reason"`
	ExitCode   int           `json:"exit_code"`
	Message    string        `json:"message"`
}

func (s *sandbox) decodeEvents(text string) (events []taskEvent) {
	s.Helper()
	for line := range strings.Lines(text) {
		events = append(events, decodeJSON[taskEvent](s, line))
	}
	return events
}

// requireEvents checks the types and the order of the events in the file "events", and returns them.
func (s *sandbox) requireEvents(expectedTypes string) []taskEvent {
	s.Helper()
	events := s.decodeEvents(s.readFile("events"))
	var types []string
	for i, event := range events {
		types = append(types, event.Type)
		if event.ID == "" || event.Time.IsZero() || i > 0 && event.Time.Before(events[i-1].Time) {
			s.Errorf("event %d has no id or a wrong time: %+v", i, event)
		}
	}
	if strings.Join(types, " ") != expectedTypes {
		s.Fatalf("expected the events %q:\n%s", expectedTypes, s.readFile("events"))
	}
	return events
}

func TestEventsFollowAnOOMTermination(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup).isolateControlSockets()
	task := s.startReadyTask("-m", "128M", "--id", "job", "--events", "events", "-g", "1s", "payload", "ignore", "alloc=16", "touch=ready", "wait=grow", "alloc=32", "sleep=4m")
	s.waitForSockets(1)
	s.expectFailure("update job -m 8M", 125)
	s.requireOutput("oomshim", "update", "job", "-m", "256M", "--term-at", "40M")
	s.touchFile("grow")
	task.wait()
	task.requireLimitOOM(status.ByThreshold, false)

	events := s.requireEvents("started update_rejected limits_updated threshold term_sent kill_sent finished")
	expectEqual(t, "the pid", events[0].PID, *task.status.Payload.PID)
	expectMiB(t, "the initial limit", events[0].LimitBytes, 128, 128)
	expectContains(t, "the rejection", events[1].Message, "--force")
	expectMiB(t, "the updated limit", events[2].LimitBytes, 256, 256)
	expectMiB(t, "the usage at the threshold", events[3].UsageBytes, 40, 64)
	expectEqual(t, "the signal", events[4].Signal, "SIGTERM")
	if last := events[6]; last.State != status.Failed || last.Reason != status.LimitReached || last.ExitCode != 137 {
		t.Errorf("finished event %+v", last)
	}
}

func TestEventsReportAKernelOOMKill(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "32M", "--term-at", "off", "--events", "events", "dd", "if=/dev/zero", "of=/dev/null", "bs=128M", "count=1")
	task.requireLimitOOM(status.ByKernel, false)
	expectEqual(t, "the oom_kill events", strings.Count(s.readFile("events"), `"type":"oom_kill"`), 1)
}
