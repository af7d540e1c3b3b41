package hook

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

func TestWatchdogDecidesWhetherAHookAtTheGateRuns(t *testing.T) {
	for recorded, expected := range map[bool]string{true: "ran\n", false: ""} {
		runner, err := NewRunner(false)
		if err != nil {
			t.Fatal(err)
		}
		defer runner.Close()
		task := &state.Task{Hook: "echo ran >>output", Cwd: t.TempDir()}
		pid, err := runner.start(task, status.Status{State: status.Finished, ExitCode: new(0)})
		if err != nil {
			t.Fatal(err)
		}
		gateFD, _ := runner.GetWatchdogFDs()
		ResolveGate(gateFD, recorded)
		outcome := waitForChild(pid, time.Minute)
		if actual, _ := os.ReadFile(filepath.Join(task.Cwd, "output")); string(actual) != expected || outcome.TimedOut {
			t.Errorf("recorded=%t: the output is %q, expected %q; %+v", recorded, actual, expected, outcome)
		}
	}
}
