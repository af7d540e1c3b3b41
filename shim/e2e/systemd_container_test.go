//go:build guest

package e2e

import (
	"encoding/json/v2"
	"os"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/oomshim/oomshim/shim/status"
)

// startContainer starts argv as PID 1 of a crun container with a 256 MiB limit. Its
// working directory is the sandbox's, and its /dev/termination-log is status.json.
// cgroupAccess is "ro" or "rw".
func (s systemdSandbox) startContainer(cgroupAccess string, argv ...string) *command {
	s.Helper()
	s.requireOutput("sh", "-ec", "mkdir rootfs; cd rootfs; mkdir usr etc proc dev sys tmp oomshim; ln -s usr/bin usr/sbin usr/lib usr/lib64 .")
	s.touchFile("status.json")
	limit := new(int64(256 << 20))
	config, err := json.Marshal(specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "rootfs"},
		Process: &specs.Process{Args: argv, Cwd: "/tmp", Env: []string{"PATH=" + os.Getenv("PATH"), s.envMarker}},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/usr", Type: "bind", Source: "/usr", Options: []string{"rbind", "ro"}},
			{Destination: "/oomshim", Type: "bind", Source: "/oomshim", Options: []string{"rbind", "ro"}},
			{Destination: "/tmp", Type: "bind", Source: s.dir, Options: []string{"bind"}},
			{Destination: "/dev/termination-log", Type: "bind", Source: s.resolvePath("status.json"), Options: []string{"bind"}},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{cgroupAccess}},
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.CgroupNamespace}},
			Resources:  &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: limit, Swap: limit}},
		},
	})
	requireNoError(s, err)
	s.writeFile("config.json", string(config))
	container := s.newCommand("crun", "--systemd-cgroup", "run", s.unit)
	container.statusFile = "status.json"
	return container.start()
}

func TestSystemdContainerLeakShutsDownGracefully(t *testing.T) {
	for _, test := range []struct {
		cgroupAccess, flags string
		enforcement         status.Enforcement
	}{
		{"ro", "", status.Inherited},
		{"rw", "-m 192M", status.CgroupV2},
	} {
		t.Run(test.cgroupAccess, func(t *testing.T) {
			s := newSystemdSandbox(t)
			container := s.startContainer(test.cgroupAccess, "sh", "-c",
				doctorScript+"exec oomshim run -s /dev/termination-log -g 60s "+test.flags+" sh -c 'echo $PPID >shim; exec leak threads 1 512 done'")
			container.wait()
			container.requireExitCode(137)
			container.expectGracefulOOM(test.enforcement, "done")
			s.expectFile("shim", "1\n")
			s.expectDiagnosis(test.enforcement)
		})
	}
}

func TestSystemdContainerReapsOrphansAndStops(t *testing.T) {
	s := newSystemdSandbox(t)
	// A zombie keeps its directory in /proc until it is reaped.
	container := s.startContainer("ro", "oomshim", "run", "-s", "/dev/termination-log", "-g", "60s", "sh", "-c", `
		(payload wait=orphaned & echo $! >orphan)
		: >orphaned
		while test -d /proc/$(cat orphan); do sleep 0.05; done
		exec payload cleanup=done touch=ready sleep=3m`)
	s.waitForFile("ready")
	s.requireOutput("crun", "kill", s.unit, "TERM")
	container.wait()
	container.requireResult(status.Killed, "", 0)
	s.expectCleanupCompleted()
}
