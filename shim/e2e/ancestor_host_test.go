//go:build !guest

package e2e

import (
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestIdleTaskGetsSIGTERMWhenItsInheritedLimitIsShrunkToItsUsage(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeInherited)
	s.setMemoryLimit("512M")
	task := s.startReadyTask("-g", "60s", "payload", "cleanup=done", "alloc=180", "touch=ready", "sleep=4m")
	s.setMemoryLimit("200M")
	task.wait()
	task.expectGracefulOOM(status.Inherited, "done")
	expectMiB(t, "limit_bytes", task.status.Memory.LimitBytes, 200, 200)
}

func TestConfiguredLimitHoldsAfterTheInheritedLimitIsEnlarged(t *testing.T) {
	s := newSandbox(t, modeInherited)
	task := s.startTaskUnderLimit("96M", "--memory 128M", "leak=256 sleep=4m")
	s.setMemoryLimit("512M")
	s.waitForLimitEvent()
	// Its memory is not the task's, and leaves the task its 128 MiB.
	unrelated := s.newCommand("payload", "alloc=128", "touch=full", "wait=finish").start()
	s.waitForFile("full")
	s.touchFile("grow")
	task.wait()
	unrelated.finish()
	task.expectGracefulOOM(status.Inherited, "done")
	expectMiB(t, "oom.use_bytes", task.status.OOM.UsageBytes, 115, 128)
	expectEqual(t, "origin", task.status.OOM.Origin, status.FromTask)
	expectContains(t, "message", task.status.Message, "its 128 MiB limit")
}

func TestRecoveredTaskHasTheInheritedLimitLastInForce(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeInherited)
	s.setMemoryLimit("64M")
	task := s.newTask("-g", "60s", "payload", "cleanup=done", "touch=ready", "wait=grow", "alloc=96", "touch=grown", "sleep=4m")
	task.detachOutput()
	task.start()
	s.waitForFile("ready")
	task.waitForRecordedPayload()
	task.sendSignal(syscall.SIGSTOP) // so that only the watchdog sees the new limit
	s.setMemoryLimit("256M")
	s.touchFile("grow")
	s.waitForFile("grown")
	task.sendSignal(syscall.SIGKILL)
	task.wait()
	recovered := s.waitForStatusFile(task.statusFile)
	recovered.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	expectMiB(t, "limit_bytes", recovered.status.Memory.LimitBytes, 256, 256)
	s.expectCleanupCompleted()
}
