//go:build !guest

package e2e

import (
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestProcessPolicyKillsEachVictimThatIgnoresTheSignal(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.runTask("-m", "256M", "--term-at", "32M", "-g", "200ms", "--oom-policy", "process", "sh", "-c", "for i in 1 2; do payload ignore alloc=40 sleep=4m; done; true")
		task.requireResult(status.Finished, "", 0)
		task.expectVictims(false, false)
	})
}

func TestProcessPolicyTerminatesTheTaskOfALargestMainProcess(t *testing.T) {
	t.Parallel()
	runInModes(t, []mode{modeCgroup}, func(s *sandbox) {
		task := s.runTask("-m", "256M", "--term-at", "32M", "-g", defaultGrace, "--oom-policy", "process", "sh", "-c", "sleep 240 & exec payload cleanup=done alloc=40 sleep=4m")
		task.requireLimitOOM(status.ByThreshold, true)
		task.expectVictims()
		s.expectCleanupCompleted()
	})
}

func TestVictimsSurviveARecovery(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startTask("-m", "256M", "--term-at", "32M", "-g", "2m", "--oom-policy", "process", "sh", "-c", "payload log=signals alloc=40 wait=finish; sleep 240")
	s.waitForFile("signals")
	waitUntil(t, "the victim is in the running status", func() bool { return task.queryStatus().VictimCount == 1 })
	requireNoError(t, task.cmd.Process.Kill())
	waitUntil(t, "the recovery has started", func() bool { return task.queryStatus().Termination != nil })
	task.finish()
	recovered := s.waitForStatusFile(task.statusFile)
	recovered.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	recovered.expectVictims(true)
	s.expectFile("signals", "SIGTERM\n")
}
