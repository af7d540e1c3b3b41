package e2e

import (
	"fmt"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestThresholdHookRunsBeforeTheSignalWhileTheLeakIsThrottled(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	skipUnlessInstalled(t, "leak")
	const hook = `sleep 1; test ! -e done && echo "$OOMSHIM_ID $OOMSHIM_PID $OOMSHIM_LARGEST_PID" >hook; exit 3`
	task := s.runTask("-m", "256M", "-g", defaultGrace, "--id", "a", "--on-threshold", hook, "leak", "late", "1", "512", "done")
	oom := task.requireLimitOOM(status.ByThreshold, true)
	pid := *task.status.Payload.PID
	s.expectFile("hook", fmt.Sprintf("a %d %d\n", pid, pid))
	s.expectCleanupCompleted()
	expectEqual(t, "threshold_hook.exit_code", requireNonNil(t, "exit_code", requireNonNil(t, "threshold_hook", task.status.ThresholdHook).ExitCode), 3)
	if len(oom.Threads) == 0 || oom.Threads[0].PID != pid || oom.Threads[0].TID == pid {
		t.Errorf("oom.threads is %+v, expected the second thread of process %d first", oom.Threads, pid)
	}
	expectValidJSON(t, loadSchema(t, "status"), s.readFile(task.statusFile))
}
