package e2e

import (
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/oomshim/oomshim/shim/status"
)

// The prefixes of a watchdog's /proc/PID/cmdline.
const (
	watchdogShellCmdline         = "oomshim-watchdog/sh\x00"
	watchdogGoCmdline            = "oomshim\x00watchdog\x00"
	releasedWatchdogShellCmdline = "oomshim-guardian\x00"
	releasedWatchdogGoCmdline    = "oomshim\x00guard\x00"
)

// The parts of the state file that tests depend on. The format is private to
// oomshim, but no command shows when a checkpoint has been written.
var (
	termSentPattern    = regexp.MustCompile(`"term_delivered":true`)
	mainProcessPattern = regexp.MustCompile(`"[Mm]ain":{"pid":[1-9]`)
	hookStartedPattern = regexp.MustCompile(`"hook_process":{"pid":[1-9]`)

	releasedTermSentPattern = regexp.MustCompile(`"Signalled":true`)
)

// Each of these is followed by the first character of its value. A string is stored as a Go literal.
const (
	stateHostKey      = `"host":"\"`
	stateBootIDKey    = `"boot":"\"`
	stateStartTimeKey = `"start":`
)

func isWatchdog(pid int) bool {
	cmdline := readProcFile(pid, "cmdline")
	prefixes := []string{watchdogShellCmdline, watchdogGoCmdline, releasedWatchdogShellCmdline, releasedWatchdogGoCmdline}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(cmdline, prefix) })
}

// waitForWatchdogOf waits until the watchdog of the shim with shimPID is sleeping, and returns its PID.
func (s *sandbox) waitForWatchdogOf(shimPID int) int {
	s.Helper()
	var watchdogPID int
	waitUntil(s, "the watchdog is sleeping", func() bool {
		for _, watchdogPID = range s.listProcesses() {
			process := readProcessStatus(watchdogPID)
			if process.parentPID == shimPID && process.isSleeping && isWatchdog(watchdogPID) {
				return true
			}
		}
		return false
	})
	return watchdogPID
}

func (c *command) waitForWatchdog() int {
	c.Helper()
	return c.waitForWatchdogOf(c.cmd.Process.Pid)
}

// killProcess sends SIGKILL and waits until the process has exited.
func (s *sandbox) killProcess(pid int) {
	s.Helper()
	requireNoError(s, syscall.Kill(pid, syscall.SIGKILL))
	waitUntil(s, "the killed process has exited", func() bool { return readProcessStatus(pid).hasExited })
}

// killShim does not reap the shim, because its task still has its stdout open.
func (c *command) killShim() {
	c.Helper()
	c.killProcess(c.cmd.Process.Pid)
}

func (c *command) killShimAndWatchdog() {
	c.Helper()
	c.killWatchdogAndShim(c.cmd.Process.Pid)
}

// killWatchdogAndShim stops the shim first, so that it does not replace its watchdog.
func (s *sandbox) killWatchdogAndShim(shimPID int) {
	s.Helper()
	watchdogPID := s.waitForWatchdogOf(shimPID)
	requireNoError(s, syscall.Kill(shimPID, syscall.SIGSTOP))
	waitUntil(s, "the shim has stopped", func() bool { return strings.Contains(readProcFile(shimPID, "status"), "(stopped)") })
	s.killProcess(watchdogPID)
	s.killProcess(shimPID)
}

func (c *command) getStateFile() string { return "." + c.statusFile + ".running" }

// waitForRecordedPayload also returns for a task that has finished.
func (c *command) waitForRecordedPayload() {
	c.Helper()
	waitUntil(c, "the state file names the payload", func() bool {
		return mainProcessPattern.MatchString(c.readFile(c.getStateFile())) || !c.fileExists(c.getStateFile())
	})
}

func (c *command) waitForState(pattern *regexp.Regexp) {
	c.Helper()
	waitUntil(c, "the state file matches "+pattern.String(), func() bool { return pattern.MatchString(c.readFile(c.getStateFile())) })
}

// recordingHook saves its stdin to hook-stdin.json, appends its variables to the file "hook", and exits with 5.
const recordingHook = `cat >hook-stdin.json; echo "$OOMSHIM_ID $OOMSHIM_STATE $OOMSHIM_REASON $OOMSHIM_EXIT_CODE" >>hook; exit 5`

// startRecoverableTask starts an idle task of two processes, for expectRecovered to check.
func (s *sandbox) startRecoverableTask(flags ...string) *command {
	s.Helper()
	return s.startReadyTask(slices.Concat(
		[]string{"-m", "128M", "--id", "stale", "--on-exit", recordingHook},
		flags,
		[]string{"sh", "-c", "payload cleanup=done touch=ready sleep=2m; true"})...)
}

// expectRecovered checks that another process terminated the task gracefully, ran its hook once and wrote its status.
func (c *command) expectRecovered() {
	c.Helper()
	c.wait()
	c.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	c.expectCleanupCompleted()
	c.expectFile("hook", "stale TASK_FAILED REASON_EXECUTOR_TERMINATED 125\n")
}
