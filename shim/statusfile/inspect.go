package statusfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// An empty state file has just been created, and may not be locked yet. One that stays
// empty for this long is stale.
const lockAcquireTimeout = 5 * time.Second

// ErrPrivate means that the state file at a path belongs to another user.
var ErrPrivate = errors.New("its task belongs to another user and has no status yet; run the command as that user")

// InspectResult is the content of a status path. With neither Status nor State, the
// task's shim has not written its metadata.
type InspectResult struct {
	Status *status.Status
	State  *state.State
	// StaleTarget is set if no shim holds the state file. The caller now holds it, and must Close it.
	StaleTarget *Target
	// IsCopy is set, instead of StaleTarget, if the state file is not the one that its shim created.
	IsCopy bool
}

// IsUnlocked reports whether the path has a state file that no other process holds.
func (r InspectResult) IsUnlocked() bool { return r.StaleTarget != nil || r.IsCopy }

// Close releases StaleTarget, if it is set.
func (r InspectResult) Close() {
	if r.StaleTarget != nil {
		r.StaleTarget.Close()
	}
}

// Inspect reads a status path. The error wraps os.ErrNotExist if no task has used it yet.
func Inspect(path string) (InspectResult, error) {
	result, err := inspectStatus(path)
	if !errors.Is(err, os.ErrNotExist) {
		return result, err
	}
	t := &Target{Kind: kindReplaced}
	t.Path, err = filepath.Abs(path)
	if err == nil {
		t.FD, err = openParentDirectory(path)
	}
	if err != nil {
		return InspectResult{}, err
	}
	result, err = t.inspectStateFile()
	if result.StaleTarget == nil {
		t.Close()
	}
	if errors.Is(err, os.ErrNotExist) { // the state file may have just become the status
		return inspectStatus(path)
	}
	return result, err
}

func inspectStatus(path string) (result InspectResult, err error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return result, err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return result, errors.New("not a regular file; give the path that was passed to --status")
	}
	if st.Size == 0 { // as mktemp creates it
		return result, os.ErrNotExist
	}
	result.Status, err = readStatus(fd)
	if errors.Is(err, status.ErrNotStatus) { // a file that is written in place may have changed during the read
		result.Status, err = readStatus(fd)
	}
	if err == nil && result.Status.Version > status.Version {
		return InspectResult{}, fmt.Errorf("it has format %d, and this oomshim reads up to %d; upgrade oomshim", result.Status.Version, status.Version)
	}
	return result, err
}

// inspectStateFile sets t.StateFile if it can open one, and keeps it locked if it is stale.
func (t *Target) inspectStateFile() (result InspectResult, err error) {
	fd, err := t.openAt(t.stateFileName(), unix.O_RDWR)
	isReadOnly := errors.Is(err, unix.EROFS) // such as a snapshot, whose task cannot be finished from here
	if isReadOnly {
		fd, err = t.openAt(t.stateFileName(), unix.O_RDONLY)
	}
	if errors.Is(err, os.ErrPermission) {
		return result, ErrPrivate
	} else if errors.Is(err, os.ErrNotExist) {
		return result, err
	}
	var st unix.Stat_t
	if err == nil {
		t.StateFile = &StateFile{FD: fd}
		err = unix.Fstat(fd, &st)
	}
	if err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return result, t.newForeignFileError()
	}
	justCreated := st.Size == 0 && time.Since(time.Unix(st.Ctim.Unix())) < lockAcquireTimeout
	stale := !justCreated && !isReadOnly && unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil
	result.State, err = t.StateFile.Load()
	switch {
	case !t.isStateFileLinked():
		return InspectResult{}, os.ErrNotExist
	case err != nil && !errors.Is(err, state.ErrIncomplete):
		return InspectResult{}, err
	case !stale:
		return result, nil
	}
	return t.inspectUnlocked(result.State, &st)
}

// inspectUnlocked decides whether this process may write the state file that it has just locked.
func (t *Target) inspectUnlocked(task *state.State, st *unix.Stat_t) (InspectResult, error) {
	isCopy := task != nil && !t.isOriginal(task, st.Nlink > 1)
	isSticky := st.Mode&unix.S_ISVTX != 0
	committed, _ := readStatus(t.StateFile.FD) // it may be committed, and not yet renamed
	switch {
	case int(st.Uid) != os.Geteuid() && (!isCopy || !isSticky):
		return InspectResult{}, fmt.Errorf("its shim was killed, and only its user (uid %d) may finish it; run oomshim status as that user", st.Uid)
	case committed == nil && (st.Uid == 0 && !isSticky || task == nil && st.Nlink != 1):
		return InspectResult{}, t.newForeignFileError()
	case isCopy:
		return InspectResult{State: task, IsCopy: true}, nil
	case committed != nil:
		return InspectResult{Status: committed, StaleTarget: t}, nil
	}
	return InspectResult{State: task, StaleTarget: t}, nil
}

func (t *Target) newForeignFileError() error {
	return fmt.Errorf("%q in its directory was not created by oomshim; remove that file, or choose another path", t.stateFileName())
}
