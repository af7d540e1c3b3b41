// Package statusfile acquires, publishes and inspects a status path, and stores the state
// file that is beside it while the task runs.
package statusfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/descriptors"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// The ways in which a status is written. The values are stored in state files.
const (
	// kindReplaced is the usual kind: the state file is renamed to the path.
	kindReplaced = "replaced"
	// kindInPlace is a file that cannot be replaced, such as a bind mount.
	kindInPlace = "in-place"
	// kindDescriptor is an inherited stream, such as /dev/stderr.
	kindDescriptor = "descriptor"
	// kindDevice is a FIFO or a character device, opened when the status is ready.
	kindDevice = "device"
)

// stateFileMode keeps the task's variables private. The sticky bit distinguishes a state
// file from any other file of root's that a user has moved to its name.
const stateFileMode = unix.S_ISVTX | 0o600

const stateFileSuffix = ".running"

// ErrStale means that the path belongs to a task whose shim was killed. That task must be
// finished before the path can be acquired.
var ErrStale = errors.New("the shim of an earlier task at this path was killed")

var errInUse = errors.New("another task is using it; give each run its own path")

// Target is the destination of one status, held by the only process that may write it.
type Target struct {
	Path string // absolute
	Kind string
	// FD is the stream or the file, or else the directory. All later operations are
	// relative to it and follow no link, so that nobody can redirect the status.
	FD int
	// StateFile is nil unless the status replaces a file.
	StateFile *StateFile

	inPlace *inPlaceWriter // only used for kindInPlace
}

// Acquire reserves path for a new task's status, and removes an earlier status.
func Acquire(path string) (t *Target, err error) {
	t = &Target{}
	t.Path, err = filepath.Abs(path)
	if fd, ok := ParseDescriptorPath(t.Path); ok {
		err = t.acquireDescriptor(fd)
	} else if err == nil {
		err = t.acquireEntry(path)
	}
	if err != nil {
		return nil, fmt.Errorf("--status %q: %w", path, err)
	}
	return t, nil
}

// Inherit returns the target of another process, given its stored form and its descriptors.
func Inherit(stored *state.Target, fd int, file *StateFile) *Target {
	if stored == nil {
		return nil
	}
	if stored.Kind != kindReplaced {
		file = nil
	}
	return &Target{Path: stored.Path, Kind: stored.Kind, FD: fd, StateFile: file, inPlace: &inPlaceWriter{fd: fd}}
}

// HasStateFile reports whether other processes can find the task's state by its status path.
func (t *Target) HasStateFile() bool { return t != nil && t.StateFile != nil }

// Close releases the target without writing to it.
func (t *Target) Close() {
	if t.StateFile != nil {
		t.StateFile.Close()
	}
	_ = unix.Close(t.FD)
}

// RemoveStateFile makes the path of a stale task available without finishing that task.
func (t *Target) RemoveStateFile() error { return unix.Unlinkat(t.FD, t.stateFileName(), 0) }

// GetStateFilePath returns the path of the state file that belongs to a status path.
func GetStateFilePath(statusPath string) string {
	dir, name := filepath.Split(statusPath)
	return dir + "." + name + stateFileSuffix
}

// ParseDescriptorPath returns N for /dev/fd/N and its synonyms.
func ParseDescriptorPath(path string) (fd int, ok bool) {
	switch dir, name := filepath.Split(path); {
	case path == "/dev/stdout":
		return unix.Stdout, true
	case path == "/dev/stderr":
		return unix.Stderr, true
	case dir == "/dev/fd/" || dir == "/proc/self/fd/":
		fd, err := strconv.Atoi(name)
		return fd, err == nil
	}
	return 0, false
}

// CheckInheritedDescriptor returns an error unless the caller of this process opened fd for writing.
func CheckInheritedDescriptor(fd int) error {
	mode, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || !descriptors.IsInherited(fd) || mode&unix.O_ACCMODE == unix.O_RDONLY {
		return fmt.Errorf("descriptor %d is not open for writing; redirect it, as in %d>FILE", fd, fd)
	}
	return nil
}

func (t *Target) acquireDescriptor(fd int) error {
	t.Kind, t.FD = kindDescriptor, fd
	return CheckInheritedDescriptor(fd)
}

