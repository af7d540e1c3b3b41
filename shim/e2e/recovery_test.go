package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestWatchdogRecoversTheTaskOfAKilledShim(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.startRecoverableTask()
		watchdogPID := task.waitForWatchdog()
		expectEqual(s, "the watchdog's session ID", readProcessStatus(watchdogPID).sessionID, watchdogPID)
		expectContains(s, "the watchdog's cmdline", readProcFile(watchdogPID, "cmdline"), watchdogShellCmdline)
		for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
			requireNoError(s, syscall.Kill(watchdogPID, sig))
		}
		task.killShim()
		task.expectRecovered()
	})
}

func TestWatchdogNeedsNoStatusFile(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startRecoverableTask("-s", "/dev/stdout")
	task.waitForWatchdog()
	task.killShim()
	task.wait()
	expectEqual(t, "reason", getReason(s.decodeLastLine(task.stdout.String())), status.ExecutorTerminated)
	expectEqual(t, "the status count", strings.Count(task.stdout.String(), `"version"`), 1)
	s.expectCleanupCompleted()
}

func TestWatchdogNeedsNoShell(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	skipUnlessRoot(t)
	skipUnlessInstalled(t, "unshare", "mount")
	task := s.newScript(`exec unshare --mount bash -c 'mount --bind /dev/null "$(realpath /bin/sh)" &&
		exec oomshim run -m 64M -s status.json payload cleanup=done touch=ready sleep=2m'`).start()
	s.waitForFile("ready")
	expectEqual(t, "the watchdog's cmdline", readProcFile(task.waitForWatchdog(), "cmdline"), watchdogGoCmdline)
	task.killShim()
	task.wait()
	task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	s.expectCleanupCompleted()
}

func TestOOMResultSurvivesAShimKilledWhileThrottling(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.startTask("-m", "256M", "-g", "3s", "payload", "log=signals", "leak=512", "sleep=2m")
	s.waitForFile("signals")
	task.waitForState(termSentPattern)
	task.killShim()
	task.wait()
	task.requireStatus(status.Failed, status.LimitReached, 137)
	expectEqual(t, "trigger", task.status.OOM.Trigger, status.ByThreshold)
	s.expectFile("signals", "SIGTERM\n")
}

func TestResultSurvivesAShimKilledDuringTheHook(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "64M", "--on-exit", "echo once >>hook; exec payload touch=ready sleep=2m", "--on-exit-timeout", "2s", "sh", "-c", "exit 3")
	task.waitForState(hookStartedPattern)
	task.killShim()
	task.wait()
	task.requireStatus(status.Failed, "", 3)
	expectEqual(t, "timed_out", task.status.Hook.TimedOut, true)
	s.expectFile("hook", "once\n")
}

// testRecoveryCommands checks that status, wait and recover each finish a task that
// program started, after its shim and watchdog were killed.
func testRecoveryCommands(t *testing.T, program string) {
	for _, test := range []struct {
		subcommand  string
		modes       []mode
		recoverTask func(*command)
	}{
		{"status", allModes, func(task *command) {
			expectContains(task, "stdout", task.requireOutput("oomshim", "status", task.statusFile), "killed")
		}},
		{"wait", allModes, func(task *command) {
			task.runOomshim("wait", task.statusFile).requireExitCode(125)
		}},
		{"recover", []mode{modeCgroup}, func(task *command) { // it finds tasks by their cgroups
			task.runOomshim("recover", "--parent", task.cgroupPath).requireExitCode(0)
		}},
	} {
		t.Run(test.subcommand, func(t *testing.T) {
			runInModes(t, test.modes, func(s *sandbox) {
				if test.subcommand == "recover" {
					s.skipUnlessCgroup()
				}
				s.program = program
				task := s.startRecoverableTask()
				task.killShimAndWatchdog()
				test.recoverTask(task)
				task.expectRecovered()
				expectEqual(s, "enforcement", *task.status.Enforcement, s.getExpectedEnforcement())
				expectMiB(s, "limit_bytes", task.status.Memory.LimitBytes, 128, 128)
			})
		})
	}
}

func TestCommandsRecoverATaskWhoseWatchdogWasKilledToo(t *testing.T) {
	t.Parallel()
	testRecoveryCommands(t, "oomshim")
}

