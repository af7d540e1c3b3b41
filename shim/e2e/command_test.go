package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

// command is one process in a sandbox, usually a shim.
type command struct {
	*sandbox
	argv           []string
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	statusFile     string

	// The following fields are set by wait. exitCode is -1 if exitSignal killed
	// the process, and status is zero if statusFile does not exist.
	exitCode   int
	exitSignal syscall.Signal
	status     status.Status
}

// newCommand returns an unstarted command that joins the sandbox's cgroups and then executes argv.
func (s *sandbox) newCommand(argv ...string) *command {
	shellArgs := []string{"-ec", s.buildJoinScript() + `exec "$@"`, "sh"}
	c := &command{sandbox: s, argv: argv, cmd: exec.Command("sh", slices.Concat(shellArgs, s.wrapperArgv, argv)...)}
	c.cmd.Dir = s.dir
	c.cmd.Env = slices.Concat(os.Environ(), s.env, []string{s.envMarker})
	c.cmd.Stdout = &c.stdout
	c.cmd.Stderr = &c.stderr
	c.cmd.WaitDelay = commandTimeout
	return c
}

// newTask returns an unstarted "oomshim run" in the sandbox's mode, with a status file of its own.
func (s *sandbox) newTask(args ...string) *command {
	s.Helper()
	s.taskCount++
	statusFile := fmt.Sprintf("status-%d.json", s.taskCount)
	argv := []string{s.program, "run", "-s", statusFile}
	if index := slices.Index(args, "-m"); index >= 0 && s.mode.isInherited() {
		s.setMemoryLimit(args[index+1])
	}
	if s.mode == modeSampled {
		argv = append(argv, "--enforce", "sampled")
	}
	c := s.newCommand(append(argv, args...)...)
	c.statusFile = statusFile
	return c
}

// newScript returns an unstarted bash script whose status file is status.json.
func (s *sandbox) newScript(script string) *command {
	s.Helper()
	skipUnlessInstalled(s, "bash")
	c := s.newCommand("bash", "-c", script)
	c.statusFile = "status.json"
	return c
}

func (s *sandbox) startTask(args ...string) *command {
	s.Helper()
	return s.newTask(args...).start()
}

// startReadyTask starts a task and waits until its payload has created the file "ready". Without
// a cgroup it also waits until the shim has recorded the payload, which a recovery would otherwise miss.
func (s *sandbox) startReadyTask(args ...string) *command {
	s.Helper()
	c := s.startTask(args...)
	s.waitForFile("ready")
	if s.mode != modeCgroup {
		c.waitForRecordedPayload()
	}
	return c
}

func (s *sandbox) runTask(args ...string) *command {
	s.Helper()
	return s.newTask(args...).run()
}

func (s *sandbox) runScript(script string) *command {
	s.Helper()
	return s.newScript(script).run()
}

// runOomshim runs any subcommand of the build under test.
func (s *sandbox) runOomshim(args ...string) *command {
	s.Helper()
	return s.newCommand(append([]string{"oomshim"}, args...)...).run()
}

// requireOutput runs a command that must exit with 0, and returns its stdout.
func (s *sandbox) requireOutput(argv ...string) string {
	s.Helper()
	c := s.newCommand(argv...).run()
	c.requireExitCode(0)
	return c.stdout.String()
}

// waitForStatusFile loads the status of a task that is not a child of the test.
func (s *sandbox) waitForStatusFile(name string) *command {
	s.Helper()
	s.waitForFile(name)
	c := &command{sandbox: s, statusFile: name}
	c.loadStatus()
	return c
}

// detachOutput stops capturing stdout and stderr, so that wait returns even if a descendant outlives the process.
func (c *command) detachOutput() {
	c.cmd.Stdout = nil
	c.cmd.Stderr = nil
}

func (c *command) start() *command {
	c.Helper()
	requireNoError(c, c.cmd.Start())
	return c
}

func (c *command) run() *command {
	c.Helper()
	c.start()
	c.wait()
	return c
}

// wait waits until the process has exited and its output is closed, and loads its status.
func (c *command) wait() {
	c.Helper()
	timer := time.AfterFunc(commandTimeout, func() { _ = c.cmd.Process.Kill() })
	_ = c.cmd.Wait() // ProcessState has the result
	if !timer.Stop() {
		c.Errorf("run %.400q: timed out after %s", c.argv, commandTimeout)
	}
	c.exitCode = c.cmd.ProcessState.ExitCode()
	if waitStatus, ok := c.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && waitStatus.Signaled() {
		c.exitSignal = waitStatus.Signal()
	}
	c.loadStatus()
}

func (c *command) sendSignal(sig syscall.Signal) {
	c.Helper()
	requireNoError(c, c.cmd.Process.Signal(sig))
}

