package statusfile

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/blocking"
	"github.com/oomshim/oomshim/shim/status"
)

const (
	// streamTimeout is how long the reader of a stream has to open and read it.
	streamTimeout = 3 * time.Second
	// diskTimeout allows for a sync that waits for much other writeback.
	diskTimeout = 2 * time.Minute
)

// Publish writes the status, with a timeout. A nil Target discards it.
func (t *Target) Publish(s status.Status) (err error) {
	switch {
	case t == nil:
	case t.Kind == kindReplaced:
		err = blocking.RunWithTimeout(diskTimeout, func() error { return t.replace(s.MarshalIndent()) })
	case t.Kind == kindInPlace:
		err = t.inPlace.write(s, diskTimeout, true)
	case t.Kind == kindDescriptor:
		err = blocking.RunWithTimeout(streamTimeout, func() error { return blocking.WriteAll(t.FD, s.MarshalLine()) })
	case t.Kind == kindDevice:
		err = blocking.RunWithTimeout(streamTimeout, func() error { return t.appendToDevice(s.MarshalLine()) })
	}
	if err != nil {
		return fmt.Errorf("write status %q: %w", t.Path, err)
	}
	return nil
}

func (t *Target) replace(data []byte) error {
	if t.isStateFileLinked() {
		if err := t.commitAndRename(t.StateFile, t.stateFileName(), data); !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	// The state file has been removed or replaced.
	name := fmt.Sprintf(".oomshim-%016x", rand.Uint64())
	fd, err := t.openAt(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if errors.Is(err, unix.ENOENT) {
		return errors.New("its directory was removed")
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	return t.commitAndRename(&StateFile{FD: fd}, name, data)
}

// commitAndRename does not sync the directory. If a crash undoes the rename, the next
// reader finds the committed file and renames it again.
func (t *Target) commitAndRename(file *StateFile, name string, data []byte) error {
	err := file.commit(data)
	if err == nil {
		err = unix.Renameat(t.FD, name, t.FD, t.name())
	}
	if err != nil {
		_ = unix.Unlinkat(t.FD, name, 0)
	}
	return err
}

// CompleteRename completes the Publish of a process that was killed after it had
// committed file. dirFD is that process's Target.FD.
func CompleteRename(dirFD int, file *StateFile) error {
	path, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(file.FD))
	name, pending := strings.CutSuffix(strings.TrimPrefix(filepath.Base(path), "."), stateFileSuffix)
	t := Target{Path: name, FD: dirFD, StateFile: file}
	if err != nil || !pending || !t.isStateFileLinked() {
		return err
	}
	data, err := readUpTo(file.FD, status.MaxBytes)
	if err != nil {
		return err
	}
	return t.replace(data)
}

// isStateFileLinked reports whether the open state file still has its name.
func (t *Target) isStateFileLinked() bool {
	var opened, named unix.Stat_t
	return unix.Fstat(t.StateFile.FD, &opened) == nil &&
		unix.Fstatat(t.FD, t.stateFileName(), &named, unix.AT_SYMLINK_NOFOLLOW) == nil &&
		opened.Dev == named.Dev && opened.Ino == named.Ino
}

func (t *Target) appendToDevice(data []byte) error {
	fd, err := t.openAt(t.name(), unix.O_WRONLY)
	for errors.Is(err, unix.ENXIO) { // a FIFO that has no reader yet
		time.Sleep(10 * time.Millisecond)
		fd, err = t.openAt(t.name(), unix.O_WRONLY)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT == unix.S_IFREG {
		return errors.New("it was replaced by a regular file")
	}
	return blocking.WriteAll(fd, data)
}
