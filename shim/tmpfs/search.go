package tmpfs

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
)

const (
	// timestampGranularity is how far a file's timestamp may lag the clock.
	timestampGranularity = 10 * time.Millisecond
	directoryBatchSize   = 256
	maxDepth             = 32
)

// Query describes the files that a task may have written and closed.
type Query struct {
	UID uint32
	// StartedAt and FinishedAt bound the last change of a file.
	StartedAt, FinishedAt time.Time
	// TotalSize is the task's tmpfs and shared memory. No larger file can be the task's.
	TotalSize limits.Size
}

// search is one run of AddClosedFiles.
type search struct {
	*Finder
	Query
	deadline      time.Time
	visited       map[fileID]bool
	explainedSize limits.Size
}

// AddClosedFiles adds the files that match query, until deadline. Another task's files may
// match too, so it searches only while less than half of the task's memory is explained:
// first beside the files that were open, and then on every tmpfs.
func (f *Finder) AddClosedFiles(query Query, deadline time.Time) error {
	if err := f.loadMounts(); err != nil {
		return err
	}
	s := search{Finder: f, Query: query, deadline: deadline, visited: map[fileID]bool{}}
	for _, file := range f.largest {
		s.explainedSize += limits.Size(file.SizeBytes)
	}
	for _, directory := range slices.Concat(f.directories, slices.Sorted(maps.Values(f.mountPoints))) {
		if s.explainedSize > query.TotalSize/2 {
			break
		}
		s.visit(directory, 0)
	}
	return nil
}

// visit skips what it cannot read, which is another user's or has just been removed.
func (s *search) visit(path string, depth int) {
	stat, isRegular := statRegularFile(path, unix.AT_SYMLINK_NOFOLLOW)
	id := getFileID(stat)
	switch {
	case s.mountPoints[id.device] == "":
	case isRegular && s.matches(stat):
		if _, isKnown := s.largest[id]; !isKnown {
			s.explainedSize += getAllocatedSize(stat)
		}
		s.add(id, path, getAllocatedSize(stat))
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR && depth < maxDepth && !s.visited[id]:
		s.visited[id] = true
		s.visitEntries(path, depth+1)
	}
}

func (s *search) visitEntries(path string, depth int) {
	directory, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer directory.Close()
	for err == nil && time.Now().Before(s.deadline) {
		var names []string
		names, err = directory.Readdirnames(directoryBatchSize)
		for _, name := range names {
			s.visit(filepath.Join(path, name), depth)
		}
	}
}

// matches uses the change time, because cp -p and tar restore the modification time.
func (s *search) matches(stat *unix.Statx_t) bool {
	changedAt := time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec))
	isRecent := changedAt.After(s.StartedAt.Add(-timestampGranularity)) && !changedAt.After(s.FinishedAt)
	return isRecent && stat.Uid == s.UID && getAllocatedSize(stat) <= s.TotalSize+s.TotalSize/8
}
