package cgroup

import (
	"path"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// listDirsUpToMount returns dir and the directory of each visible ancestor, innermost first.
func listDirsUpToMount(dir string) (dirs []string) {
	for ; len(dir) > 1; dir = path.Dir(dir) {
		if kernfs.Exists(dir + "/memory.stat") { // a recovered task's innermost cgroups may have been removed
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// LimitReader rereads the memory limits of a cgroup and its ancestors. It keeps their
// files open, because opening one allocates kernel memory under a limit that may be full.
type LimitReader struct {
	fileSet
	limitFiles []limitFile // innermost first
	// topStat is memory.stat of topDir, if v1 has ancestors above that which a container hides.
	topStat *kernfs.File
	topDir  string
}

type limitFile struct {
	*kernfs.File
	dir string
}

// OpenLimitReader opens the limit files of the cgroup at dir and of its ancestors.
func OpenLimitReader(dir string, v2 bool) (*LimitReader, error) {
	r := &LimitReader{}
	for _, dir := range listDirsUpToMount(dir) {
		r.topDir = dir
		for _, name := range listLimitFiles(dir, v2) {
			r.limitFiles = append(r.limitFiles, limitFile{r.openOptional(dir, name), dir})
		}
	}
	if !v2 && r.topDir != "" && !isRoot(r.topDir, false) {
		r.topStat = r.openOptional(r.topDir, "memory.stat")
	}
	if err := r.takeError(); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// Read returns the lowest limit, and the visible directory that best shows the usage that
// counts against it. Without a limit, it returns Unlimited and an empty dir.
func (r *LimitReader) Read() (lowest limits.Size, dir string, err error) {
	lowest = limits.Unlimited
	for _, file := range r.limitFiles {
		// Of equal limits, the outer one is reached first.
		if limit := toLimit(kernfs.ParseInt(r.read(file.File))); limit <= lowest && limit != limits.Unlimited {
			lowest, dir = limit, file.dir
		}
	}
	if hidden := toLimit(kernfs.ParseField(r.read(r.topStat), "hierarchical_memory_limit ")); hidden < lowest {
		lowest, dir = hidden, r.topDir
	}
	return lowest, dir, r.takeError()
}
