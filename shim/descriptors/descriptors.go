// Package descriptors lists this process's file descriptors, and selects those that a child inherits.
package descriptors

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Closed is the entry of syscall.ProcAttr.Files for a descriptor that the child must not have.
const Closed = ^uintptr(0)

// List returns the open descriptors, including the one with which it reads them.
func List() ([]int, error) {
	entries, err := os.ReadDir("/proc/self/fd")
	fds := make([]int, len(entries))
	for i, entry := range entries {
		fds[i], _ = strconv.Atoi(entry.Name()) // every name is a number
	}
	return fds, err
}

// IsInherited reports whether fd is open and came from the caller. Every other descriptor is close-on-exec.
func IsInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// CloseOthers extends a syscall.ProcAttr.Files so that the child has no descriptor but those in files.
func CloseOthers(files []uintptr) ([]uintptr, error) {
	fds, err := List()
	for _, fd := range fds {
		for len(files) <= fd && IsInherited(fd) {
			files = append(files, Closed)
		}
	}
	return files, err
}
