package e2e

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// buildSlowLeakArgs returns flags followed by a task that exceeds the threshold of
// a 128M limit, and never reaches the limit.
func buildSlowLeakArgs(flags ...string) []string {
	return append(flags, "-m", "128M", "--term-at", "48M", "payload", "alloc=16", "sleep=300ms", "alloc=48", "sleep=1m")
}

func TestLeakShutsDownGracefullyAndFailsAsOOM(t *testing.T) {
	runInEachMode(t, func(s *sandbox) {
		task := s.runTask("-m", "256M", "-g", "30s", "payload", "cleanup=done", "leak=512", "sleep=2m")
		oom := task.requireLimitOOM(status.ByThreshold, true)
		s.expectCleanupCompleted()
		expectEqual(s, "payload.exit_code", requireNonNil(s, "payload.exit_code", task.status.Payload.ExitCode), 0)
		expectEqual(s, "enforcement", *task.status.Enforcement, s.getExpectedEnforcement())
		expectEqual(s, "cause", oom.Cause, status.CauseAnon)
		expectEqual(s, "the largest process", oom.Largest[0].Name, "payload")
		expectEqual(s, "term_at_bytes", *task.status.Memory.TermAtBytes, 241591911)
		expectMiB(s, "peak_bytes", task.status.Memory.PeakBytes, 200, 256)
		expectEqual(s, "stderr's line count", strings.Count(task.stderr.String(), "\n"), 2)
		expectContains(s, "stderr", task.stderr.String(), "256 MiB limit", "after SIGTERM")
	})
}

func TestLeakThatIgnoresSIGTERMIsKilledAfterTheGracePeriod(t *testing.T) {
	runInEachMode(t, func(s *sandbox) {
		// The default leaves a task with no handler 5 MiB, which a leak can use before an emulated shim has frozen it.
		flags := selectByMachine(nil, []string{"--term-at", "50%"})
		task := s.runTask(append(flags, "-m", "256M", "-g", "1s", "payload", "ignore", "leak=512", "sleep=2m")...)
		oom := task.requireLimitOOM(status.ByThreshold, false)
		expectEqual(s, "kernel_kills", oom.KernelKills, 0)
		expectEqual(s, "payload.signal", requireNonNil(s, "payload.signal", task.status.Payload.Signal), "SIGKILL")
		termination := task.status.Termination
		if requireNonNil(s, "kill_seconds", termination.KillSeconds)-termination.SignalSeconds < 0.999 {
			s.Errorf("SIGKILL was sent before the grace period expired\n%s", task)
		}
	})
}

func TestRealProgramsAreTerminatedAtTheThreshold(t *testing.T) {
	for program, argv := range map[string][]string{
		"tail":    {"sh", "-c", "ulimit -v 1048576; exec tail /dev/zero"},
		"python3": {"python3", "-c", "import time\nleak = [b'x' * 2**20 for _ in range(512)]\ntime.sleep(60)"},
	} {
		t.Run(program, func(t *testing.T) {
			skipUnlessInstalled(t, program)
			task := newSandbox(t, modeCgroup).runTask(append([]string{"-m", "128M", "--"}, argv...)...)
			oom := task.requireLimitOOM(status.ByThreshold, true)
			if !strings.HasPrefix(oom.Largest[0].Name, program) {
				t.Errorf("the largest process is %q, expected %s", oom.Largest[0].Name, program)
			}
		})
	}
}

func TestPageCacheNeverTriggers(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.runTask("-m", "32M", "sh", "-c", "dd if=/dev/zero of=big bs=1M status=none count="+selectByMachine("320", "96")+" && cat big big >/dev/null")
		task.requireSuccess()
		if s.mode == modeCgroup {
			expectMiB(s, "peak_bytes", task.status.Memory.PeakBytes, 24, 32)
			expectMiB(s, "peak_unreclaimable_bytes", task.status.Memory.PeakUnreclaimableBytes, 0.5, 16)
		}
	})
}

func TestDentriesNeverTrigger(t *testing.T) {
	skipUnlessInstalled(t, "python3")
	// Each failed lookup of a long name leaves about 450 bytes. The kernel frees
	// dentries after a delay, and without the sleeps its OOM killer would run first.
	const script = "import os, time\nfor i in range(120000):\n  os.access('%0200d' % i, 0)\n  if i % 500 == 0: time.sleep(0.01)"
	task := newSandbox(t, modeCgroup).runTask("-m", "40M", "python3", "-c", script)
	task.requireSuccess()
	expectMiB(t, "peak_bytes", task.status.Memory.PeakBytes, 31, 40)
}

func TestLazilyFreedPagesNeverTrigger(t *testing.T) {
	t.Parallel()
	newSandbox(t, modeCgroup).runTask("-m", "96M", "payload", "alloc=60", "lazyfree", "alloc=60", "sleep=100ms").requireSuccess()
}

func TestLeakAfterPageCacheHasFilledTheLimit(t *testing.T) {
	// The sleep outlasts the sampling of a new task, so only a kernel event can wake the shim.
	for name, script := range map[string]string{"cache kept": "sync big", "cache dropped": "sleep 1; rm big"} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			task := s.runTask("-m", "256M", "-g", "30s", "sh", "-c",
				"dd if=/dev/zero of=big bs=1M count=320 status=none; "+script+"; exec payload cleanup=done sleep=1500ms leak=512 sleep=2m")
			task.requireLimitOOM(status.ByThreshold, true)
			s.expectCleanupCompleted()
		})
	}
}

