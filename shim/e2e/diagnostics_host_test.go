//go:build !guest

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// buildHookArgs returns the arguments of a task that passes its threshold and then sleeps.
func buildHookArgs(hook string, flags ...string) []string {
	return append(flags, "-m", "256M", "--term-at", "48M", "--on-threshold", hook, "payload", "alloc=52", "sleep=1m")
}

func TestThresholdHookIsCutShort(t *testing.T) {
	t.Parallel()
	const hook = "sleep 100 & touch ready; wait"
	runInEachMode(t, func(s *sandbox) {
		task := s.runTask(buildHookArgs(hook, "--on-threshold-timeout", "200ms")...)
		task.requireLimitOOM(status.ByThreshold, true)
		expectEqual(s, "threshold_hook", *task.status.ThresholdHook, status.Hook{TimedOut: true})
		expectContains(s, "message", task.status.Message, "--on-threshold command timed out")

		s.removeFiles("ready")
		task = s.startReadyTask(buildHookArgs(hook, "--on-threshold-timeout", "1h")...)
		task.terminate()
		task.requireLimitOOM(status.ByThreshold, true)
		expectEqual(s, "threshold_hook after SIGTERM", *task.status.ThresholdHook, status.Hook{})
	})
}

func TestThresholdHookIsNotCountedAsTheTask(t *testing.T) {
	t.Parallel()
	task := newSandbox(t, modeSampled).runTask(buildHookArgs(`payload alloc=150; ulimit -t 1; while :; do :; done`)...)
	task.requireLimitOOM(status.ByThreshold, true)
	expectMiB(t, "peak_unreclaimable_bytes", task.status.Memory.PeakUnreclaimableBytes, 48, 70)
	if cpu := task.status.CPU; *cpu.UserSeconds+*cpu.SystemSeconds >= 1 {
		t.Errorf("cpu includes the second that the command used\n%s", task)
	}
}

func TestThresholdHookOfAKilledShimIsKilled(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask(buildHookArgs("touch ready; sleep 100")...)
	waitUntil(t, "the state file has the command", func() bool { return task.queryStatus().ThresholdHook != nil })
	task.sendSignal(syscall.SIGKILL)
	task.wait() // it returns when the command has closed stderr
	s.waitForStatusFile(task.statusFile).requireStatus(status.Failed, status.LimitReached, 137)
}

func TestThresholdHookUnderAnInheritedLimitGetsHalfTheReserve(t *testing.T) {
	s := newSandbox(t, modeInherited)
	task := s.runTask(buildHookArgs("cat /proc/self/oom_score_adj >score; payload leak=400 sleep=1m")...)
	task.requireLimitOOM(status.ByThreshold, true)
	s.expectFile("score", "1000\n")
	expectContains(t, "problems", strings.Join(task.status.Problems, " "), "half of the reserve")
}

func TestThresholdHookRunsForEachVictim(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "256M", "--term-at", "48M", "--oom-policy", "process", "--on-threshold", "echo $OOMSHIM_LARGEST_PID >>hook",
		"sh", "-c", "payload alloc=52 sleep=1m; payload alloc=52 sleep=1m; true")
	task.requireResult(status.Finished, "", 0)
	if victims := task.status.Victims; len(victims) == 2 {
		s.expectFile("hook", fmt.Sprintf("%d\n%d\n", victims[0].PID, victims[1].PID))
	} else {
		t.Errorf("expected two victims\n%s", task)
	}
}

func TestWarningIsSurvivedAndRearmed(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startTask("-m", "200M", "--warn-at", "25%", "--warn-signal", "USR1", "--events", "events",
		"payload", "log=signals", "alloc=60", "wait=first", "free", "touch=freed", "wait=again", "alloc=60", "wait=finish")
	waitForWarnings := func(count int) {
		waitUntil(t, "the payload has the signal", func() bool { return strings.Count(s.readFile("signals"), "\n") == count })
	}
	waitForWarnings(1)
	s.touchFile("first")
	s.waitForFile("freed")
	waitUntil(t, "the shim has seen the decrease", func() bool { return *task.queryStatus().Memory.UsageBytes < 30<<20 })
	s.touchFile("again")
	waitForWarnings(2)
	task.finish()
	task.requireResult(status.Finished, "", 0)
	expectEqual(t, "the warnings on stderr", strings.Count(task.stderr.String(), "of the 200 MiB limit (--warn-at)"), 2)
	expectEqual(t, "the warning events", strings.Count(s.readFile("events"), `"type":"warning"`), 2)
}

func TestDiagnosticFlagsThatCannotApplyAreRefused(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	for flags, expected := range map[string]string{
		"-m 64M --warn-signal USR1":                "add one such as --warn-at",
		"-m unlimited --warn-at 80%":               "needs a limit",
		"-m 64M --warn-at 1G":                      "above the limit",
		"-m unlimited --on-threshold true":         "needs a threshold",
		"-m 64M --term-at off --on-threshold true": "needs a threshold",
	} {
		task := s.runTask(append(strings.Fields(flags), "true")...)
		task.requireResult(status.Error, status.Invalid, 125)
		expectContains(t, "message", task.status.Message, expected)
	}
}

