//go:build !guest

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestInspectorsEnvironmentAndDescriptorsNeverReachAHook(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t)
	const hook = `env -u PWD -u SHLVL -u _ >environment; ls /proc/self/fd >descriptors; echo from the hook`
	for name, test := range map[string]struct {
		inspector string
		flags     []string
		account   string
	}{
		"status":  {"status --json status-1.json", []string{"--user", "nobody"}, "HOME=/nonexistent LOGNAME=nobody USER=nobody"},
		"wait":    {"wait status-1.json", nil, "HOME=/root LOGNAME=root USER=root"},
		"recover": {`recover --parent "$CGROUP"`, []string{"--user", "1234"}, "HOME=/ LOGNAME=1234 USER=1234"},
		"run":     {"run -m 64M -s status-1.json true", []string{"--user", "nobody"}, "HOME=/nonexistent LOGNAME=nobody USER=nobody"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			s.skipUnlessCgroup()
			s.env = []string{"LAUNCHER=x"}
			task := s.startReadyTask(slices.Concat(test.flags, []string{"-m", "64M", "--id", "a", "--env", "GIVEN=y", "--on-exit", hook, "payload", "touch=ready", "sleep=2m"})...)
			task.killShimAndWatchdog()
			s.env = []string{"SECRET=x", "HOME=/secret", "CGROUP=" + s.cgroupPath}
			inspector := s.runScript("exec oomshim " + test.inspector + " 5<ready 20<ready")
			task.wait()
			expected := strings.Fields(test.account + " GIVEN=y OOMSHIM_EXIT_CODE=125 OOMSHIM_ID=a OOMSHIM_REASON=REASON_EXECUTOR_TERMINATED OOMSHIM_STATE=TASK_FAILED" +
				" PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
			actual := strings.Fields(s.readFile("environment"))
			slices.Sort(expected)
			slices.Sort(actual)
			expectEqual(t, "the hook's environment", strings.Join(actual, " "), strings.Join(expected, " "))
			s.expectFile("descriptors", "0\n1\n2\n3\n") // ls reads the directory with 3
			expectContains(t, "stderr", inspector.stderr.String(), "from the hook")
			expectNotContains(t, "stdout", inspector.stdout.String(), "from the hook")
			if name == "status" {
				s.expectFile(task.statusFile, inspector.stdout.String())
			}
			if name != "run" { // that replaces the status
				expectContains(t, "problems", strings.Join(task.status.Problems, " "), "the hook got only --env")
			}
		})
	}
}

func TestWatchdogsHookHasTheLaunchersEnvironment(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t)
	s := newSandbox(t, modeCgroup)
	s.makeDirectory("private", 0o700) // the hook's user may not enter the working directory
	task := s.newScript(`cd private; LAUNCHER=x exec oomshim run -m 64M -s ../status.json --user nobody --on-exit 'echo "$LAUNCHER"' payload "touch=$OLDPWD/ready" sleep=2m`).start()
	s.waitForFile("ready")
	task.waitForWatchdog()
	task.killShim()
	task.wait()
	task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	expectEqual(t, "stdout", task.stdout.String(), "x\n")
	expectEqual(t, "the problem count", len(task.status.Problems), 0)
}

func TestHookHasTheCallersDescriptorsAndNoOthers(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.runScript(`oomshim run -m 64M -s status.json --on-exit 'echo 3 >&3; echo 5 >&5; ls /proc/self/fd' true 3>hook 5>&3`)
	task.requireSuccess()
	s.expectFile("hook", "3\n5\n")
	expectEqual(t, "the hook's descriptors", task.stdout.String(), s.requireOutput("sh", "-c", "ls /proc/self/fd 3>hook 5>&3"))
}

func TestRecoverWritesTheStatusAfterAKillDuringTheHook(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	task := s.startReadyTask("-m", "64M", "--on-exit", "echo once >>hook; exec payload touch=ready wait=finish", "sh", "-c", "exit 3")
	task.killShimAndWatchdog()
	s.touchFile("finish")
	expectContains(t, "stdout", s.requireOutput("oomshim", "recover", "--parent", s.cgroupPath), task.statusFile)
	task.wait()
	task.requireStatus(status.Failed, "", 3)
	s.expectFile("hook", "once\n")
}

func TestWaitReturnsAtItsTimeoutAndTheRecoveryContinues(t *testing.T) {
	t.Parallel()
	for _, timeout := range []string{"0", "200ms"} {
		t.Run(timeout, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			// The grace period is longer than commandTimeout, so wait cannot have waited for it.
			task := s.startReadyTask("-m", "64M", "-g", "10m", "--on-exit", `echo "ran$SECRET" >>hook`, "payload", "log=signals", "touch=ready", "wait=finish")
			task.killShimAndWatchdog()
			s.env = []string{"SECRET=x"}
			s.runOomshim("wait", "--timeout", timeout, task.statusFile).requireExitCode(124)
			waitUntil(t, "the task has SIGTERM", func() bool { return s.readFile("signals") != "" })
			task.finish()
			s.waitForStatusFile(task.statusFile).requireStatus(status.Failed, status.ExecutorTerminated, 125)
			s.expectFile("hook", "ran\n")
		})
	}
}

func TestHookOutlivesTheInspectorThatStartedIt(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	const hook = "touch started; until test -e finish; do sleep 0.01; done; seq 100000 && echo once >>hook"
	task := s.startReadyTask("-m", "64M", "--on-exit", hook, "--on-exit-timeout", "10m", "payload", "touch=ready", "sleep=2m")
	task.killShimAndWatchdog()
	inspector := s.newCommand("oomshim", "wait", task.statusFile).start()
	s.waitForFile("started")
	inspector.sendSignal(syscall.SIGKILL)
	inspector.wait() // it returns only if no other process has the inspector's stdout or stderr
	task.finish()
	s.waitForStatusFile(task.statusFile).requireStatus(status.Failed, status.ExecutorTerminated, 125)
	s.expectFile("hook", "once\n")
}

// startTaskWithShell starts an idle task in a mount namespace whose /bin/sh is the program called shell.
func (s *sandbox) startTaskWithShell(shell, flags string) *command {
	s.Helper()
	skipUnlessRoot(s)
	skipUnlessInstalled(s, "unshare", "mount", shell)
	task := s.newScript(`exec unshare --mount bash -c 'mount --bind "$(type -P ` + shell + `)" "$(realpath /bin/sh)" &&
		exec oomshim run -m 64M -s status.json ` + flags + ` payload cleanup=done touch=ready sleep=2m'`).start()
	s.waitForFile("ready")
	return task
}

func TestWatchdogAndHookWorkWithBusyBox(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startTaskWithShell("busybox", `--on-exit "echo ran >>hook"`)
	expectContains(t, "the watchdog's cmdline", readProcFile(task.waitForWatchdog(), "cmdline"), watchdogShellCmdline)
	task.killShim()
	task.wait()
	task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	expectNotContains(t, "stderr", task.stderr.String(), "applet")
	s.expectFile("hook", "ran\n")
}

func TestWatchdogReplacesAShellThatExitsAtOnce(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startTaskWithShell("false", "")
	waitUntil(t, "the watchdog has no shell", func() bool { return readProcFile(task.waitForWatchdog(), "cmdline") == watchdogGoCmdline })
	task.killShim()
	task.wait()
	task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	s.expectCleanupCompleted()
}

func TestKilledWatchdogIsReplaced(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.startRecoverableTask()
		task.queryStatus()
		s.killProcess(task.waitForWatchdog())
		task.waitForWatchdog()
		task.killShim()
		task.expectRecovered()
	})
}
