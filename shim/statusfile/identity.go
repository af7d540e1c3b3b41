package statusfile

import (
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/state"
)

// maxClockSkew allows for a file server whose clock, which sets birth times, is ahead of this host's.
const maxClockSkew = 100 * time.Millisecond

// Describe returns the stored form of t. It is nil for a nil Target.
func (t *Target) Describe() *state.Target {
	if t == nil {
		return nil
	}
	stored := &state.Target{Path: t.Path, Kind: t.Kind}
	if t.StateFile != nil {
		stored.StateFile = identifyFile(t.StateFile.FD)
	}
	return stored
}

// identifyFile returns the zero value if fd cannot be examined.
func identifyFile(fd int) state.FileID {
	var st unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &st) != nil {
		return state.FileID{}
	}
	id := state.FileID{Device: unix.Mkdev(st.Dev_major, st.Dev_minor), Inode: st.Ino}
	if st.Mask&unix.STATX_BTIME != 0 {
		id.BirthTime = time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).UnixNano()
	}
	return id
}

// isOriginal reports whether the open state file is the one that the shim of task
// created, and not a copy, a snapshot or a second link. Its directory may have been renamed.
func (t *Target) isOriginal(task *state.State, hasOtherLinks bool) bool {
	// The comparison is by runes, because the unversioned format stores U+FFFD for each byte that is not UTF-8.
	if task.Target == nil || !slices.Equal([]rune(filepath.Base(task.Target.Path)), []rune(t.name())) {
		return false
	}
	var directory, storedDirectory unix.Stat_t
	storedDirectoryExists := unix.Stat(filepath.Dir(task.Target.Path), &storedDirectory) == nil
	isOnStoredDevice := storedDirectoryExists && unix.Fstat(t.FD, &directory) == nil && directory.Dev == storedDirectory.Dev
	isAtStoredPath := isOnStoredDevice && directory.Ino == storedDirectory.Ino
	actual, stored := identifyFile(t.StateFile.FD), task.Target.StateFile
	bornAt := time.Unix(0, actual.BirthTime)
	switch {
	case hasOtherLinks && !isAtStoredPath:
		return false
	case stored != state.FileID{}: // a snapshot differs only in its device, which a new mount may also change
		return actual.Inode == stored.Inode && actual.BirthTime == stored.BirthTime && (actual.Device == stored.Device || isAtStoredPath)
	// The unversioned format stores no identity. But a shim creates the file before it
	// starts the task, and any copy that has metadata is created later.
	case isAtStoredPath:
		return bornAt.Before(task.StartedAt.Add(maxClockSkew))
	}
	return actual.BirthTime != 0 && bornAt.Before(task.StartedAt) && (isOnStoredDevice || !storedDirectoryExists)
}
