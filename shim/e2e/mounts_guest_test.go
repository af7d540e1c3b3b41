//go:build guest

package e2e

import (
	"fmt"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// runLeakWithBindMount runs leakScript in a mount namespace where only the
// sandbox's memory cgroup is mounted, as in a container without a cgroup
// namespace. access is "ro" or "rw".
func (s *sandbox) runLeakWithBindMount(access string) *command {
	s.Helper()
	s.skipUnlessCgroup()
	return s.runInMountNamespace(fmt.Sprintf(`
		mkdir staging; mount --bind %[1]s staging
		umount -l %[2]s; mount --move staging %[2]s
		mount -o remount,bind,%[3]s %[2]s
		%[4]s`, s.cgroupDir, memoryMountPoint, access, leakScript))
}

func TestMountOfANonRootCgroup(t *testing.T) {
	s := newGuestSandbox(t)
	s.runLeakWithBindMount("rw").expectGracefulOOM(s.getExpectedEnforcement(), "done")
	s.expectDiagnosis(s.getExpectedEnforcement())
}

func TestRootWithAReadOnlyCgroupMount(t *testing.T) {
	t.Run("with a limit", func(t *testing.T) {
		s := newGuestSandbox(t)
		s.setMemoryLimit("256M")
		s.runLeakWithBindMount("ro").expectGracefulOOM(status.Inherited, "done")
		s.expectDiagnosis(status.Inherited)
	})
	t.Run("without a limit", func(t *testing.T) {
		s := newGuestSandbox(t)
		refused := s.runLeakWithBindMount("ro")
		refused.requireRefusal()
		expectContains(t, "message", refused.status.Message, "read-only", "docker run --memory 256M")
		s.expectDiagnosis("")
	})
}
