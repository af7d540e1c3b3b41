//go:build guest

package e2e

import (
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/status"
)

const touchingTaskScript = "exec oomshim run -s status.json -m 64M touch ran"

// restrictionProbe prints whether a datagram to the loopback address and a device outside DevicePolicy=closed are denied.
const restrictionProbe = `bash -c '{ echo >/dev/udp/127.0.0.1/9 || echo network denied; : </dev/kmsg || echo device denied; } 2>/dev/null'`

func TestSystemdUnitSettingsAreNeverEscaped(t *testing.T) {
	for evidence, properties := range map[string][]string{
		"IPAddressDeny=, DevicePolicy=, SocketBindDeny=, RestrictNetworkInterfaces=, ManagedOOMSwap=": {
			"IPAddressDeny=any", "DevicePolicy=closed", "SocketBindDeny=any", "RestrictNetworkInterfaces=lo", "ManagedOOMSwap=kill",
		},
		"cpu.weight, cpuset.cpus, io.max, io.weight, memory.swap.max, memory.low": {
			"CPUWeight=50", "AllowedCPUs=0", "IOReadBandwidthMax=/var/tmp 100M", "IOWeight=50", "MemorySwapMax=0", "MemoryLow=16M",
		},
	} {
		t.Run(properties[0], func(t *testing.T) {
			s := newSystemdSandbox(t)
			refused := s.runJob(inService(properties...), touchingTaskScript)
			refused.requireRefusal()
			expectContains(t, "message", refused.status.Message, append(strings.Split(evidence, ", "), "add Delegate=yes", s.unit)...)
		})
	}
}

func TestSystemdRemediesKeepThePayloadRestricted(t *testing.T) {
	for remedy, enforcement := range map[string]status.Enforcement{"Delegate=yes": status.CgroupV2, "MemoryMax=64M": status.Inherited} {
		t.Run(remedy, func(t *testing.T) {
			s := newSystemdSandbox(t)
			job := s.runJob(inService("IPAddressDeny=any", "DevicePolicy=closed", remedy), restrictionProbe+" >unwrapped; oomshim run -s status.json -m 64M "+restrictionProbe)
			job.requireSuccess()
			expectEqual(t, "enforcement", *job.status.Enforcement, enforcement)
			s.expectFile("unwrapped", "network denied\ndevice denied\n")
			expectEqual(t, "the wrapped probe's output", job.stdout.String(), s.readFile("unwrapped"))
		})
	}
}

func TestSystemdSandboxedServiceThatCannotQueryBPF(t *testing.T) {
	const seccompFilter = "SystemCallFilter=~bpf" // it kills the caller
	s := newSystemdSandbox(t)
	s.runJob(inService(seccompFilter, "IPAddressDeny=any"), touchingTaskScript).requireRefusal()
	s.runJob(inService(seccompFilter), touchingTaskScript).requireSuccess()
}

func TestSystemdScopeKeepsTheFirewallOfItsSlice(t *testing.T) {
	s := newSystemdSandbox(t)
	s.runSystemctl("set-property", "--runtime", "offline.slice", "IPAddressDeny=any")
	job := s.runJob(inService("Slice=offline.slice"), "oomshim run -s status.json -m 64M "+restrictionProbe)
	job.requireSuccess()
	expectEqual(t, "the probe's output", job.stdout.String(), "network denied\n")
	s.runJob(inService("IPAccounting=yes"), touchingTaskScript).requireSuccess()
}

func TestSystemdBPFProgramOfOtherSoftwareIsNeverEscaped(t *testing.T) {
	s := newSystemdSandbox(t)
	job := s.startJob(inService(), "payload touch=ready wait=attached; "+touchingTaskScript)
	s.waitForFile("ready")
	attachPermissiveProgram(t, "/sys/fs/cgroup/system.slice/"+s.unit+".service")
	s.touchFile("attached")
	job.wait()
	job.requireRefusal()
	expectContains(t, "message", job.status.Message, "BPF program", "add Delegate=yes")
}

// attachPermissiveProgram attaches a BPF program that allows every connect(2) to the cgroup at dir.
func attachPermissiveProgram(t *testing.T, dir string) {
	t.Helper()
	instructions := &[2]uint64{unix.BPF_ALU64 | unix.BPF_MOV | 1<<32, unix.BPF_JMP | unix.BPF_EXIT} // return 1
	load := struct {
		programType, instructionCount uint32
		instructions                  *[2]uint64
		license                       *byte
		_                             [44]byte
		attachType                    uint32
	}{programType: unix.BPF_PROG_TYPE_CGROUP_SOCK_ADDR, instructionCount: 2, instructions: instructions, license: new(byte), attachType: unix.BPF_CGROUP_INET4_CONNECT}
	programFD, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&load)), unsafe.Sizeof(load))
	expectEqual(t, "errno of BPF_PROG_LOAD", errno, 0)
	defer unix.Close(int(programFD))
	cgroupFD, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	requireNoError(t, err)
	defer unix.Close(cgroupFD)
	attach := [4]uint32{uint32(cgroupFD), uint32(programFD), load.attachType}
	_, _, errno = unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_ATTACH, uintptr(unsafe.Pointer(&attach)), unsafe.Sizeof(attach))
	expectEqual(t, "errno of BPF_PROG_ATTACH", errno, 0)
}

func TestSystemdLoginKeepsItsRestrictionsButNotItsPreferences(t *testing.T) {
	s := newSystemdSandbox(t)
	job := s.startJob(inLogin("tester"), `echo session-$XDG_SESSION_ID.scope >session
		payload touch=ready wait=preferred; oomshim run -s preferred.json -m 64M true
		payload wait=restricted; `+touchingTaskScript)
	s.waitForFile("ready")
	session := strings.TrimSpace(s.readFile("session"))
	s.runSystemctl("set-property", "--runtime", session, "CPUWeight=500", "MemoryLow=16M")
	s.touchFile("preferred")
	s.waitForStatusFile("preferred.json").requireStatus(status.Finished, "", 0)
	s.runSystemctl("set-property", "--runtime", session, "IPAddressDeny=any")
	s.touchFile("restricted")
	job.wait()
	job.requireRefusal()
	expectContains(t, "message", job.status.Message, "IPAddressDeny=", "the user's slice")
}

func TestSystemdScopeIsCreatedFromAnotherPIDNamespace(t *testing.T) {
	job := newSystemdSandbox(t).runJob(inService(), "unshare --pid --fork --mount-proc oomshim run -s status.json -m 64M cat /proc/self/cgroup")
	job.requireSuccess()
	expectContains(t, "the payload's cgroup", job.stdout.String(), "0::/system.slice/oomshim-1-")
}
