package e2e

import (
	"fmt"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// listHealthyTasks returns the arguments, starting with -m, of tasks that allocate as fast
// as they can and peak at 96% of limitMiB.
func listHealthyTasks(limitMiB int) map[string][]string {
	limit, peakKiB := fmt.Sprint(limitMiB, "M"), limitMiB<<10*96/100
	return map[string][]string{
		"no handler":                 {"-m", limit, "dd", "if=/dev/zero", "of=/dev/null", fmt.Sprint("bs=", peakKiB-limitMiB*2-400, "K"), "count=1", "status=none"},
		"a handler and grace memory": {"-m", limit, "--grace-memory", "auto", "payload", "cleanup=done", fmt.Sprint("alloc=", (peakKiB-limitMiB*2)>>10-2), "sleep=20ms"},
	}
}

func TestTaskThatPeaksAt96PercentFinishes(t *testing.T) {
	for name, args := range listHealthyTasks(256) {
		t.Run(name, func(t *testing.T) {
			task := newSandbox(t, modeCgroup).runTask(args...)
			task.requireSuccess()
			expectMiB(t, "peak_bytes", task.status.Memory.PeakBytes, 243, 256)
			expectMiB(t, "term_at_bytes", task.status.Memory.TermAtBytes, 248, 251)
		})
	}
}

func TestTaskWithoutAHandlerGetsHalfTheReserveWithoutItsOwnCgroup(t *testing.T) {
	runInModes(t, []mode{modeInherited, modeSampled}, func(s *sandbox) {
		task := s.runTask("-m", "512M", "payload", "ignore", "alloc=465", "sleep=300ms")
		task.requireSuccess()
		expectMiB(s, "term_at_bytes", task.status.Memory.TermAtBytes, 486, 487)
	})
}

// The shell blocks SIGTERM around each fork, which is not a handler.
func TestForkingShellAboveTheBaseThresholdFinishes(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "bash")
	newSandbox(t, modeCgroup).runTask("-m", "256M", "bash", "-c",
		"payload ignore alloc=232 touch=ready wait=finish & until [ -e ready ]; do /bin/true; done; SECONDS=0; while ((SECONDS < 2)); do /bin/true; done; : >finish; wait").requireSuccess()
}

func TestHandlerInstalledAboveTheBaseThresholdStartsTheTermination(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "256M", "-g", "30s", "payload", "ignore", "alloc=232", "sleep=200ms", "touch=survived", "cleanup=done", "sleep=1m")
	task.requireLimitOOM(status.ByThreshold, true)
	s.expectFile("survived", "")
	s.expectCleanupCompleted()
	expectMiB(t, "term_at_bytes", task.status.Memory.TermAtBytes, 230, 231)
}

func TestKernelMemoryCountsTowardsTheThreshold(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	for _, test := range []struct {
		kind, workerCount string
		cause             status.Cause
		minKernelMiB      float64
	}{
		{"idle", "1000", status.CauseAnon, 16},
		{"pipes", "1", status.CauseKernel, 60},
		{"sockets", "1", status.CauseKernel, 60},
	} {
		t.Run(test.kind, func(t *testing.T) {
			task := newSandbox(t, modeCgroup).runTask("-m", "256M", "--term-at", "96M", "-g", defaultGrace, "leak", test.kind, test.workerCount, "200", "done")
			oom := task.requireLimitOOM(status.ByThreshold, true)
			expectEqual(t, "cause", oom.Cause, test.cause)
			expectMiB(t, "kernel_bytes", oom.Breakdown.KernelBytes, test.minKernelMiB, 256)
			expectNotContains(t, "message", task.status.Message, "100% of it program memory")
		})
	}
}

func TestEveryLeakUnderASharedLimitCleansUp(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	const taskCount = 4
	roundCount, failureCount := selectRunCount(1, 8), 0
	for range roundCount {
		s := newSandbox(t, modeInherited)
		s.setMemoryLimit("512M")
		var tasks []*command
		for i := range taskCount {
			tasks = append(tasks, s.startTask("-g", defaultGrace, "leak", "paced", "1", "1024", fmt.Sprint("done", i)))
		}
		for i, task := range tasks {
			task.wait()
			if getReason(task.status) != status.LimitReached || !task.status.OOM.Graceful || s.readFile(fmt.Sprint("done", i)) != cleanupOutput {
				failureCount++
				t.Logf("the cleanup did not complete\n%s", task)
			}
		}
	}
	if failureCount > 0 {
		t.Errorf("%d of %d tasks did not clean up", failureCount, roundCount*taskCount)
	}
}

// On v2 a thread cannot be moved to a frozen cgroup once the payload has populated its own.
func TestCleanupRunsInAPayloadWithItsOwnCgroups(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	task := s.runTask("-m", "256M", "-g", defaultGrace, "sh", "-ec",
		`inner=$(echo "$0"/`+taskCgroupPattern+`)/inner; mkdir "$inner"; echo $$ >"$inner/cgroup.procs"; exec leak threads 1 512 done`, s.cgroupDir)
	task.requireLimitOOM(status.ByThreshold, true)
	task.expectGracefulOOM(s.getExpectedEnforcement(), "done")
	// Frozen with the leak, the cleanup would get its 50 ms of CPU time only in the leak's time slices.
	if duration, maxDuration := task.getShutdownDuration().Seconds(), selectByMachine(4.0, 15.0); duration > maxDuration {
		t.Errorf("the shutdown took %.1f s\n%s", duration, task)
	}
}

func TestOOMKillCountSurvivesAKilledShim(t *testing.T) {
	s := newSandbox(t, modeInherited)
	task := s.startTask("-m", "128M", "--term-at", "off", "-g", "30s", "sh", "-c",
		"payload log=signals touch=ready wait=finish & payload wait=ready alloc=256; wait")
	task.waitForState(termSentPattern)
	task.killShim()
	task.finish()
	s.waitForFile(task.statusFile)
	task.loadStatus()
	if oom := requireNonNil(t, "oom", task.status.OOM); oom.KernelKills == 0 || oom.Graceful {
		t.Errorf("expected a counted OOM kill\n%s", task)
	}
}