func TestKernelKillOfAWorkerFailsTheTask(t *testing.T) {
	runInModes(t, []mode{modeCgroup, modeInherited}, func(s *sandbox) {
		task := s.runTask("-m", "128M", "--term-at", "off", "sh", "-c", "payload alloc=256; exit 0")
		oom := task.requireLimitOOM(status.ByKernel, false)
		expectedKills := int64(1)
		if s.mode.isInherited() { // the kernel also kills the shell if the shim needs a page while the worker exits
			expectedKills = s.readOOMKillCount()
		}
		expectEqual(s, "kernel_kills", oom.KernelKills, expectedKills)
		expectEqual(s, "the largest process", oom.Largest[0].Name, "payload")
	})
}

func TestKernelKillTerminatesTheOtherProcessesGracefully(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "128M", "--term-at", "off", "sh", "-c", "payload cleanup=done touch=ready sleep=2m & payload wait=ready alloc=256; wait")
	task.requireLimitOOM(status.ByKernel, false)
	s.expectCleanupCompleted()
}

func TestKernelKillWithinMillisecondsIsAnOOM(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	for range 10 {
		s.runTask("-m", "2M", "--term-at", "off", "dd", "if=/dev/zero", "of=/dev/null", "bs=16M", "count=1").requireLimitOOM(status.ByKernel, false)
	}
}

func TestExit137AndAnExternalSIGKILLAreNotOOMs(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		exited := s.runTask("-m", "64M", "payload", "exit=137")
		exited.requireResult(status.Failed, "", 137)
		expectEqual(s, "oom", exited.status.OOM, nil)

		killed := s.startReadyTask("-m", "64M", "payload", "alloc=20", "touch=ready", "sleep=2m")
		killed.signalPayload(syscall.SIGKILL)
		killed.wait()
		killed.requireResult(status.Failed, "", 137)
		expectEqual(s, "oom", killed.status.OOM, nil)
		expectEqual(s, "payload.signal", *killed.status.Payload.Signal, "SIGKILL")
	})
}

func TestTmpfsIsNamedAndReportedAsLeftBehind(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	file := "/dev/shm/" + filepath.Base(s.dir)
	defer s.removeFiles(file)
	task := s.runTask("-m", "96M", "dd", "if=/dev/zero", "of="+file, "bs=64k", "count=3000")
	oom := task.requireLimitOOM(status.ByThreshold, true)
	expectEqual(t, "cause", oom.Cause, status.CauseShmem)
	expectMiB(t, "shmem_bytes", oom.Breakdown.ShmemBytes, 80, 96)
	expectMiB(t, "left_behind_bytes", task.status.Memory.LeftBehindBytes, 80, 96)
	expectContains(t, "message", task.status.Message, "tmpfs", file)
	if len(oom.Files) != 1 || oom.Files[0].Path != file || oom.Files[0].SizeBytes < 80<<20 {
		t.Errorf("oom.files is %+v, expected only %s", oom.Files, file)
	}
	expectContains(t, "advice", oom.Advice, "tmpfs", "disk")
	pressure := task.status.Memory.Pressure
	expectEqual(t, "whether the v1 pressure counters are set", pressure.Low != nil && pressure.Medium != nil && pressure.Critical != nil, !isCgroupV2)
	expectEqual(t, "whether stall_seconds is set", pressure.StallSeconds != nil, isCgroupV2)
}

func TestPressureIsCountedUnderReclaim(t *testing.T) {
	t.Parallel()
	task := newSandbox(t, modeCgroup).runTask("-m", "16M", "dd", "if=/dev/zero", "of=big", "bs=1M", "count=128", "status=none")
	task.requireSuccess()
	if pressure := task.status.Memory.Pressure; isCgroupV2 && *pressure.StallSeconds == 0 || !isCgroupV2 && *pressure.Low == 0 {
		t.Errorf("expected nonzero memory pressure\n%s", task)
	}
}

func TestSampledCountsSharedPagesOnce(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "python3")
	const script = "import os, time\nshared = b'x' * (60 << 20)\nfor _ in range(4):\n  if os.fork() == 0: time.sleep(1); os._exit(0)\nfor _ in range(4): os.wait()"
	task := newSandbox(t, modeSampled).runTask("-m", "128M", "python3", "-c", script)
	task.requireSuccess()
	expectMiB(t, "peak_unreclaimable_bytes", task.status.Memory.PeakUnreclaimableBytes, 60, 100)
}

func TestStallTerminatesAThrashingTask(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.requireOutput("dd", "if=/dev/zero", "of=big", "bs=1M", "count=96", "oflag=direct")
	task := s.runTask("-m", "32M", "--term-stall", "2%", "--term-stall-for", "1s", "--timeout", "30s", "payload", "reread=big", "sleep=1m")
	if !isCgroupV2 && !s.fileExists("/sys/fs/cgroup/unified/cgroup.procs") {
		task.requireRefusal()
		expectContains(t, "stderr", task.stderr.String(), "--term-stall", "cgroup2")
		return
	}
	task.requireLimitOOM(status.ByStall, true)
	s.runTask("-m", "32M", "--term-stall", "2%", "--term-stall-for", "200ms", "sleep", "1").requireSuccess()
}
