// Package procfs reads processes and threads from /proc. A process that has exited
// reads as zero values; every other failure is an error.
package procfs

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
)

// file names a file in /proc of a process or, if tid is set, of one of its threads.
// Unlike unix.Open and unix.ParseDirent it makes no heap allocation: a shim without a
// cgroup reads these for days, and Go's first collection would double its footprint.
type file struct {
	pid, tid int
	name     string
}

func (f file) appendPath(path []byte) []byte {
	path = strconv.AppendInt(append(path, "/proc/"...), int64(f.pid), 10)
	if f.tid != 0 {
		path = strconv.AppendInt(append(path, "/task/"...), int64(f.tid), 10)
	}
	return append(append(path, '/'), f.name...)
}

func (f file) path() string { return string(f.appendPath(nil)) }

func (f file) open() (fd int, err error) {
	var buf [64]byte
	path, cwd := append(f.appendPath(buf[:0]), 0), unix.AT_FDCWD
	opened, _, errno := unix.Syscall(unix.SYS_OPENAT, uintptr(cwd), uintptr(unsafe.Pointer(&path[0])), unix.O_RDONLY|unix.O_CLOEXEC)
	if errno != 0 {
		return 0, errno
	}
	return int(opened), nil
}

// wrapError returns nil if the process has exited.
func (f file) wrapError(err error) error {
	if err == nil || kernfs.IsGone(err) {
		return nil
	}
	return &fs.PathError{Op: "read", Path: f.path(), Err: err}
}

// ignorePermission is for optional readings that need the right to trace the process.
func ignorePermission(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// read returns the content, in buf if it fits.
func (f file) read(buf []byte) ([]byte, error) {
	fd, err := f.open()
	if err != nil {
		return buf[:0], f.wrapError(err)
	}
	defer unix.Close(fd)
	text, err := kernfs.ReadAll(fd, buf)
	return text, f.wrapError(err)
}

// appendEntries lists a directory whose entries are all numbers.
func (f file) appendEntries(numbers []int) ([]int, error) {
	fd, err := f.open()
	if err != nil {
		return numbers, f.wrapError(err)
	}
	defer unix.Close(fd)
	const lengthOffset, nameOffset = unsafe.Offsetof(unix.Dirent{}.Reclen), unsafe.Offsetof(unix.Dirent{}.Name)
	var buf [2048]byte
	for {
		n, err := unix.Getdents(fd, buf[:])
		if n <= 0 {
			return numbers, f.wrapError(err)
		}
		for rest := buf[:n]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[lengthOffset:]):] {
			if rest[nameOffset] != '.' {
				numbers = append(numbers, int(kernfs.ParseInt(rest[nameOffset:])))
			}
		}
	}
}

// AppendThreadIDs appends the ids of the threads of pid to tids.
func AppendThreadIDs(tids []int, pid int) ([]int, error) {
	return file{pid: pid, name: "task"}.appendEntries(tids)
}
