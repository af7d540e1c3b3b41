package tmpfs

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/procfs"
)

// maxTrackedFiles bounds the memory of a Tracker, and the duration of its Scan.
const maxTrackedFiles = 4096

// Tracker sums the growth of the files in memory that a task was seen to write or map. It
// keeps none of them open, which would keep the memory of one that the task has removed.
type Tracker struct {
	startedAt time.Time
	mounts    mountTable // nil until the first Scan
	files     map[fileID]*trackedFile
	growth    limits.Size
}

type trackedFile struct {
	// link is a descriptor's entry in /proc, if the last Scan found one. It also works for a removed file.
	path, link string
	// inUse is set if the last Scan found the file open or mapped.
	inUse bool
	// baseline is the part of size that is not the task's.
	baseline, size limits.Size
}

// NewTracker returns a Tracker for a task that starts now.
func NewTracker() *Tracker {
	return &Tracker{startedAt: time.Now().Add(-timestampGranularity), files: map[fileID]*trackedFile{}}
}

// GetGrowth returns the sum at the last Scan or Remeasure.
func (t *Tracker) GetGrowth() limits.Size { return t.growth }

// Scan adds the files that pids have open for writing or mapped, measures all files, and
// forgets those that no longer exist.
func (t *Tracker) Scan(pids []int) (err error) {
	if t.mounts == nil {
		if t.mounts, err = readMounts(); err != nil {
			return err
		}
	}
	for _, file := range t.files {
		file.link, file.inUse = "", false
	}
	for _, pid := range pids {
		err = cmp.Or(err, t.addWrittenFiles(pid), t.addMappedFiles(pid))
	}
	for id, file := range t.files {
		// After an error, the file may be open in a process that was not read.
		if !file.inUse && err == nil && (!t.measure(id, file) || file.size == file.baseline) {
			t.growth -= file.size - file.baseline
			delete(t.files, id)
		}
	}
	return err
}

// Remeasure updates only the files that were in use at the last Scan, which is much faster.
func (t *Tracker) Remeasure() {
	for id, file := range t.files {
		if file.inUse {
			t.measure(id, file)
		}
	}
}

func (t *Tracker) addWrittenFiles(pid int) error {
	links, err := procfs.ListOpenFiles(pid)
	for _, link := range links {
		stat, path := t.mounts.statOpenFile(link)
		// A reader keeps the memory of a tracked file that has been removed.
		if stat != nil && (t.files[getFileID(stat)] != nil || procfs.IsOpenForWriting(link)) {
			t.add(stat, path, link)
		}
	}
	return err
}

// addMappedFiles skips a file without a name, whose mapped pages count as the process's.
func (t *Tracker) addMappedFiles(pid int) error {
	memory, err := procfs.ReadMemory(pid)
	if memory.Shmem == 0 {
		return err
	}
	mappings, err := procfs.ListSharedMappings(pid)
	for _, mapping := range mappings {
		if t.mounts[mapping.Device] == "" {
			continue
		}
		if stat := statFileWithID(mapping.Path, fileID{mapping.Device, mapping.Inode}); stat != nil {
			t.add(stat, mapping.Path, "")
		}
	}
	return err
}

// add counts all of a file that was created during the task, and of any other only its growth from now on.
func (t *Tracker) add(stat *unix.Statx_t, path, link string) {
	id, size := getFileID(stat), getAllocatedSize(stat)
	file := t.files[id]
	if file == nil {
		if len(t.files) >= maxTrackedFiles {
			return
		}
		file = &trackedFile{}
		if stat.Mask&unix.STATX_BTIME == 0 || time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).Before(t.startedAt) {
			file.baseline, file.size = size, size
		}
		t.files[id] = file
	}
	file.path, file.link, file.inUse = path, cmp.Or(link, file.link), true
	t.setSize(file, size)
}

// measure reports whether the file can still be found.
func (t *Tracker) measure(id fileID, file *trackedFile) (found bool) {
	stat := statFileWithID(cmp.Or(file.link, file.path), id)
	if stat == nil && file.link != "" {
		stat = statFileWithID(file.path, id)
	}
	if stat != nil {
		t.setSize(file, getAllocatedSize(stat))
	}
	return stat != nil
}

func (t *Tracker) setSize(file *trackedFile, size limits.Size) {
	t.growth -= file.size - file.baseline
	file.baseline, file.size = min(file.baseline, size), size
	t.growth += file.size - file.baseline
}
