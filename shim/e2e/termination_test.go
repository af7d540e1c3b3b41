package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestExitCodesPassThrough(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.runTask("-m", "64M", "--id", "one", "true")
		task.requireSuccess()
		expectEqual(s, "id", task.status.ID, "one")
		expectEqual(s, "enforcement", *task.status.Enforcement, s.getExpectedEnforcement())
		s.runTask("-m", "64M", "sh", "-c", "exit 3").requireResult(status.Failed, "", 3)
		for signal, exitCode := range map[string]int{"SEGV": 139, "TERM": 143} {
			task = s.runTask("-m", "64M", "sh", "-c", "ulimit -c 0; kill -"+signal+" $$")
			task.requireResult(status.Failed, "", exitCode)
			expectEqual(s, "signal", *task.status.Payload.Signal, "SIG"+signal)
			expectContains(s, "stderr", task.stderr.String(), "SIG"+signal)
		}
	})
}

func TestCommandsThatCannotRun(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		s.writeFile("plain", "echo \"ran $1\"\n")
		for program, exitCode := range map[string]int{"no-such-program": 127, "./missing": 127, "./plain": 126, "/": 126} {
			task := s.runTask("-m", "64M", "-q", program)
			task.requireResult(status.Failed, status.LaunchFailed, exitCode)
			expectContains(s, "stderr", task.stderr.String(), program)
		}
		s.runTask("-m", "64M", "--env", "PATH="+s.dir, "plain").requireResult(status.Failed, status.LaunchFailed, 126)
		requireNoError(s, os.Chmod(s.resolvePath("plain"), 0o755))
		task := s.runTask("-m", "64M", "--env", "PATH="+s.dir, "plain", "it")
		task.requireSuccess()
		expectEqual(s, "the output of a script with no #!", task.stdout.String(), "ran it\n")
	})
}

func TestTimeoutSendsSIGTERMAndThenSIGKILL(t *testing.T) {
	runInEachModeConcurrently(t, func(s *sandbox) {
		s.runTask("-m", "64M", "--timeout", "1s", "payload", "cleanup=done", "sleep=2m").requireResult(status.Failed, status.TimedOut, 124)
		s.expectCleanupCompleted()
		task := s.runTask("-m", "64M", "--timeout", "1s", "-g", "0.2", "payload", "ignore", "sleep=2m")
		task.requireResult(status.Failed, status.TimedOut, 124)
		expectEqual(s, "signal", *task.status.Payload.Signal, "SIGKILL")
	})
}

func TestSIGTERMReachesEveryProcessOnceAndTheShimWaitsForAll(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.startReadyTask("-m", "128M", "sh", "-c", `payload log=signals touch=a wait=done & payload cleanup=done wait=a touch=ready sleep=2m; exit 9`)
		task.terminate()
		task.requireResult(status.Killed, "", 143)
		s.expectCleanupCompleted()
		s.expectFile("signals", "SIGTERM\n")
	})
}

func TestStoppedTaskIsContinuedToReceiveSIGTERM(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.startReadyTask("-m", "64M", "payload", "cleanup=done", "touch=ready", "sleep=2m")
		task.signalPayload(syscall.SIGSTOP)
		task.terminate()
		task.requireResult(status.Killed, "", 0)
		s.expectCleanupCompleted()
	})
}

func TestTermSignalAndMainOnly(t *testing.T) {
	runInEachMode(t, func(s *sandbox) {
		task := s.startReadyTask("-m", "128M", "--term-signal", "usr1", "--term-main-only", "sh", "-c",
			`payload log=worker touch=a wait=main sleep=200ms & exec payload log=main wait=a touch=ready wait=main sleep=100ms`)
		task.terminate()
		task.requireResult(status.Killed, "", 0)
		s.expectFile("main", "SIGUSR1\n")
		s.expectFile("worker", "")
	})
}

func TestOtherSignalsAreForwardedAndStartNoGracePeriod(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "64M", "-g", "0", "payload", "log=signals", "touch=ready", "wait=finish")
	var expected string
	for name, sig := range map[string]syscall.Signal{
		"SIGINT": syscall.SIGINT, "SIGHUP": syscall.SIGHUP, "SIGQUIT": syscall.SIGQUIT,
		"SIGUSR1": syscall.SIGUSR1, "SIGUSR2": syscall.SIGUSR2, "SIGWINCH": syscall.SIGWINCH,
	} {
		task.sendSignal(sig)
		expected += name + "\n"
		waitUntil(t, name+" is logged", func() bool { return len(s.readFile("signals")) >= len(expected) })
	}
	task.finish()
	task.requireSuccess()
	s.expectFile("signals", expected)
}

func TestGroupSignalThatReachesThePayloadFirstCountsAsKilled(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.runTask("-m", "64M", "sh", "-c", `shim=$PPID; (sleep 0.02; kill $shim) & kill $$`).requireResult(status.Killed, "", 143)
}

func TestDaemonsAreTerminatedCountedAndNamed(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "setsid")
	runInEachMode(t, func(s *sandbox) {
		task := s.runTask("-m", "64M", "sh", "-c", "(setsid payload cleanup=done touch=ready sleep=2m &); payload wait=ready")
		task.requireResult(status.Finished, "", 0)
		expectEqual(s, "leftover_processes", task.status.Payload.LeftoverProcesses, 1)
		expectContains(s, "message", task.status.Message, "1 process", "payload")
		s.expectCleanupCompleted()
	})
}

func TestProcessThatKeepsChangingItsPIDIsKilled(t *testing.T) {
	runInEachMode(t, func(s *sandbox) {
		// Each process starts the next and exits, so only a few exist at once.
		s.writeFile("respawn", `trap '' TERM; [ "$1" -gt 0 ] && { sh respawn $(($1 - 1)) & } || touch finished`)
		task := s.runTask("-m", "64M", "-g", "0.1", "sh", "respawn", "100000")
		task.requireResult(status.Finished, "", 0)
		if task.status.Termination == nil || s.fileExists("finished") {
			s.Errorf("expected the shim to terminate the task\n%s", task)
		}
	})
}

func TestCgroupsThatThePayloadCreatedAreRemoved(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	task := s.startReadyTask("-m", "128M", "-g", "0.2", "oomshim", "run", "-m", "64M", "payload", "ignore", "touch=ready", "sleep=2m")
	task.terminate()
	task.requireResult(status.Killed, "", 137)
}

func TestChildrenOfTheCallerAreNotPartOfTheTask(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	task := s.newScript(`payload log=signals touch=a wait=status.json &
		exec oomshim run --enforce sampled -m 64M -s status.json payload wait=a touch=ready sleep=2m`).start()
	s.waitForFile("ready")
	task.terminate()
	task.requireResult(status.Killed, "", 143)
	s.expectFile("signals", "")
}
