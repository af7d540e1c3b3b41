//go:build !guest

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// expectRefused checks for a one-line refusal that names limit, and that the payload has not created the file "ready".
func (c *command) expectRefused(limit string) {
	c.Helper()
	c.requireResult(status.Failed, status.LaunchFailed, 125)
	expectContains(c, "stderr", c.stderr.String(), limit, "ulimit")
	expectEqual(c, "the stderr line count", strings.Count(c.stderr.String(), "\n"), 1)
	c.expectNoFile("ready")
}

func TestLowDescriptorLimitIsRefusedOrSufficient(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "prlimit")
	s := newSandbox(t, modeCgroup)
	s.writeFile("spec.json", `{"memory": "64M"}`)
	var task *command
	limit := 20
	for ; ; limit++ { // the first limit that is accepted must be enough for every feature
		s.wrapperArgv = []string{"prlimit", fmt.Sprint("--nofile=", limit)}
		task = s.runTask("-m", "64M", "--events", "events", "touch", "ready")
		if task.exitCode == 0 {
			break
		}
		task.expectRefused("RLIMIT_NOFILE")
	}
	s.removeFiles("ready")
	task = s.startReadyTask("--spec", "spec.json", "--watch", "--events", "events", "--term-at", "32M", "--on-exit", "echo ran >hook",
		"payload", "cleanup=cleaned", "touch=ready", "sleep=800ms", "alloc=40", "sleep=2m") // v1 notifications are registered at 0.6 s
	task.wait()
	task.expectGracefulOOM(s.getExpectedEnforcement(), "cleaned")
	s.expectFile("hook", "ran\n")
	t.Log("the lowest accepted limit is", limit)
}

func TestLowProcessLimitIsRefusedOrSufficient(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t)
	skipUnlessInstalled(t, "prlimit", "setpriv", "python3")
	s := newSandbox(t, modeSampled)
	s.env = []string{"OOMSHIM_RUNTIME_DIR=" + s.dir}
	uid := strconv.Itoa(100_000 + rand.IntN(1_000_000)) // the limit counts all of a user's processes
	setProcessLimit := func(limit string) {
		s.wrapperArgv = []string{"setpriv", "--reuid", uid, "--regid", uid, "--clear-groups", "--inh-caps=-all", "prlimit", "--nproc=" + limit}
	}
	setProcessLimit("10")
	s.runTask("-m", "256M", "touch", "ready").expectRefused("RLIMIT_NPROC")

	// The payload starts threads until the limit refuses one, so the shim can create none either.
	const payload = `
import threading, time
try:
    for _ in range(40):
        threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
except RuntimeError:
    print("limit reached", flush=True)
    open("ready", "w")
    time.sleep(60)`
	setProcessLimit("32")
	task := s.startReadyTask("-v", "-m", "256M", "--events", "events", "--on-exit", "echo ran >hook", "python3", "-c", payload)
	task.terminate()
	task.requireResult(status.Killed, "", 143)
	expectEqual(t, "stdout", task.stdout.String(), "limit reached\n")
	s.expectFile("hook", "ran\n")
}

func TestGoRuntimeNeedsAGibibyteOfAddressSpace(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "prlimit")
	s := newSandbox(t, modeCgroup)
	s.wrapperArgv = []string{"prlimit", "--core=0", fmt.Sprint("--as=", 512<<20)}
	expectContains(t, "stderr", s.runTask("-m", "64M", "touch", "ready").stderr.String(), "fatal error")
	s.expectNoFile("ready")
	s.wrapperArgv = []string{"prlimit", fmt.Sprint("--as=", 1<<30)}
	s.runTask("-m", "64M", "--on-exit", "true", "sleep", "0.3").requireSuccess()
}

func (c *command) setSoftDescriptorLimit(limit int) {
	c.Helper()
	c.requireOutput("prlimit", "--pid", strconv.Itoa(c.cmd.Process.Pid), fmt.Sprintf("--nofile=%d:", limit))
}

func TestUnreadableProcessListIsReportedAndRetried(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "prlimit")
	s := newSandbox(t, modeCgroup)
	stderr, err := os.Create(s.resolvePath("stderr"))
	requireNoError(t, err)
	defer stderr.Close()
	task := s.newTask("-m", "64M", "sh", "-c", "payload cleanup=done touch=ready sleep=2m & payload wait=finish")
	task.cmd.Stderr = stderr
	task.start()
	s.waitForFile("ready")
	task.waitForWatchdog()
	task.setSoftDescriptorLimit(3)
	s.touchFile("finish")
	waitUntil(t, "the error is reported", func() bool { return strings.Contains(s.readFile("stderr"), "too many open files") })
	s.expectNoFile(task.statusFile)
	task.setSoftDescriptorLimit(1000)
	task.wait()
	task.requireResult(status.Finished, "", 0)
	expectContains(t, "problems", strings.Join(task.status.Problems, " "), "too many open files")
	expectEqual(t, "leftover_processes", task.status.Payload.LeftoverProcesses, 1)
	s.expectCleanupCompleted()
}
