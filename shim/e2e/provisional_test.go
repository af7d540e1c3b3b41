package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// newTerminationLogTask returns an unstarted task of nobody's whose status is written in
// place, under a limit of 64 MiB. On cgroup v2 that limit has memory.oom.group.
func newTerminationLogTask(t *testing.T, args ...string) *command {
	t.Helper()
	s := newSandbox(t, modeInherited)
	s.setMemoryLimit("64M")
	if isCgroupV2 {
		s.writeFile(s.cgroupDir+"/memory.oom.group", "1")
	}
	s.makeDirectory("read-only", 0o755)
	s.touchFile("read-only/log")
	requireNoError(t, syscall.Chmod(s.resolvePath("read-only/log"), 0o666))
	task := s.newCommand(slices.Concat([]string{"oomshim", "run", "-s", "read-only/log"}, args)...)
	task.statusFile = "read-only/log"
	return task
}

func expectValidStatus(t testing.TB, text string) {
	t.Helper()
	expectValidJSON(t, loadSchema(t, "status"), text)
}

func TestTerminationLogIsProvisionalOnlyInAnOOMGroup(t *testing.T) {
	t.Parallel()
	task := newTerminationLogTask(t, "sh", "-c", "cp read-only/log first; exec payload touch=ready wait=finish").start()
	task.waitForFile("ready")
	if isCgroupV2 {
		first := task.waitForStatusFile("first")
		first.requireStatus(status.Failed, status.ExecutorTerminated, 125)
		expectEqual(t, "provisional at the launch", first.status.Provisional, true)
		expectValidStatus(t, task.readFile("first"))
	} else {
		task.expectFile("first", "")
	}
	task.runOomshim("wait", "--timeout", "100ms", task.statusFile).requireExitCode(124)
	waiter := task.newCommand("oomshim", "wait", task.statusFile).start()
	task.finish()
	task.requireSuccess()
	expectEqual(t, "provisional at the end", task.status.Provisional, false)
	waiter.wait()
	waiter.requireExitCode(0)
}

// expectStatusAfterKernelKill checks a task under whose limit the kernel has killed. groupReason applies on cgroup v2.
func (c *command) expectStatusAfterKernelKill(groupReason status.Reason) {
	c.Helper()
	expectEqual(c, "provisional", c.status.Provisional, isCgroupV2)
	expectValidStatus(c, c.readFile(c.statusFile))
	if isCgroupV2 {
		expectEqual(c, "reason", getReason(c.status), groupReason)
		expectEqual(c, "the shim's signal", c.exitSignal, syscall.SIGKILL)
		expectContains(c, "message", c.status.Message, "memory.oom.group")
	}
}

func TestTerminationLogHasAStatusAfterAKernelKill(t *testing.T) {
	newTerminationLogTask(t, "--term-at", "off", "payload", "alloc=128").run().expectStatusAfterKernelKill(status.ExecutorTerminated)
}

func TestTerminationLogHasTheMemoryReasonAfterAKernelKillInTheGracePeriod(t *testing.T) {
	task := newTerminationLogTask(t, "--term-at", "24M", "-g", "3m", "payload", "log=signals", "alloc=28", "wait=finish").start()
	waitUntil(t, "the payload has got SIGTERM", func() bool { return task.readFile("signals") != "" })
	waitUntil(t, "the memory reason is written", func() bool {
		return !isCgroupV2 || strings.Contains(task.readFile(task.statusFile), string(status.LimitReached))
	})
	task.newCommand("sh", "-c", "echo 1000 >/proc/self/oom_score_adj; exec payload alloc=128").run() // it is outside the task, and so not throttled
	task.finish()
	task.expectStatusAfterKernelKill(status.LimitReached)
}

func TestPropagationInAnOOMGroupKeepsTheFinalStatusAndTheReport(t *testing.T) {
	task := newTerminationLogTask(t, buildPropagationArgs("--on-exit", "touch hook")...).run()
	task.requireStatus(status.Failed, status.LimitReached, 137)
	expectEqual(t, "provisional", task.status.Provisional, false)
	expectEqual(t, "graceful", task.status.OOM.Graceful, true)
	expectEqual(t, "the shim's signal", task.exitSignal, selectByCgroupVersion(0, syscall.SIGKILL))
	expectContains(t, "stderr", task.stderr.String(), task.status.Message)
	task.expectFile("hook", "")
}
