package report

import (
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

func TestProvisionalStatusIsValidAndHasOnlyAMemoryReason(t *testing.T) {
	for cause, expected := range map[state.Cause]struct {
		reason   status.Reason
		exitCode int
	}{
		state.CauseNone:      {status.ExecutorTerminated, status.ExitShim},
		state.CauseTimeout:   {status.ExecutorTerminated, status.ExitShim},
		state.CauseThreshold: {status.LimitReached, status.ExitOOM},
	} {
		s := state.State{Checkpoint: state.NewUnknownCheckpoint()}
		s.Cause, s.Reason, s.Task.Command = cause, expected.reason, []string{strings.Repeat("x", status.MaxBytes)}
		data := BuildProvisionalStatus(s).MarshalTerminationLog()
		actual, err := status.Decode(data)
		if err != nil || len(data) > status.MaxTerminationLogBytes || !actual.Provisional || actual.State != status.Failed ||
			*actual.Reason != expected.reason || *actual.ExitCode != expected.exitCode ||
			actual.OOM != nil && actual.OOM.Graceful || !strings.Contains(actual.Message, "memory.oom.group") {
			t.Errorf("cause %q: %v: %s", cause, err, data)
		}
	}
}
