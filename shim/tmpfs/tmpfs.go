// Package tmpfs finds the files and the shared memory objects that use a task's memory.
// The kernel does not say which those are, so they are inferred.
package tmpfs

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/procfs"
)

const (
	maxListedFiles = 5
	blockBytes     = 512
	deletedSuffix  = " (deleted)"
)

type fileID struct{ device, inode uint64 }

// Finder keeps the largest files that it has seen. The zero value is usable.
type Finder struct {
	// mountPoints is nil until it is needed.
	mountPoints mountTable
	largest     map[fileID]status.File
	// directories contain the files that were open.
	directories []string
}

// ListLargest returns up to five files, the largest first.
func (f *Finder) ListLargest() []status.File {
	return slices.SortedFunc(maps.Values(f.largest), compareFiles)
}

func compareFiles(a, b status.File) int {
	return cmp.Or(cmp.Compare(b.SizeBytes, a.SizeBytes), cmp.Compare(a.Path, b.Path))
}

func (f *Finder) add(id fileID, path string, size limits.Size) {
	if int64(size) <= f.largest[id].SizeBytes {
		return
	}
	f.largest[id] = status.File{Path: path, SizeBytes: int64(size)}
	if len(f.largest) > maxListedFiles {
		delete(f.largest, slices.MaxFunc(slices.Collect(maps.Keys(f.largest)), func(a, b fileID) int { return compareFiles(f.largest[a], f.largest[b]) }))
	}
}

func (f *Finder) loadMounts() (err error) {
	if f.mountPoints == nil {
		f.largest = map[fileID]status.File{}
		f.mountPoints, err = readMounts()
	}
	return err
}

// AddFilesInUse adds what the processes have open or mapped, in their order, until deadline.
func (f *Finder) AddFilesInUse(pids []int, deadline time.Time) error {
	err := f.loadMounts()
	for _, pid := range pids {
		if err != nil || time.Now().After(deadline) {
			break
		}
		err = errors.Join(f.addMappedFiles(pid), f.addOpenFiles(pid, deadline))
	}
	return err
}

func (f *Finder) addOpenFiles(pid int, deadline time.Time) error {
	links, err := procfs.ListOpenFiles(pid)
	for _, link := range links {
		if time.Now().After(deadline) {
			break
		}
		stat, path := f.mountPoints.statOpenFile(link)
		if stat == nil {
			continue
		}
		f.add(getFileID(stat), path, getAllocatedSize(stat))
		if directory := filepath.Dir(path); stat.Nlink > 0 && len(f.directories) < maxListedFiles && !slices.Contains(f.directories, directory) {
			f.directories = append(f.directories, directory)
		}
	}
	return err
}

// addMappedFiles gives an object without a name the size of its mapping, as far as the process has touched it.
func (f *Finder) addMappedFiles(pid int) error {
	memory, err := procfs.ReadMemory(pid)
	if memory.Shmem == 0 {
		return err
	}
	mappings, err := procfs.ListSharedMappings(pid)
	for _, mapping := range mappings {
		if !f.mountPoints.isInMemory(mapping.Device, mapping.Path) {
			continue
		}
		id, size := fileID{mapping.Device, mapping.Inode}, min(mapping.Length, memory.Shmem)
		if stat := statFileWithID(mapping.Path, id); stat != nil {
			size = getAllocatedSize(stat)
		}
		f.add(id, mapping.Path, size)
	}
	return err
}

// statRegularFile passes AT_STATX_DONT_SYNC, so that a hung file server cannot block it.
func statRegularFile(path string, flags int) (stat *unix.Statx_t, isRegular bool) {
	stat = new(unix.Statx_t)
	err := unix.Statx(unix.AT_FDCWD, path, flags|unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_BTIME, stat)
	return stat, err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG
}

// statFileWithID returns nil unless path still refers to the regular file id.
func statFileWithID(path string, id fileID) *unix.Statx_t {
	if stat, isRegular := statRegularFile(path, 0); isRegular && getFileID(stat) == id {
		return stat
	}
	return nil
}

func getFileID(stat *unix.Statx_t) fileID {
	return fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
}

func getAllocatedSize(stat *unix.Statx_t) limits.Size { return limits.Size(stat.Blocks * blockBytes) }
