package cgroup

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// IsInOOMGroup reports whether p or a visible ancestor has memory.oom.group set, so that
// an OOM kill of one process in p can kill them all.
func (p *Parent) IsInOOMGroup() (bool, error) {
	var files fileSet
	for dir := range p.ancestorDirs() {
		if p.V2 && kernfs.ParseInt(files.readPath(dir+"/memory.oom.group")) == 1 {
			return true, nil
		}
	}
	return false, files.err
}

// ReadOOMDomain reads the cgroup with the lowest limit among p, which is the caller's, and
// its ancestors. It returns limits.ErrNoLimit if none has a limit.
func (p *Parent) ReadOOMDomain() (domain limits.OOMDomain, dir string, err error) {
	ancestors, err := p.ReadAncestorLimits()
	if err != nil || ancestors.Limit == limits.Unlimited {
		return domain, "", cmp.Or(err, limits.ErrNoLimit)
	}
	dir = ancestors.Dir
	memory, err := OpenMemoryReader(dir, p.V2)
	if err != nil {
		return domain, dir, err
	}
	defer memory.Close()
	sample, err := memory.Sample() // with no swap allowed, this adds Swap to the unreclaimable usage
	if err != nil {
		return domain, dir, err
	}
	memory.CountInheritedSwap(p.Dir)
	stat, _ := memory.readStat()
	domain = limits.OOMDomain{
		Limit: ancestors.Limit, IsTaskCgroup: isTaskDir(dir),
		UnreclaimableUsage: max(0, sample.UnreclaimableUsage-sample.Swap), UsableSwap: max(0, memory.readSwapHeadroom(stat, sample.Swap)),
	}
	if p.V2 {
		domain.HardLimit = memory.readLimit(dir + "/memory.max")
	} else {
		domain.HardLimit = memory.readLimit(dir + "/memory.limit_in_bytes")
		domain.OOMKillDisabled = kernfs.ParseField(memory.read(memory.events), "oom_kill_disable ") == 1
		// v1 lists only the caller's PID namespace. If that began beneath a container's own
		// cgroup, or outside any container, the process that created it may be in dir.
		domain.MayHideProcesses = os.Getppid() == 0 && kernfs.Exists(path.Dir(dir)+"/memory.stat")
	}
	var headroomErr, listErr error
	domain.Headroom, headroomErr = (&Manager{Paths: Paths{V2: p.V2, Memory: dir}}).ReadHeadroom()
	domain.PIDs, listErr = ListEveryPID(dir)
	return domain, dir, cmp.Or(memory.takeError(), headroomErr, listErr)
}

// ListEveryPID is ListPIDsUnder for a caller that must not miss a process: a descendant that
// it may not read is an error, and on v2 a process of another PID namespace is listed as 0.
func ListEveryPID(root string) (pids []int, err error) {
	err = filepath.WalkDir(root, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return kernfs.IgnoreGone(err)
		}
		text, err := kernfs.Read(dir+"/cgroup.procs", nil)
		pids = slices.AppendSeq(pids, kernfs.ParseInts(text))
		if errors.Is(err, unix.EOPNOTSUPP) { // the processes of a threaded cgroup are listed by its parent
			return nil
		}
		return err
	})
	return pids, err
}
