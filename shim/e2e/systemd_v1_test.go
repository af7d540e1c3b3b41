//go:build guest

package e2e

import (
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func newV1SystemdSandbox(t *testing.T) systemdSandbox {
	t.Helper()
	return newSystemdSandboxIn(t, "systemd-v1")
}

// disableMemoryAccounting sets DefaultMemoryAccounting=no until the test ends.
func (s systemdSandbox) disableMemoryAccounting() {
	s.Helper()
	const dir = "/run/systemd/system.conf.d"
	s.makeDirectory(dir, 0o755)
	s.writeFile(dir+"/accounting.conf", "[Manager]\nDefaultMemoryAccounting=no\n")
	s.runSystemctl("daemon-reload")
	s.Cleanup(func() {
		s.removeFiles(dir)
		s.runSystemctl("daemon-reload")
	})
}

// runNeighbor starts and stops another service, for which systemd enables a controller in all of system.slice.
func (s systemdSandbox) runNeighbor(property string) {
	s.Helper()
	s.requireOutput("systemd-run", "--quiet", "--wait", "--collect", "-p", property, "true")
}

func TestV1SystemdMemoryLimitSurvivesANeighborWithMemoryMax(t *testing.T) {
	s := newV1SystemdSandbox(t)
	s.disableMemoryAccounting()
	for _, properties := range [][]string{nil, {"Delegate=yes", "DevicePolicy=closed"}} {
		s.removeFiles("ready", "moved", "done")
		job := s.startJob(inService(properties...), doctorScript+"oomshim run -s status.json -m 64M -g 60s sh -c 'payload touch=ready wait=moved; exec leak threads 1 200 done'")
		s.waitForFile("ready")
		s.runNeighbor("MemoryMax=100M")
		s.touchFile("moved")
		job.wait()
		job.expectGracefulOOM(status.CgroupV1, "done")
		expectEqual(t, "new_scope", s.expectDiagnosis(status.CgroupV1).NewScope, properties == nil)
	}
	refused := s.runJob(inService("DevicePolicy=closed", "IPAddressDeny=any"), touchingTaskScript)
	refused.requireRefusal()
	expectContains(t, "message", refused.status.Message, "devices.list", "IPAddressDeny=", "add Delegate=yes")
}

func TestV1SystemdCPULimitSurvivesANeighborWithCPUQuota(t *testing.T) {
	s := newV1SystemdSandbox(t)
	job := s.startJob(inService(), `oomshim run -s status.json -m 64M --cpus 0.9 sh -c '
		payload touch=ready wait=moved
		cat /sys/fs/cgroup/cpu$(grep :cpu, /proc/self/cgroup | cut -d: -f3)/cpu.cfs_quota_us'`)
	s.waitForFile("ready")
	s.runNeighbor("CPUQuota=50%")
	s.touchFile("moved")
	job.wait()
	job.requireSuccess()
	expectEqual(t, "the payload's quota", job.stdout.String(), "90000\n")
}

func TestV1SystemdLimitedServiceKeepsItsTask(t *testing.T) {
	s := newV1SystemdSandbox(t)
	job := s.runJob(inService("MemoryMax=256M"), "oomshim run -s status.json -m 64M grep :memory: /proc/self/cgroup")
	job.requireSuccess()
	expectContains(t, "the payload's cgroup", job.stdout.String(), "/system.slice/"+s.unit+".service/oomshim-")
	refused := s.runJob(inService("MemoryMax=256M"), "oomshim run -s status.json -m 64M --cpus 1 touch ran")
	refused.requireRefusal()
	expectContains(t, "message", refused.status.Message, "--cpus", "memory.limit_in_bytes", "Delegate=yes")
}

func TestV1SystemdCronAndLoginsGetACgroup(t *testing.T) {
	s := newV1SystemdSandbox(t)
	s.disableMemoryAccounting()
	s.runJob(inLogin("root"), touchingTaskScript).requireSuccess()
	s.startCron("@reboot root sh " + s.writeJobScript("oomshim run -s cron.json -m 64M true"))
	s.waitForStatusFile("cron.json").requireStatus(status.Finished, "", 0)
}

// A restricted unit gets no scope, and --parent overrides the refusal.
func TestV1SystemdPayloadThatSystemdMovesOutFails(t *testing.T) {
	s := newV1SystemdSandbox(t)
	s.disableMemoryAccounting()
	job := s.startJob(inService("DevicePolicy=closed"), "oomshim run -s status.json -m 64M --parent / payload touch=ready wait=moved alloc=200")
	s.waitForFile("ready")
	s.runNeighbor("MemoryMax=100M")
	s.touchFile("moved")
	job.wait()
	job.requireResult(status.Failed, "", 125)
	expectContains(t, "problems", strings.Join(job.status.Problems, "\n"), "left the task's cgroup", "Delegate=yes")
}
