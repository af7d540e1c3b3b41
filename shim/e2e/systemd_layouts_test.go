//go:build guest

package e2e

import (
	"encoding/json/v2"
	"fmt"
	"path"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/status"
)

// These tests rebuild the cgroups of software that the guest lacks, as its source creates them.

func TestSystemdDelegationIsDetectedWithoutExtendedAttributes(t *testing.T) {
	for name, test := range map[string]struct {
		user       string
		attributes []string
	}{
		"systemd 245 to 250": {"tester", []string{"user.delegate"}},
		"systemd 239":        {"root", []string{"user.delegate", "trusted.delegate"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSystemdSandbox(t)
			job := s.startJob(inService("User="+test.user, "Delegate=yes"), "payload touch=ready wait=removed; oomshim run -s status.json -m 64M cat /proc/self/cgroup")
			s.waitForFile("ready")
			cgroup := "/system.slice/" + s.unit + ".service"
			for _, attribute := range test.attributes {
				requireNoError(t, unix.Removexattr(memoryMountPoint+cgroup, attribute))
			}
			s.touchFile("removed")
			job.wait()
			job.requireSuccess()
			expectContains(t, "the payload's cgroup", job.stdout.String(), "0::"+cgroup+"/oomshim-")
		})
	}
}

// createNomadCgroup creates cgroup as Nomad's raw_exec driver does for memory = 256 and the given memory.max.
// It also denies swap, which an inherited limit would let the leak fill.
func (s systemdSandbox) createNomadCgroup(cgroup, memoryMax string) {
	s.Helper()
	dir := memoryMountPoint
	for name := range strings.SplitSeq(strings.TrimPrefix(cgroup, "/"), "/") {
		s.writeFile(dir+"/cgroup.subtree_control", "+cpuset +cpu +io +memory +pids")
		dir = path.Join(dir, name)
		s.makeDirectory(dir, 0o755)
		created := dir
		s.Cleanup(func() { waitUntil(s, created+" is removed", func() bool { return syscall.Rmdir(created) == nil }) })
	}
	for file, value := range map[string]string{"memory.max": memoryMax, "memory.low": "256M", "cpu.weight": "4", "cpuset.cpus": "0", "memory.swap.max": "0"} {
		s.writeFile(dir+"/"+file, value)
	}
}

func TestSystemdRecipeNomadStaysInNomadsCgroup(t *testing.T) {
	for name, test := range map[string]struct {
		slice, memoryMax string
		enforcement      status.Enforcement
	}{
		"memory_max":    {"/nomad.slice/share.slice", "512M", status.CgroupV2},
		"no memory_max": {"/nomad.slice/share.slice", "256M", status.Inherited},
		"memory_max = -1, directly in nomad.slice": {"/nomad.slice", "max", status.CgroupV2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSystemdSandbox(t)
			match := regexp.MustCompile(`args\s*= (\[.*\])`).FindStringSubmatch(s.prepareRecipe("Nomad")[0])
			var args []string
			requireNoError(t, json.Unmarshal([]byte(match[1]), &args))
			s.writeFile("recipe.sh", args[1])
			s.writeRenderScript("cat /proc/self/cgroup >cgroup; exec leak threads 1 512 done")
			cgroup := test.slice + "/8f1c2a4e-5b7d-4c39-9e60-0d3b6a71c5f2.render.scope"
			s.createNomadCgroup(cgroup, test.memoryMax)
			s.runScript(fmt.Sprintf("echo 0 >%s/cgroup.procs; export NOMAD_MEMORY_LIMIT=256 NOMAD_ALLOC_DIR=$PWD; exec sh recipe.sh", memoryMountPoint+cgroup)).requireExitCode(137)
			s.expectRenderStatus("status-*.json", test.enforcement)
			expectContains(t, "the payload's cgroup", s.readFile("cgroup"), "0::"+cgroup)
		})
	}
}

func TestSystemdOOMDKillHasAMemoryReason(t *testing.T) {
	s := newSystemdSandbox(t)
	job := s.startJob(inService("Delegate=yes"), "exec oomshim run -s status.json -m 128M payload alloc=32 touch=ready sleep=3m")
	s.waitForFile("ready")
	// systemd-oomd selects a cgroup that has no children, marks it, and then kills its processes.
	dir := s.globFiles(memoryMountPoint + "/system.slice/" + s.unit + ".service/" + taskCgroupPattern)[0]
	requireNoError(t, unix.Setxattr(dir, "user.oomd_ooms", []byte("1"), 0))
	signalProcesses(listCgroupPIDs(dir), syscall.SIGKILL)
	job.wait()
	job.requireResult(status.Failed, status.OutsidePressure, 137)
	expectContains(t, "message", job.status.Message, "Was killed by systemd-oomd")
	expectContains(t, "advice", requireNonNil(t, "oom", job.status.OOM).Advice, "journalctl -u systemd-oomd")
}
