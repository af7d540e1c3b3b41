package e2e

import (
	"strings"
	"testing"
)

// startTaskUnderLimit limits the sandbox to size, and starts a task that uses 32 MiB. It runs
// steps once the file "grow" exists.
func (s *sandbox) startTaskUnderLimit(size, flags, steps string) *command {
	s.Helper()
	s.setMemoryLimit(size)
	return s.startReadyTask(strings.Fields("--events events -g 60s " + flags + " payload cleanup=done alloc=32 touch=ready wait=grow " + steps)...)
}

func (s *sandbox) waitForLimitEvent() {
	s.Helper()
	waitUntil(s, "the shim has reported new limits", func() bool { return strings.Contains(s.readFile("events"), "limits_updated") })
}

func TestTaskFinishesAfterItsInheritedLimitIsEnlarged(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		task := s.startTaskUnderLimit("64M", "", "alloc=64")
		s.setMemoryLimit("256M")
		s.waitForLimitEvent()
		s.touchFile("grow")
		task.wait()
		task.requireSuccess()
		expectMiB(s, "limit_bytes", task.status.Memory.LimitBytes, 256, 256)
		expectMiB(s, "parent_limit_bytes", task.status.Memory.ParentLimitBytes, 256, 256)
		expectMiB(s, "the event's limit", s.requireEvents("started limits_updated finished")[1].LimitBytes, 256, 256)
	})
}

func TestTaskFinishesAfterItsInheritedLimitIsRemoved(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeInherited)
	s.skipIfAncestorLimit()
	task := s.startTaskUnderLimit("64M", "--term-at 90%", "alloc=64")
	if !isCgroupV2 {
		s.writeFile(s.cgroupDir+"/memory.memsw.limit_in_bytes", "-1")
	}
	s.writeFile(s.cgroupDir+"/"+memoryLimitFile, selectByCgroupVersion("-1", "max"))
	s.touchFile("grow")
	task.wait()
	task.requireSuccess()
	expectEqual(t, "limit_bytes", task.status.Memory.LimitBytes, nil)
}

func TestTaskGetsSIGTERMAfterItsInheritedLimitIsShrunk(t *testing.T) {
	for m, flags := range map[mode]string{modeInherited: "--term-at 400M", modeCgroup: "--memory 300M"} {
		t.Run(string(m), func(t *testing.T) {
			s := newSandbox(t, m)
			task := s.startTaskUnderLimit("512M", flags, "leak=256 sleep=4m")
			s.setMemoryLimit("128M")
			s.waitForLimitEvent()
			s.touchFile("grow")
			task.wait()
			task.expectGracefulOOM(s.getExpectedEnforcement(), "done")
			expectMiB(t, "term_at_bytes", task.status.Memory.TermAtBytes, 115, 116)
			expectContains(t, "message", task.status.Message, "the 128 MiB limit of its parent cgroup")
		})
	}
}
