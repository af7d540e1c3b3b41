package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// leaker is a payload that continues to allocate while it cleans up after SIGTERM.
type leaker struct {
	name    string
	program string
	// args has {bin} for binDir, {limit} for the limit in MiB and {max} for the MiB
	// that the payload may leak. The payload writes "done" when it has cleaned up.
	args string
	// setupScript runs in the task before the program.
	setupScript string
	// testInherited is set if the cleanup must also complete under an inherited limit.
	testInherited bool
	// hostOnly is set if the payload is too slow under emulation.
	hostOnly bool
	// missesRate is set for the payload that docs/grace.md excludes from the promised rate.
	// Its limit and its result are still checked.
	missesRate bool
}

var leakers = []leaker{
	{name: "one thread", program: "leak", args: "late 1 {max} done"},
	{name: "four threads", program: "leak", args: "late 4 {max} done"},
	{name: "another process", program: "leak", args: "processes 1 {max} done", testInherited: true},
	{name: "eight processes", program: "leak", args: "processes 8 {max} done"},
	{name: "huge pages", program: "leak", args: "huge 1 {max} done"},
	{name: "tmpfs", program: "leak", args: "tmpfs 1 {max} done"},
	{name: "after page cache", program: "leak", args: "late 1 {max} done", setupScript: "dd if=/dev/zero of=big bs=1M count={limit} conv=fsync status=none; "},
	{name: "first millisecond", program: "leak", args: "threads 1 {max} done"},
	{name: "2,000 idle threads", program: "leak", args: "idle $(({limit} < 256 ? 500 : 2000)) {max} done", hostOnly: true},
	{name: "pipes", program: "leak", args: "pipes 1 {max} done", hostOnly: true},
	{name: "sockets", program: "leak", args: "sockets 1 {max} done", hostOnly: true},
	{name: "a thread per request", program: "leak", args: "requests 1 {max} done"},
	{name: "a fork per request", program: "leak", args: "forks 1 {max} done", hostOnly: true, missesRate: true},
	{name: "JVM", program: "java", args: "-Xms8m -Xmx2g -cp {bin} Leak 5 {max} done", testInherited: true, hostOnly: true},
	{name: "Python thread", program: "python3", args: "{bin}/leak.py {max} done"},
	{name: "Node", program: "node", args: "{bin}/leak.js {max} done", testInherited: true},
	{name: "Go", program: "payload", args: "cleanup=done heap={max} sleep=4m", testInherited: true},
	{name: "a leak that stops", program: "leak", args: "stops 1 {max} done", testInherited: true},
}

// defaultGrace is oomshim's default, extended in the guest, where a JVM takes longer than that to exit.
var defaultGrace = selectByMachine("8s", "30s")

// prepareLeaker returns the flags and the command that run l under a limit of limitMiB.
func (s *sandbox) prepareLeaker(l leaker, limitMiB int) []string {
	s.Helper()
	skipUnlessInstalled(s, l.program)
	if l.program == "java" {
		s.prepareJava()
	}
	replacer := strings.NewReplacer("{bin}", binDir, "{limit}", fmt.Sprint(limitMiB), "{max}", fmt.Sprint(2*limitMiB))
	script := replacer.Replace(l.setupScript + "exec " + l.program + " " + l.args)
	return []string{"-m", fmt.Sprint(limitMiB, "M"), "-g", defaultGrace, "--", "sh", "-c", script}
}

// prepareJava skips the test unless the Leak class can run.
func (s *sandbox) prepareJava() {
	s.Helper()
	skipUnlessInstalled(s, "java")
	skipUnless(s, s.fileExists(filepath.Join(binDir, "Leak.class")), "javac is not installed")
	if inGuest { // under emulation, a JVM can crash when its JIT compiler patches code that another CPU is running
		s.env = append(s.env, "JAVA_TOOL_OPTIONS=-Xint")
	}
}

// A graceful shutdown is promised in 99% of runs. At that rate, both runs of one of the 22
// cases fail with a probability of 2e-3, and more than 4 of the 44 runs with one of 8e-5.
// The guest has time for one run of 17 cases, more than 3 of which fail with a probability of 2e-5.
//
// The limit and the result are not rates: every run must have them.
func TestCleanupCompletesWhileTheLeakContinues(t *testing.T) {
	runsPerCase, maxTotalFailures := selectByMachine(2, 1), selectByMachine(4, 3)
	totalFailures := 0
	for _, l := range leakers {
		if l.hostOnly && inGuest {
			continue
		}
		modes := []mode{modeCgroup}
		if l.testInherited {
			modes = append(modes, modeInherited)
		}
		t.Run(l.name, func(t *testing.T) {
			runInModes(t, modes, func(s *sandbox) {
				failures := s.countCleanupFailures(l, runsPerCase)
				if l.missesRate {
					return
				}
				if failures == runsPerCase && !inGuest {
					s.Errorf("the cleanup completed in none of %d runs", runsPerCase)
				}
				totalFailures += failures
			})
		})
	}
	if totalFailures > maxTotalFailures {
		t.Errorf("the cleanup failed in %d runs, expected at most %d", totalFailures, maxTotalFailures)
	}
}

// countCleanupFailures runs l runCount times, and logs each run without a graceful shutdown.
func (s *sandbox) countCleanupFailures(l leaker, runCount int) int {
	s.Helper()
	limitMiB := 256
	if inGuest && !isCgroupV2 && l.name == "huge pages" { // emulation slows the shim, but not the clearing of pages
		limitMiB = 1024
	}
	args := s.prepareLeaker(l, limitMiB)
	failures := 0
	for range runCount {
		task := s.runTask(args...)
		task.requireResult(status.Failed, status.LimitReached, 137)
		expectMiB(s, "peak_bytes", task.status.Memory.PeakBytes, 0, float64(limitMiB))
		oom := requireNonNil(s, "oom", task.status.OOM)
		if oom.Trigger != status.ByThreshold || !oom.Graceful || s.readFile("done") != cleanupOutput {
			failures++
			s.Logf("the cleanup did not complete\n%s", task)
		}
		s.removeFiles("done", "big")
	}
	return failures
}

func TestThrottleAppliesWhenATerminatingTaskStartsToLeak(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "256M", "-g", "3s", "payload", "log=signals", "touch=ready", "wait=signals", "leak=512", "sleep=2m")
	task.terminate()
	task.requireResult(status.Killed, "", 137)
	if task.status.Termination.KillSeconds == nil {
		t.Errorf("expected the task to run until the grace period expired\n%s", task)
	}
}