// printPriority prints the nice value and the scheduling policy of the process that runs it.
const printPriority = `cut -d" " -f19,41 /proc/self/stat`

func TestNewRunTerminatesAStaleTaskAtItsStatusPath(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startRecoverableTask()
	task.killShimAndWatchdog()
	priority := s.requireOutput("oomshim", "run", "-m", "64M", "-s", task.statusFile, "sh", "-c", "test -e done && "+printPriority)
	expectEqual(t, "the new payload's priority", priority, s.requireOutput("sh", "-c", printPriority))
	task.wait()
	task.requireStatus(status.Finished, "", 0)
}

func TestRecoverIgnoresSupervisedTasks(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	supervised := s.startTask("-m", "64M", "payload", "log=signals", "touch=supervised", "wait=finish")
	s.waitForFile("supervised")
	stale := s.newCommand("oomshim", "run", "-m", "64M", "payload", "cleanup=done", "touch=ready", "sleep=2m").start()
	s.waitForFile("ready")
	stale.killShimAndWatchdog()
	output := s.requireOutput("oomshim", "recover", "--parent", s.cgroupPath)
	expectEqual(t, "recover's line count", strings.Count(output, "\n"), 1)
	stale.wait()
	s.expectCleanupCompleted()
	supervised.finish()
	supervised.requireSuccess()
	s.expectFile("signals", "")
}

// alterStateValues changes the first character of each value of key in the state
// file, to simulate a reboot, another host or a reused PID.
func (c *command) alterStateValues(key string) {
	c.Helper()
	parts := strings.Split(c.readFile(c.getStateFile()), key)
	if len(parts) < 2 {
		c.Fatalf("the state file has no %s", key)
	}
	for i := 1; i < len(parts); i++ {
		digit := "9"
		if strings.HasPrefix(parts[i], digit) {
			digit = "8"
		}
		parts[i] = digit + parts[i][1:]
	}
	c.writeFile(c.getStateFile(), strings.Join(parts, key))
}

func TestRecoveryIgnoresAReusedPIDAndAnotherHost(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	task := s.startReadyTask("-m", "64M", "payload", "log=signals", "touch=ready", "wait=finish")
	task.queryStatus()
	task.killShimAndWatchdog()
	original := s.readFile(task.getStateFile())

	task.alterStateValues(stateHostKey)
	task.alterStateValues(stateBootIDKey)
	expectEqual(t, "the state of another host's task", task.queryStatus().State, status.Running)

	s.writeFile(task.getStateFile(), original)
	task.alterStateValues(stateStartTimeKey)
	expectEqual(t, "reason", getReason(task.queryStatus()), status.ExecutorTerminated)
	task.finish()
	s.expectFile("signals", "")
}

func TestStatusShowsCurrentUsage(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.startReadyTask("-m", "128M", "payload", "sleep=100ms", "alloc=50", "touch=ready", "wait=finish")
		waitUntil(s, "use_bytes is 49 MiB", func() bool { return *task.queryStatus().Memory.UsageBytes >= 49<<20 })
		if running := task.queryStatus(); running.State != status.Running || running.ExitCode != nil || running.Memory.History == nil {
			s.Errorf("expected a running status with a history: %+v", running)
		}
		task.finish()
		task.requireSuccess()
		s.expectFile(task.statusFile, s.requireOutput("oomshim", "status", "--json", task.statusFile))
	})
}

func TestWaitReturnsTheFirstFailureInArgumentOrder(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	timedOut := s.runOomshim("wait", "--timeout", "50ms", "a.json")
	timedOut.requireExitCode(124)
	expectContains(t, "stderr", timedOut.stderr.String(), "a.json")

	waiter := s.newCommand("oomshim", "wait", "a.json", "later/b.json", "c.json", "a.json").start()
	s.runScript(`oomshim run -m 64M -s c.json sh -c 'exit 4'; oomshim run -m 64M -s a.json true
		mkdir later; oomshim run -m 64M -s later/b.json sh -c 'sleep 0.2; exit 3'`)
	waiter.wait()
	waiter.requireExitCode(3)

	s.writeFile("notes.txt", "not a status")
	s.runOomshim("wait", "notes.txt").requireExitCode(125)
	s.runOomshim("status", "missing.json").requireExitCode(125)
}
