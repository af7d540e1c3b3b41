//go:build guest

package e2e

import "testing"

func TestPropagationAutoLeavesACgroupThatMaySwap(t *testing.T) {
	skipUnless(t, inGuest, "only the guest is known to have swap")
	s := newSandbox(t, modeInherited)
	task := s.newPropagationTask()
	s.writeFile(s.cgroupDir+selectByCgroupVersion("/memory.memsw.limit_in_bytes", "/memory.swap.max"), selectByCgroupVersion("68M", "4M"))
	task.expectNoPropagation("of swap")
}