// terminate sends SIGTERM and waits.
func (c *command) terminate() {
	c.Helper()
	c.sendSignal(syscall.SIGTERM)
	c.wait()
}

// finish creates the file "finish", which releases a payload's wait=finish step, and waits.
func (c *command) finish() {
	c.Helper()
	c.touchFile("finish")
	c.wait()
}

// loadStatus reads statusFile, if it exists.
func (c *command) loadStatus() {
	c.Helper()
	text := c.readFile(c.statusFile)
	if text == "" {
		return
	}
	var err error
	c.status, err = status.Decode([]byte(text))
	if err != nil {
		c.Errorf("%v: %q", err, text)
	}
}

// queryStatus returns what "oomshim status --json" prints, once that includes the payload's PID.
func (c *command) queryStatus() status.Status {
	c.Helper()
	var current status.Status
	waitUntil(c, "the status has a payload PID", func() bool {
		current = decodeJSON[status.Status](c, c.requireOutput("oomshim", "status", "--json", c.statusFile))
		return current.Payload.PID != nil
	})
	return current
}

func (c *command) signalPayload(sig syscall.Signal) {
	c.Helper()
	requireNoError(c, syscall.Kill(*c.queryStatus().Payload.PID, sig))
}

func (c *command) requireExitCode(expected int) {
	c.Helper()
	if c.exitCode != expected {
		c.Fatalf("%s, expected exit code %d\n%s", c.cmd.ProcessState, expected, c)
	}
}

// requireStatus checks the result in the status file. An empty reason means null.
func (c *command) requireStatus(state status.State, reason status.Reason, exitCode int) {
	c.Helper()
	if c.status.State != state || getReason(c.status) != reason || *c.status.ExitCode != exitCode {
		c.Fatalf("expected state %s, reason %q and exit code %d\n%s", state, reason, exitCode, c)
	}
}

// requireResult checks the status file and the process's exit code.
func (c *command) requireResult(state status.State, reason status.Reason, exitCode int) {
	c.Helper()
	c.requireStatus(state, reason, exitCode)
	c.requireExitCode(exitCode)
}

// requireSuccess checks that the task exited with 0, unsignalled and with nothing on stderr.
func (c *command) requireSuccess() {
	c.Helper()
	c.requireResult(status.Finished, "", 0)
	if c.status.Termination != nil || c.stderr.Len() > 0 {
		c.Errorf("expected no termination and an empty stderr\n%s", c)
	}
}

// requireLimitOOM checks for an OOM termination at the task's limit, and returns its details.
func (c *command) requireLimitOOM(trigger status.Trigger, graceful bool) status.OOM {
	c.Helper()
	c.requireResult(status.Failed, status.LimitReached, 137)
	oom := requireNonNil(c, "oom", c.status.OOM)
	if oom.Trigger != trigger || oom.Graceful != graceful {
		c.Fatalf("expected trigger %s and graceful %t\n%s", trigger, graceful, c)
	}
	return oom
}

// expectGracefulOOM checks the status file for a graceful OOM termination with no
// problems, and that the payload's cleanup wrote cleanupFile.
func (c *command) expectGracefulOOM(enforcement status.Enforcement, cleanupFile string) {
	c.Helper()
	c.requireStatus(status.Failed, status.LimitReached, 137)
	oom := requireNonNil(c, "oom", c.status.OOM)
	if !oom.Graceful || *c.status.Enforcement != enforcement || len(c.status.Problems) > 0 {
		c.Errorf("expected a graceful shutdown under %s\n%s", enforcement, c)
	}
	c.expectFile(cleanupFile, cleanupOutput)
}

func (c *command) String() string {
	return fmt.Sprintf("command: %.400q\nstdout: %.2000s\nstderr: %.2000s\nstatus: %s", c.argv, &c.stdout, &c.stderr, c.readFile(c.statusFile))
}

// getReason returns an empty reason for null.
func getReason(s status.Status) status.Reason {
	if s.Reason == nil {
		return ""
	}
	return *s.Reason
}

// decodeLastLine decodes the status that a shim appended to a stream.
func (s *sandbox) decodeLastLine(stream string) status.Status {
	s.Helper()
	lines := strings.Split(strings.TrimSpace(stream), "\n")
	return decodeJSON[status.Status](s, lines[len(lines)-1])
}

// runInMountNamespace runs a bash script with -e in a new mount namespace.
func (s *sandbox) runInMountNamespace(script string) *command {
	s.Helper()
	skipUnlessRoot(s)
	skipUnlessInstalled(s, "unshare", "mount")
	s.writeFile("script", script)
	return s.runScript("exec unshare --mount bash -e script")
}