func TestPayloadIsToldItsFiniteLimits(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	const script = `echo "${OOMSHIM_MEMORY_LIMIT_BYTES-none} ${OOMSHIM_TERM_AT_BYTES-none}"`
	s.env = append(s.env, "OOMSHIM_TERM_AT_BYTES=1")
	expectEqual(t, "the variables", s.runTask("-m", "100M", "sh", "-c", script).stdout.String(), "104857600 94371840\n")
	expectEqual(t, "the variables with no threshold", s.runTask("-m", "100M", "--term-at", "off", "sh", "-c", script).stdout.String(), "104857600 none\n")
}

func TestMessagesNameAnExplicitID(t *testing.T) {
	t.Parallel()
	task := newSandbox(t, modeCgroup).runTask(buildSlowLeakArgs("--id", "job\x1b7", "--warn-at", "8M")...)
	task.requireLimitOOM(status.ByThreshold, true)
	expectEqual(t, "the lines that name the id", strings.Count(task.stderr.String(), `oomshim: task job\x1b7: `), 3)
	expectEqual(t, "the line count", strings.Count(task.stderr.String(), "\n"), 3)
}

func TestWorkersAreNamedByCommandLineAndParent(t *testing.T) {
	skipUnlessInstalled(t, "python3")
	const pool = `for queue in 1 2 3; do python3 -c "import time; time.sleep(0.2); kept = [time.sleep(0.005) or b'x' * 2**20 for _ in range(99)]; time.sleep(60)" --queue $queue & done; wait`
	for termAt, trigger := range map[string]status.Trigger{"90%": status.ByThreshold, "off": status.ByKernel} {
		task := newSandbox(t, modeCgroup).runTask("-m", "128M", "--term-at", termAt, "sh", "-c", pool)
		oom := task.requireLimitOOM(trigger, trigger == status.ByThreshold)
		var commands string
		for _, worker := range oom.Largest[:3] {
			commands += requireNonNil(t, "command", worker.Command) + "\n"
			expectEqual(t, "parent_pid", requireNonNil(t, "parent_pid", worker.ParentPID), *task.status.Payload.PID)
		}
		expectContains(t, "the commands", commands, "--queue 1\n", "--queue 2\n", "--queue 3\n")
		expectContains(t, "the report", task.requireOutput("oomshim", "status", task.statusFile), fmt.Sprintf("parent %d: ", *task.status.Payload.PID))
	}
}

func TestClosedFilesAndSharedMemoryAreNamed(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	skipUnlessInstalled(t, "python3")
	file := "/dev/shm/" + filepath.Base(s.dir)
	defer s.removeFiles(file)
	const fill = "; kept = b'x' * (40 << 20); time.sleep(60)"
	for script, expected := range map[string]string{
		"open('" + file + "', 'wb').write(bytes(40 << 20))":               file,
		"os.posix_fallocate(os.memfd_create('frames'), 0, 40 << 20)":      "/memfd:frames (deleted)",
		"shared = mmap.mmap(-1, 40 << 20); shared.write(bytes(40 << 20))": "/dev/zero (deleted)",
	} {
		task := s.runTask("-m", "256M", "--term-at", "72M", "python3", "-c", "import mmap, os, time; "+script+fill)
		files := task.requireLimitOOM(status.ByThreshold, true).Files
		if len(files) == 0 || files[0] != (status.File{Path: expected, SizeBytes: 40 << 20}) {
			t.Errorf("oom.files is %+v, expected %s first", files, expected)
		}
	}
}

// Under make stress the task has 5,000 processes and 10,000 files.
func TestStressStatusOfAHugeTaskStaysSmall(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	skipUnlessInstalled(t, "python3", "leak")
	directory := "/dev/shm/" + filepath.Base(s.dir)
	defer s.removeFiles(directory)
	s.writeFile("huge.py", `import os, shutil, sys
directory, sleep, leak = sys.argv[1], shutil.which("sleep"), shutil.which("leak")
os.mkdir(directory)
for index in range(2 * int(sys.argv[2])):
    with open(f"{directory}/{index:\x01>250}", "wb") as file:
        file.write(bytes(20 << 10))
for _ in range(int(sys.argv[2])):
    os.posix_spawn(sleep, ["\x01" * 4000, "100"], {})
os.execv(leak, ["\x01" * 100_000, "threads", "1", "4096", "done"])
`)
	processCount, limitMiB := selectRunCount(500, 5000), selectRunCount(320, 2048)
	task := s.runTask("-m", fmt.Sprint(limitMiB, "M"), "-g", "30s", "python3", "huge.py", directory, fmt.Sprint(processCount))
	oom := task.requireLimitOOM(status.ByThreshold, true)
	s.expectCleanupCompleted()
	text := s.readFile(task.statusFile)
	t.Logf("the status has %d bytes", len(text))
	if len(text) > status.MaxBytes || len(oom.Largest) != 5 || oom.Largest[4].Command == nil || len(oom.Files) != 5 || len(oom.Threads) == 0 {
		t.Errorf("expected at most %d bytes, with five commands, five files and a thread\n%s", status.MaxBytes, task)
	}
	expectValidJSON(t, loadSchema(t, "status"), text)
}
