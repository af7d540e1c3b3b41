package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/status"
)

// startIdleTask starts a task that allocates mib, creates readyFile and waits for the file "finish".
func (s *sandbox) startIdleTask(readyFile string, mib int) *command {
	s.Helper()
	task := s.startTask("payload", fmt.Sprint("alloc=", mib), "touch="+readyFile, "wait=finish")
	s.waitForFile(readyFile)
	return task
}

func TestOnlyTheLeakingTaskIsTerminatedUnderASharedLimit(t *testing.T) {
	for kind, cause := range map[string]status.Cause{"threads": status.CauseAnon, "tmpfs": status.CauseShmem} {
		t.Run(kind, func(t *testing.T) {
			skipUnlessInstalled(t, "leak")
			s := newSandbox(t, modeInherited)
			s.setMemoryLimit("512M")
			// Together they use more than the leak can, so its fraction of the total does not identify it.
			idleTasks := []*command{s.startIdleTask("a", 90), s.startIdleTask("b", 90), s.startIdleTask("c", 90)}
			leaking := s.runTask("-g", "60s", "leak", kind, "1", "600", "done")
			for _, task := range idleTasks {
				task.finish()
				task.requireSuccess()
			}
			oom := leaking.requireLimitOOM(status.ByThreshold, true)
			expectEqual(t, "cause", oom.Cause, cause)
			expectMiB(t, "oom.use_bytes", oom.UsageBytes, 128, 242)
			s.expectCleanupCompleted()
		})
	}
}

func TestKernelKillOfAnUnrelatedProcessIsNotCounted(t *testing.T) {
	s := newSandbox(t, modeInherited)
	skipUnlessInstalled(t, "choom", "dd")
	s.setMemoryLimit("128M")
	task := s.startIdleTask("ready", 8)
	// The OOM killer kills again if any thread allocates while its victim is still
	// exiting. So the victim has one thread, and secondVictim is next in line.
	secondVictim := s.newCommand("choom", "-n", "300", "payload", "touch=second-victim", "wait=finish").start()
	s.waitForFile("second-victim")
	victim := s.newCommand("dd", "if=/dev/zero", "of=/dev/null", "bs=256M", "count=1").run()
	secondVictim.finish()
	task.wait()
	task.requireSuccess()
	expectEqual(t, "the signal that killed the unrelated process", victim.exitSignal, syscall.SIGKILL)
}

// If the shim reads /proc while the OOM killer's victim exits, the kernel also
// kills the victim's parent. A read that began before the limit was reached cannot
// be cancelled, so this is a rate.
func TestKernelKillsOnlyTheLeakingProcess(t *testing.T) {
	const runCount, maxExtraKillRuns = 12, 2
	skipUnlessInstalled(t, "leak")
	s := newSandbox(t, modeInherited)
	extraKillRuns := 0
	for range runCount {
		task := s.runTask("-m", "64M", "--term-at", "off", "sh", "-c", "trap 'exit 7' TERM; leak threads 1 128 done; sleep 100 & wait")
		oom := task.requireLimitOOM(status.ByKernel, false)
		if oom.KernelKills != 1 {
			extraKillRuns++
			continue
		}
		expectEqual(t, "the shell's exit code", requireNonNil(t, "exit_code", task.status.Payload.ExitCode), 7)
	}
	if extraKillRuns > maxExtraKillRuns {
		t.Errorf("the kernel killed more than the leak in %d of %d runs, expected at most %d", extraKillRuns, runCount, maxExtraKillRuns)
	}
}

// Each read of cgroup.procs allocates kernel memory, which at a full limit can cause an OOM kill.
func TestNonLeakingTaskRateLimitsItsProcessScans(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeInherited)
	s.setMemoryLimit("128M")
	task := s.startReadyTask("--term-at", "48M", "payload", "alloc=8", "touch=ready", "wait=finish")
	unrelated := s.newCommand("payload", "alloc=64", "touch=full", "wait=finish").start()
	s.waitForFile("full")

	inotifyFD, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	requireNoError(t, err)
	defer unix.Close(inotifyFD)
	start := time.Now()
	// Two event types, because inotify merges identical consecutive events.
	_, err = unix.InotifyAddWatch(inotifyFD, s.cgroupDir+"/cgroup.procs", unix.IN_OPEN|unix.IN_CLOSE_NOWRITE)
	requireNoError(t, err)
	events := make([]byte, 1<<20)
	eventCount := 0
	waitUntil(t, "the shim has read cgroup.procs three times", func() bool {
		byteCount, _ := unix.Read(inotifyFD, events)
		eventCount += max(byteCount, 0) / unix.SizeofInotifyEvent
		return eventCount >= 3*2
	})
	if elapsed := time.Since(start); elapsed < 900*time.Millisecond {
		t.Errorf("the shim read cgroup.procs three times in %s, expected at least 900ms", elapsed)
	}
	unrelated.finish()
	unrelated.requireExitCode(0)
	task.wait()
	task.requireSuccess()
}

func TestKilledNonLeakingTaskReportsItsOwnUsage(t *testing.T) {
	for range selectRunCount(2, 20) {
		t.Run("", func(t *testing.T) {
			s := newSandbox(t, modeInherited)
			s.setMemoryLimit("256M")
			task := s.startIdleTask("ready", 40)
			task.triggerParentOOM(220)
			task.requireResult(status.Failed, status.OutsidePressure, 137)
			oom := requireNonNil(t, "oom", task.status.OOM)
			expectMiB(t, "oom.use_bytes", oom.UsageBytes, 36, 48)
			expectMiB(t, "anon_bytes", oom.Breakdown.AnonBytes, 36, 48)
			expectEqual(t, "cache_bytes", oom.Breakdown.CacheBytes, nil)
			expectContains(t, "message", task.status.Message, "100% of it program memory")
		})
	}
}

func TestPrivateCgroupUnderAnInheritedLimitIsIgnored(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeInherited)
	s.createChildCgroup(0o700)
	task := s.runTask("-m", "256M", "--term-at", "32M", "-g", defaultGrace, "payload", "cleanup=done", "alloc=40", "sleep=4m")
	task.expectGracefulOOM(status.Inherited, "done")
}