func (t *Target) acquireEntry(path string) (err error) {
	if _, name := filepath.Split(path); name == "" || name == "." || name == ".." {
		return errors.New("is a directory; give the path of a file in it")
	}
	t.FD, err = openParentDirectory(path)
	if err != nil {
		return fmt.Errorf("open its directory: %w; create the directory first", err)
	}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	var st unix.Statx_t
	missing := unix.Statx(t.FD, t.name(), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &st) != nil
	switch fileType := st.Mode & unix.S_IFMT; {
	case missing:
		return t.acquireFile()
	case fileType == unix.S_IFIFO || fileType == unix.S_IFCHR:
		t.Kind = kindDevice
		return unix.Faccessat(t.FD, t.name(), unix.W_OK, 0)
	case fileType == unix.S_IFLNK:
		return errors.New("is a symbolic link; give the path of the file itself")
	case fileType != unix.S_IFREG:
		return errors.New("is not a regular file; give the path of a new file")
	case st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
		return t.acquireInPlace()
	}
	err = t.acquireFile()
	if errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EROFS) || errors.Is(err, os.ErrPermission) {
		return t.acquireInPlace()
	}
	return err
}

// openParentDirectory does not clean path, because ".." after a link is not the link's parent.
func openParentDirectory(path string) (int, error) {
	dir, _ := filepath.Split(path)
	return unix.Open(dir+".", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

func (t *Target) name() string          { return filepath.Base(t.Path) }
func (t *Target) stateFileName() string { return GetStateFilePath(t.name()) }

func (t *Target) openAt(name string, flags int) (int, error) {
	return unix.Openat(t.FD, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, stateFileMode)
}

func (t *Target) acquireFile() error {
	getFileMode()
	fd, err := t.openAt(t.stateFileName(), unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if errors.Is(err, unix.EEXIST) {
		return t.explainExistingStateFile()
	} else if err != nil {
		return fmt.Errorf("%w; choose a directory that this user can write to", err)
	}
	file := &StateFile{FD: fd}
	if err := t.initStateFile(file); err != nil {
		_ = t.RemoveStateFile()
		file.Close()
		return err
	}
	t.Kind, t.StateFile = kindReplaced, file
	return nil
}

// initStateFile locks file before it writes, because readers do not lock an empty one.
func (t *Target) initStateFile(file *StateFile) error {
	if err := unix.Flock(file.FD, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("lock: %w; choose a file system that supports flock", err)
	}
	if err := file.reserve(); err != nil {
		return fmt.Errorf("%w; free some space, or choose another disk", err)
	}
	fd, err := t.openAt(t.name(), unix.O_RDONLY)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := checkReplaceable(fd); err != nil {
		return err
	}
	return unix.Unlinkat(t.FD, t.name(), 0)
}

func (t *Target) explainExistingStateFile() error {
	existing := *t
	result, err := existing.inspectStateFile()
	if existing.StateFile != nil {
		existing.StateFile.Close()
	}
	switch {
	case result.IsUnlocked():
		return ErrStale
	case err == nil || errors.Is(err, os.ErrNotExist):
		return errInUse
	}
	return err
}

// checkReplaceable accepts an empty file or an earlier status.
func checkReplaceable(fd int) error {
	if first, err := readUpTo(fd, 1); len(first) == 0 {
		return err
	}
	if _, err := readStatus(fd); err != nil {
		return fmt.Errorf("the file exists and %w; move it, or choose another path", err)
	}
	return nil
}

func (t *Target) acquireInPlace() error {
	fd, err := t.openAt(t.name(), unix.O_RDWR)
	if err != nil {
		return fmt.Errorf("%w; choose a file that this user can write to", err)
	}
	_ = unix.Close(t.FD)
	t.Kind, t.FD, t.inPlace = kindInPlace, fd, &inPlaceWriter{fd: fd}
	if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != nil {
		return errInUse
	}
	if err := checkReplaceable(fd); err != nil {
		return err
	}
	err = unix.Ftruncate(fd, 0)
	_ = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, status.MaxTerminationLogBytes) // not every file system supports this
	return err
}
