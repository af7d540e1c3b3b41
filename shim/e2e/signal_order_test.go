//go:build !guest

package e2e

import (
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func resolvePayloadPath(name string) string { return resolveRepoPath("testdata/payloads/" + name) }

func TestParentKeepsItsWorkerForItsCheckpoint(t *testing.T) {
	skipUnlessInstalled(t, "python3")
	runInModes(t, []mode{modeCgroup, modeInherited}, func(s *sandbox) {
		s.writeFile("checkpoint.py", readText(resolvePayloadPath("checkpoint.py")))
		s.runTask("-m", "256M", "-g", defaultGrace, "python3", "checkpoint.py", "done").requireLimitOOM(status.ByThreshold, true)
		s.expectCleanupCompleted()
	})
}

// The grace period is so long that a child which is signalled only at its deadline times the test out.
func TestShellThatWaitsForALeakDoesNotDelayItsSignal(t *testing.T) {
	skipUnlessInstalled(t, "bash")
	const leak = "payload leak=512 sleep=4m"
	for _, test := range []struct {
		mode          mode
		shell, script string
	}{
		{modeCgroup, "bash", "trap 'echo cleaned up >done' EXIT; " + leak},
		{modeCgroup, "bash", "trap 'echo cleaned up >done' TERM; " + leak + "; exit"},
		{modeInherited, "sh", "trap : TERM; " + leak + " & wait; wait; echo cleaned up >done"},
	} {
		s := newSandbox(t, test.mode)
		s.runTask("-m", "256M", "-g", "20m", test.shell, "-c", test.script).requireLimitOOM(status.ByThreshold, true)
		s.expectCleanupCompleted()
	}
}

func TestChildOfABusyParentIsSignalledOnceAtItsDeadline(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "128M", "-g", "1m", "sh", "-c",
		"payload log=child touch=a wait=child sleep=200ms touch=b & exec payload log=parent wait=a touch=ready wait=b")
	task.terminate()
	task.requireResult(status.Killed, "", 0)
	s.expectFile("parent", "SIGTERM\n")
	s.expectFile("child", "SIGTERM\n")
	if ending := task.status.Termination; *ending.ExitSeconds-ending.SignalSeconds < 2 {
		t.Errorf("expected the child to be signalled after 2 s\n%s", task)
	}
}

func TestRecoveryDeliversADeferredSignal(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.startReadyTask("-m", "128M", "-g", "20m", "sh", "-c", "sleep 240 & exec payload log=parent touch=ready wait=finish")
		task.waitForWatchdog()
		task.sendSignal(syscall.SIGTERM)
		s.waitForFile("parent")
		task.queryStatus()
		task.sendSignal(syscall.SIGKILL)
		task.finish()
		recovered := s.waitForStatusFile(task.statusFile)
		recovered.requireStatus(status.Failed, status.ExecutorTerminated, 125)
		expectEqual(s, "ending.kill_seconds", recovered.status.Termination.KillSeconds, nil)
	})
}

func TestProcessStartedByAHandlerIsNotSignalled(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.startReadyTask("-m", "64M", "sh", "-c", `trap 'payload log=signals sleep=300ms touch=done; exit 7' TERM; payload touch=ready sleep=2m & wait`)
		task.terminate()
		task.requireResult(status.Killed, "", 7)
		expectEqual(s, "whether the handler's process finished", s.fileExists("done"), true)
		s.expectFile("signals", "")
	})
}

func TestPipelineKeepsTheHandlersOutput(t *testing.T) {
	runInEachMode(t, func(s *sandbox) {
		task := s.runTask("-m", "256M", "-g", "30s", "sh", "-c", "payload print=started cleanup=done leak=512 sleep=2m | cat | tee log")
		task.requireLimitOOM(status.ByThreshold, true)
		s.expectFile("log", "started\n"+cleanupOutput)
	})
}

func TestPipeReaderIsSignalledWhenItsWriterExitsOrAtHalfTheGracePeriod(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	for writerStep, expectedSIGKILL := range map[string]bool{"": false, "ignore": true} {
		s.removeFiles("a", "ready", "done")
		task := s.startReadyTask("-m", "128M", "-g", "4s", "sh", "-c",
			"payload "+writerStep+" alloc=20 wait=a touch=ready sleep=2m | payload cleanup=done touch=a sleep=2m")
		task.terminate()
		task.requireResult(status.Killed, "", 143)
		s.expectCleanupCompleted()
		expectEqual(t, "whether SIGKILL was sent", task.status.Termination.KillSeconds != nil, expectedSIGKILL)
	}
}

func TestLargestProcessIsSignalledEvenIfItReadsAPipe(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "128M", "-g", "10m", "sh", "-c", "payload ignore touch=a wait=done | payload cleanup=done alloc=20 wait=a touch=ready sleep=2m")
	task.terminate()
	task.requireResult(status.Killed, "", 143)
	s.expectCleanupCompleted()
}
