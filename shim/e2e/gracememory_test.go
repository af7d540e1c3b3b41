package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// debianPython is the interpreter for which Debian's pandas is installed.
const debianPython = "/usr/bin/python3"

var pandasLeaker = leaker{name: "pandas merges", program: debianPython, args: "{bin}/merge.py {max} done"}

// requireOOMWithinGraceMemory checks what holds in every run: SIGTERM came first, and
// usage stayed within the limit and the grace memory.
func (c *command) requireOOMWithinGraceMemory(limitMiB, graceMemoryMiB float64) {
	c.Helper()
	c.requireResult(status.Failed, status.LimitReached, 137)
	expectEqual(c, "trigger", requireNonNil(c, "oom", c.status.OOM).Trigger, status.ByThreshold)
	expectMiB(c, "limit_bytes", c.status.Memory.LimitBytes, limitMiB, limitMiB)
	expectMiB(c, "grace_memory_bytes", c.status.Memory.GraceMemoryBytes, graceMemoryMiB, graceMemoryMiB+1)
	expectMiB(c, "peak_bytes", c.status.Memory.PeakBytes, 0, limitMiB+graceMemoryMiB+1)
}

func TestLimitIsRaisedOnlyForTheTermination(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "512M", "--grace-memory", "128M", "-g", "1m",
		"payload", "log=signals", "alloc=488", "touch=ready", "wait=grow", "alloc=16", "wait=signals", "alloc=16", "touch=above", "wait=finish")
	waitUntil(t, "the threshold is raised", func() bool { return *task.queryStatus().Memory.TermAtBytes > 490<<20 })
	expectEqual(t, "the kernel's limit at 96%", s.readKernelLimitMiB(), 512)
	s.expectNoFile("signals")

	s.touchFile("grow")
	s.waitForFile("above")
	if limitMiB := s.readKernelLimitMiB(); limitMiB <= 512 || limitMiB >= 512+128 {
		t.Errorf("the kernel's limit is %d MiB, expected a step between 512 and 640", limitMiB)
	}
	expectEqual(t, "oom_score_adj", readProcFile(*task.queryStatus().Payload.PID, "oom_score_adj"), "1000\n")
	task.finish()
	task.requireOOMWithinGraceMemory(512, 128)
	expectMiB(t, "grace_memory_used_bytes", &task.status.Termination.GraceMemoryUsedBytes, 1, 16)
	expectContains(t, "message", task.status.Message, "of grace memory")
}

func TestLargeCleanupNeedsGraceMemory(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "256M", "-g", selectByMachine("1s", "6s"), "leak", "threads", "1", "512", "done", "30")
	oom := task.requireLimitOOM(status.ByThreshold, false)
	expectContains(t, "advice", oom.Advice, "--grace-memory auto")
	expectMiB(t, "peak_bytes", task.status.Memory.PeakBytes, 0, 256)

	task = s.runTask("-m", "256M", "-g", defaultGrace, "--grace-memory", "auto", "leak", "threads", "1", "512", "done", "30")
	task.requireOOMWithinGraceMemory(256, 85)
	task.expectGracefulOOM(s.getExpectedEnforcement(), "done")
	if task.status.Termination.ThrottledSeconds == 0 {
		t.Errorf("expected the leak to be throttled\n%s", task)
	}
}

// At the promised rate of 95%, more than 3 of the 6 runs fail with a probability of 9e-5.
func TestCleanupCompletesWithGraceMemory(t *testing.T) {
	const maxFailures = 3
	tests := []leaker{{name: "one call", program: "leak", args: "populate 1 $(({limit} * 11 / 10)) done"}}
	for _, collector := range selectByMachine([]string{"Serial", "Parallel", "G1"}, []string{"Serial"}) {
		tests = append(tests, leaker{name: collector, program: "java", args: "-XX:+Use" + collector + "GC -Xms8m -Xmx2g -cp {bin} Leak 100 {max} done"})
	}
	if !inGuest {
		skipUnless(t, exec.CommandContext(t.Context(), debianPython, "-c", "import pandas").Run() == nil, "python3-pandas is not installed")
		tests = append(tests, pandasLeaker, leakers[1])
	}
	failureCount := 0
	for _, l := range tests {
		t.Run(l.name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			task := s.runTask(append([]string{"--grace-memory", "auto"}, s.prepareLeaker(l, 384)...)...)
			task.requireOOMWithinGraceMemory(384, 128)
			if !task.status.OOM.Graceful || s.readFile("done") != cleanupOutput {
				failureCount++
				t.Logf("the cleanup did not complete\n%s", task)
			}
		})
	}
	if failureCount > min(maxFailures, len(tests)-1) {
		t.Errorf("the cleanup failed in %d of %d runs", failureCount, len(tests))
	}
}

