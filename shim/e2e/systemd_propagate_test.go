//go:build guest

package e2e

import (
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestSystemdServiceResultIsAPropagatedOOM(t *testing.T) {
	s := newSystemdSandbox(t)
	s.installService("User=tester\nMemoryMax=64M\nMemorySwapMax=0\nExecStart=" + binDir + "/oomshim run -s status.json " + strings.Join(buildPropagationArgs(), " "))
	s.runSystemctl("start", s.unit)
	s.waitForActiveState("failed")
	s.waitForStatusFile("status.json").requireStatus(status.Failed, status.LimitReached, 137)
	expectEqual(t, "the unit's result", s.readUnitProperty("Result"), "oom-kill")
	expectEqual(t, "the unit's exit code", s.readUnitProperty("ExecMainStatus"), "137")
	s.runSystemctl("reset-failed", s.unit)
}

// slurmstepd is in the job's cgroup, so auto causes no OOM kill there.
func TestSystemdSlurmReportsAPropagatedOOM(t *testing.T) {
	s := newSystemdSandbox(t)
	job := s.runJob(inSlurmStep("--mem=96M"), "exec oomshim run -s status.json "+strings.Join(buildPropagationArgs("--propagate-oom", "always"), " "))
	job.requireStatus(status.Failed, status.LimitReached, 137)
	expectContains(t, "stderr", job.stderr.String(), "Out Of Memory")
}
