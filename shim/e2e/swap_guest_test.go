//go:build guest

package e2e

import (
	"fmt"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// setMemoryAndSwapLimit limits the whole sandbox. swapMiB is -1 for no swap limit.
func (s *sandbox) setMemoryAndSwapLimit(memoryMiB, swapMiB int) {
	s.Helper()
	s.setMemoryLimit(fmt.Sprint(memoryMiB, "M"))
	value := fmt.Sprint(selectByCgroupVersion(memoryMiB+swapMiB, swapMiB), "M")
	if swapMiB < 0 {
		value = selectByCgroupVersion("-1", "max")
	}
	s.writeFile(s.cgroupDir+selectByCgroupVersion("/memory.memsw.limit_in_bytes", "/memory.swap.max"), value)
}

func TestSwapThatAnInheritedLimitAllowsIsCounted(t *testing.T) {
	s := newSandbox(t, modeInherited)
	s.setMemoryAndSwapLimit(96, -1)
	s.runTask("payload", "alloc=200").requireSuccess()
	s.setMemoryAndSwapLimit(96, 32)
	oom := s.runTask("-g", "60s", "payload", "leak=200", "sleep=4m").requireLimitOOM(status.ByThreshold, true)
	expectMiB(t, "swap_bytes", oom.Breakdown.SwapBytes, 16, 48)
}

func TestSwapThatAnAncestorForbidsIsNotCounted(t *testing.T) {
	s := newGuestSandbox(t)
	s.setMemoryAndSwapLimit(80, 0)
	s.runTask("-m", "64M", "--swap", "128M", "-g", "60s", "payload", "leak=200", "sleep=4m").requireLimitOOM(status.ByThreshold, true)
}
