package cgroup

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
)

const (
	// attachTypeCount is above the highest attach type of Linux 6.18, to cover later ones.
	attachTypeCount = 64
	// The attach types of netkit devices, which package unix lacks.
	bpfNetkitPrimary, bpfNetkitPeer = 54, 55
)

// ProgramCounts counts the BPF programs that are attached to cgroups.
type ProgramCounts struct {
	// Ingress and Egress count packet filters, and Other all other programs.
	Ingress, Egress, Other uint32
}

// CountExitedPrograms counts the BPF programs that would no longer apply to the caller after
// the move that ReadExitedSettings describes. It finds none if the caller may not query them.
func (p *Parent) CountExitedPrograms(cgroup string) (counts ProgramCounts, err error) {
	// A seccomp filter, such as that of SystemCallFilter=, may answer bpf(2) with SIGSYS.
	if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode > 0 {
		return counts, nil
	}
	for _, dir := range p.listExitedUnifiedDirs(cgroup) {
		target, err := kernfs.Open(dir)
		if err != nil {
			return counts, err
		}
		counts.addCgroup(target.FD)
		target.Close()
	}
	return counts, nil
}

func (c *ProgramCounts) addCgroup(fd int) {
	for attachType := range uint32(attachTypeCount) {
		switch attachType {
		case unix.BPF_TCX_INGRESS, unix.BPF_TCX_EGRESS, bpfNetkitPrimary, bpfNetkitPeer: // these would take fd for an interface index
		case unix.BPF_CGROUP_INET_INGRESS:
			c.Ingress += countPrograms(fd, attachType)
		case unix.BPF_CGROUP_INET_EGRESS:
			c.Egress += countPrograms(fd, attachType)
		default:
			c.Other += countPrograms(fd, attachType)
		}
	}
}

// countPrograms returns 0 if the query fails, as for a type that attaches to no cgroup. The
// library's query loads a test program after each such failure.
func countPrograms(fd int, attachType uint32) uint32 {
	query := struct {
		targetFD, attachType, queryFlags, attachFlags uint32
		programIDs                                    uint64
		programCount                                  uint32
		_                                             [36]byte // newer kernels write to later fields
	}{targetFD: uint32(fd), attachType: attachType}
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_QUERY, uintptr(unsafe.Pointer(&query)), unsafe.Sizeof(query))
	if errno != 0 {
		return 0
	}
	return query.programCount
}
