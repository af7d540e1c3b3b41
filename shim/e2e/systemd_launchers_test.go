//go:build guest

package e2e

import (
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// leakScript runs doctor, and then a leaking task.
const leakScript = doctorScript + "exec oomshim run -s status.json -m 256M -g 60s leak threads 1 512 done"

func TestSystemdLeakShutsDownGracefully(t *testing.T) {
	for _, test := range []struct {
		name        string
		launcher    launcher
		enforcement status.Enforcement
		newScope    bool
	}{
		{"user login", inLogin("tester"), status.CgroupV2, true},
		{"user login without XDG_RUNTIME_DIR", inLogin("tester", "env", "-u", "XDG_RUNTIME_DIR", "-u", "DBUS_SESSION_BUS_ADDRESS"), status.CgroupV2, true},
		{"user scope", inUserScope(), status.CgroupV2, true},
		{"delegated user scope", inUserScope("-p", "Delegate=yes"), status.CgroupV2, false},
		{"root login", inLogin("root"), status.CgroupV2, true},
		{"simple service", inService(), status.CgroupV2, true},
		{"oneshot service", inService("Type=oneshot"), status.CgroupV2, true},
		{"delegated User= service", inService("User=tester", "Delegate=yes"), status.CgroupV2, false},
		{"User= service with MemoryMax", inService("User=tester", "MemoryMax=256M", "MemorySwapMax=0", "OOMPolicy=continue"), status.Inherited, false},
		{"User= service with MemoryHigh", inService("User=tester", "MemoryHigh=256M", "MemoryMax=1G", "MemorySwapMax=0"), status.Inherited, false},
		{"root service with MemoryMax", inService("MemoryMax=256M", "MemorySwapMax=0", "OOMPolicy=continue"), status.Inherited, false},
		{"srun", inSlurmStep("--mem=256M"), status.Inherited, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSystemdSandbox(t)
			job := s.runJob(test.launcher, leakScript)
			job.expectGracefulOOM(test.enforcement, "done")
			expectMiB(t, "limit_bytes", job.status.Memory.LimitBytes, 256, 256)
			expectEqual(t, "new_scope", s.expectDiagnosis(test.enforcement).NewScope, test.newScope)
			if test.name != "oneshot service" { // there systemd-run reports only that the start failed
				job.requireExitCode(137)
			}
		})
	}
	t.Run("cron", func(t *testing.T) {
		s := newSystemdSandbox(t)
		s.startCron("@reboot root sh " + s.writeJobScript(leakScript))
		s.waitForStatusFile("status.json").expectGracefulOOM(status.CgroupV2, "done")
		expectEqual(t, "unit", s.expectDiagnosis(status.CgroupV2).Unit, "cron.service")
	})
}
