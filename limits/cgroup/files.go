package cgroup

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// fileSet reads control files and owns those that it opens. It keeps the first
// error until takeError, so that a reading of several files needs one check.
type fileSet struct {
	opened []*kernfs.File
	err    error
}

// openOptional returns nil for a file that this kernel lacks.
func (s *fileSet) openOptional(dir, name string) *kernfs.File {
	f, err := kernfs.Open(dir + "/" + name)
	s.err = cmp.Or(s.err, kernfs.IgnoreGone(err))
	if f != nil {
		s.opened = append(s.opened, f)
	}
	return f
}

func (s *fileSet) read(f *kernfs.File) []byte {
	text, err := f.Read()
	s.err = cmp.Or(s.err, err)
	return text
}

func (s *fileSet) readSize(f *kernfs.File) limits.Size {
	return limits.Size(kernfs.ParseInt(s.read(f)))
}

// readPath reads a file once. The result is empty if the file does not exist.
func (s *fileSet) readPath(file string) []byte {
	text, err := kernfs.Read(file, nil)
	s.err = cmp.Or(s.err, err)
	return text
}

func (s *fileSet) readFields(file string) []string { return strings.Fields(string(s.readPath(file))) }

func (s *fileSet) readLimit(file string) limits.Size {
	return toLimit(kernfs.ParseInt(s.readPath(file)))
}

// listLimitFiles includes memory.high on v2, above which a task stalls indefinitely.
// That of an outer shim's task is no limit: the shim moves it to be woken.
func listLimitFiles(dir string, v2 bool) []string {
	switch {
	case !v2:
		return []string{"memory.limit_in_bytes"}
	case isTaskDir(dir):
		return []string{"memory.max"}
	}
	return []string{"memory.max", "memory.high"}
}

func (s *fileSet) readMemoryLimit(dir string, v2 bool) limits.Size {
	limit := limits.Unlimited
	for _, name := range listLimitFiles(dir, v2) {
		limit = min(limit, s.readLimit(dir+"/"+name))
	}
	return limit
}

func (s *fileSet) takeError() (err error) {
	err, s.err = s.err, nil
	return err
}

func (s *fileSet) close() {
	for _, f := range s.opened {
		f.Close()
	}
}

// toLimit maps a missing file, and each version's value for "no limit", to Unlimited.
func toLimit(n int64) limits.Size {
	if n == 0 || limits.Size(n) > limits.MaxSize {
		return limits.Unlimited
	}
	return limits.Size(n)
}

// listChildren returns the child cgroups of dir that the caller may see.
func listChildren(dir string) (dirs []string, err error) {
	var st unix.Stat_t
	if unix.Stat(dir, &st) == nil && st.Nlink == 2 { // avoids listing about 40 control files
		return nil, nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, path.Join(dir, entry.Name()))
		}
	}
	return dirs, kernfs.IgnoreGone(ignorePermissionError(err))
}

// walk calls visit for every descendant of dir and then for dir, and returns the first error.
func walk(dir string, visit func(dir string) error) error {
	children, err := listChildren(dir)
	for _, child := range children {
		err = cmp.Or(err, walk(child, visit))
	}
	return cmp.Or(err, visit(dir))
}

// ListPIDsUnder returns the processes of the cgroup at dir and of its descendants.
func ListPIDsUnder(dir string) (pids []int, err error) {
	err = walk(dir, func(dir string) error {
		found, err := readPIDs(dir)
		pids = append(found, pids...)
		return err
	})
	return pids, err
}

// ListReadablePIDsUnder is ListPIDsUnder for a shared cgroup, whose descendants may be other users'.
func ListReadablePIDsUnder(dir string) ([]int, error) {
	pids, err := ListPIDsUnder(dir)
	return pids, ignorePermissionError(err)
}

func ignorePermissionError(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

func readPIDs(dir string) ([]int, error) {
	text, err := kernfs.Read(dir+"/cgroup.procs", nil)
	if errors.Is(err, unix.EOPNOTSUPP) { // the processes of a threaded cgroup are listed by its parent
		return nil, nil
	}
	// 0 is a process of another PID namespace. To kill or cgroup.procs it would mean the caller.
	return slices.DeleteFunc(slices.Collect(kernfs.ParseInts(text)), func(pid int) bool { return pid == 0 }), err
}

// retryOnEBUSY retries for about two seconds. A cgroup is briefly busy while its
// processes exit or fork.
func retryOnEBUSY(operation func() error) error {
	for delay := 50 * time.Microsecond; ; delay += delay / 2 {
		if err := operation(); !errors.Is(err, unix.EBUSY) || delay > 700*time.Millisecond {
			return err
		}
		time.Sleep(delay)
	}
}