func TestProgramsThatSizeThemselvesToTheLimitFinishWithGraceMemory(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.runTask("-m", "256M", "--grace-memory", "auto", "--env", "GOMEMLIMIT=243MiB", "payload", "cache=200").requireSuccess()
	if !inGuest { // sorting takes minutes under emulation
		s.runScript("seq 7000000 >numbers").requireExitCode(0)
		task := s.runTask("-m", "256M", "--grace-memory", "auto", "--env", "LC_ALL=C", "sort", "-S", "240M", "-T", ".", "-o", "sorted", "numbers")
		task.requireSuccess()
		expectMiB(t, "peak_unreclaimable_bytes", task.status.Memory.PeakUnreclaimableBytes, 231, 256)
	}
}

func TestTmpfsGetsNoGraceMemory(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	task := newSandbox(t, modeCgroup).runTask("-m", "256M", "-g", defaultGrace, "--grace-memory", "auto", "leak", "tmpfs", "1", "512", "done")
	task.requireOOMWithinGraceMemory(256, 85)
	expectMiB(t, "term_at_bytes", task.status.Memory.TermAtBytes, 230, 231)
	expectMiB(t, "peak_bytes", task.status.Memory.PeakBytes, 0, 256)
}

func TestStressGraceMemoryKillsNoNeighbor(t *testing.T) {
	const limitMiB = 64
	taskCount := 8
	if inGuest { // the polling of eight real-time shims leaves one emulated CPU no time for the tasks
		taskCount = 2
	}
	for range selectRunCount(1, 20) {
		t.Run("", func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			s.setMemoryLimit(fmt.Sprint(taskCount*limitMiB+160, "M")) // each task is allowed 32 MiB of grace memory
			neighbor := s.newCommand("payload", "alloc=80", "touch=neighbor", "wait=finish").start()
			s.waitForFile("neighbor")
			var tasks []*command
			for i := range taskCount {
				ready := fmt.Sprint("ready", i)
				tasks = append(tasks, s.startTask("-m", fmt.Sprint(limitMiB, "M"), "--grace-memory", "auto", "-g", "2s",
					"payload", "log=signals", "alloc=48", "touch="+ready, "wait=leak", "leak=128", "sleep=1m"))
				s.waitForFile(ready)
			}
			s.touchFile("leak")
			for _, task := range tasks {
				task.wait()
				task.requireResult(status.Failed, status.LimitReached, 137)
				expectEqual(t, "origin", task.status.OOM.Origin, status.FromTask)
				expectEqual(t, "problems", strings.Join(task.status.Problems, " "), "")
			}
			neighbor.finish()
			neighbor.requireExitCode(0)
		})
	}
}

func TestGraceMemoryIsRefusedWhereItCannotApply(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--term-at off", "--oom-policy process", "--enforce sampled"} {
		s := newSandbox(t, modeCgroup)
		task := s.runTask(append(strings.Fields(flags), "-m", "64M", "--grace-memory", "auto", "touch", "ran")...)
		task.requireResult(status.Error, status.Invalid, 125)
		expectContains(t, "stderr", task.stderr.String(), "--grace-memory", flags)
		s.expectNoFile("ran")
	}
	task := newSandbox(t, modeInherited).runTask("-m", "64M", "--grace-memory", "auto", "touch", "ran")
	task.requireRefusal()
	expectContains(t, "stderr", task.stderr.String(), "--grace-memory needs a cgroup")
}
