package e2e

import (
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestUnlimitedIsSampledWithoutACgroup(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeInherited)
	s.skipIfAncestorLimit()
	task := s.runScript("oomshim run -s status.json -m unlimited payload alloc=48")
	task.requireSuccess()
	expectEqual(t, "enforcement", *task.status.Enforcement, status.Sampled)
	expectMiB(t, "peak_bytes", task.status.Memory.PeakBytes, 48, 80)
	for _, flags := range []string{"--enforce cgroup", "--parent " + s.cgroupPath, "--pids 50"} {
		s.runScript("oomshim run -s status.json -m unlimited " + flags + " touch ran").requireRefusal()
	}
}

func TestUnlimitedTaskWithoutACgroupRefusesALaterLimit(t *testing.T) {
	s := newSandbox(t, modeInherited).isolateControlSockets()
	s.skipIfAncestorLimit()
	task := s.newScript("exec oomshim run -s status.json --id job -m unlimited payload wait=finish").start()
	s.waitForSockets(1)
	s.expectFailure("update job -m 64M", 125, "--enforce sampled")
	task.finish()
	task.requireSuccess()
}
