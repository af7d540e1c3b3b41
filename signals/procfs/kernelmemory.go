package procfs

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// Approximate sizes of the kernel's objects.
const (
	processBytes    = 32 * limits.KiB
	threadBytes     = 16 * limits.KiB // its kernel stack
	descriptorBytes = 2 * limits.KiB  // of a pipe or a socket
)

// sampledDescriptorCount bounds the descriptors that are examined for each process.
const sampledDescriptorCount = 64

// EstimateKernelMemory returns the unreclaimable kernel memory of pid for which there is
// direct evidence: its threads, its page tables and, with includeBuffers, the data in its
// pipes and Unix sockets.
func EstimateKernelMemory(pid int, includeBuffers bool) (limits.Size, error) {
	var buf [2048]byte
	text, err := file{pid: pid, name: "status"}.read(buf[:])
	if len(text) == 0 {
		return 0, err
	}
	size := processBytes + threadBytes*limits.Size(kernfs.ParseField(text, "Threads:")) + parseKiB(text, "VmPTE:")
	if !includeBuffers {
		return size, nil
	}
	pidFD, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENOMEM) {
		return size, os.NewSyscallError("pidfd_open", err)
	} else if err != nil { // it has exited, or the kernel or a seccomp filter does not allow the call
		return size, nil
	}
	defer unix.Close(pidFD)
	tableSize := int(kernfs.ParseField(text, "FDSize:"))
	stride := tableSize/sampledDescriptorCount | 1 // odd, because pipes and socket pairs alternate between two ends
	for fd := stride / 2; fd < tableSize; fd += stride {
		size += readBufferedBytes(pid, pidFD, fd) * limits.Size(stride)
	}
	return size, nil
}

// readBufferedBytes returns 0 for a descriptor that is closed, is of another type, or may not be duplicated.
func readBufferedBytes(pid, pidFD, fd int) limits.Size {
	target, _ := os.Readlink(file{pid: pid, name: "fd/" + strconv.Itoa(fd)}.path())
	isPipe := strings.HasPrefix(target, "pipe:")
	if !isPipe && !strings.HasPrefix(target, "socket:") { // closing a duplicate of a file can flush it
		return 0
	}
	duplicate, err := unix.PidfdGetfd(pidFD, fd, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(duplicate)
	unread, _ := unix.IoctlGetInt(duplicate, unix.TIOCINQ)
	unsent, _ := unix.IoctlGetInt(duplicate, unix.TIOCOUTQ)
	domain, _ := unix.GetsockoptInt(duplicate, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if !isPipe && domain != unix.AF_UNIX { // cgroup v1 does not charge network buffers to the limit
		return descriptorBytes
	}
	return descriptorBytes + limits.Size(max(unread, unsent))
}

// SetOOMScoreAdj sets the oom_score_adj of pid, unless it has exited or belongs to another user.
func SetOOMScoreAdj(pid, score int) error {
	return ignorePermission(kernfs.IgnoreGone(kernfs.Write(file{pid: pid, name: "oom_score_adj"}.path(), strconv.Itoa(score))))
}

// ReplaceOOMScoreAdj is SetOOMScoreAdj for a process whose oom_score_adj is previous. It leaves any other alone.
func ReplaceOOMScoreAdj(pid, previous, score int) error {
	text, err := file{pid: pid, name: "oom_score_adj"}.read(nil)
	if strings.TrimSpace(string(text)) != strconv.Itoa(previous) {
		return ignorePermission(err)
	}
	return SetOOMScoreAdj(pid, score)
}
