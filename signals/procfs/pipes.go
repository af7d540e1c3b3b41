package procfs

import (
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// pipeID identifies an anonymous or a named pipe.
type pipeID struct {
	major, minor uint32
	inode        uint64
}

// pipeEnd is a descriptor that refers to a pipe.
type pipeEnd struct {
	pipe     pipeID
	fd       int
	link     file
	writable bool
}

// FindPipeReaders returns the processes whose stdin is a pipe that another of pids
// has open for writing. It skips processes that may not be traced.
func FindPipeReaders(pids []int) (found []int, err error) {
	readers := map[pipeID][]int{}
	for _, pid := range pids {
		if stdin, isPipe := identifyPipeEnd(pid, unix.Stdin); isPipe {
			readers[stdin.pipe] = append(readers[stdin.pipe], pid)
		}
	}
	if inherited, isPipe := identifyPipeEnd(os.Getpid(), unix.Stdin); isPipe { // its writer is outside the task
		delete(readers, inherited.pipe)
	}
	for _, writer := range pids {
		if len(readers) == 0 {
			break
		}
		ends, err := listPipeEnds(writer)
		if err != nil {
			return nil, err
		}
		for _, end := range ends {
			if end.writable && !slices.Contains(readers[end.pipe], writer) {
				found = append(found, readers[end.pipe]...)
				delete(readers, end.pipe)
			}
		}
	}
	return found, nil
}

// listPipeEnds returns the pipes that pid has open, by ascending descriptor, or none if it may not be traced.
func listPipeEnds(pid int) (ends []pipeEnd, err error) {
	fds, err := file{pid: pid, name: "fd"}.appendEntries(nil)
	for _, fd := range fds {
		if end, isPipe := identifyPipeEnd(pid, fd); isPipe {
			ends = append(ends, end)
		}
	}
	return ends, ignorePermission(err)
}

// identifyPipeEnd passes AT_STATX_DONT_SYNC, so that a hung file server cannot block it.
func identifyPipeEnd(pid, fd int) (end pipeEnd, isPipe bool) {
	link := file{pid: pid, name: "fd/" + strconv.Itoa(fd)}
	var target unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, link.path(), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &target)
	if err != nil || target.Mode&unix.S_IFMT != unix.S_IFIFO {
		return end, false
	}
	var linkStat unix.Stat_t // its mode shows which end of the pipe this is
	err = unix.Lstat(link.path(), &linkStat)
	return pipeEnd{pipeID{target.Dev_major, target.Dev_minor, target.Ino}, fd, link, linkStat.Mode&unix.S_IWUSR != 0}, err == nil
}
