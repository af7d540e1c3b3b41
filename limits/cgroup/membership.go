package cgroup

import (
	"bytes"
	"cmp"
	"path"
	"slices"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// FindExitedDir returns a directory of the task that enforces one of l and that does not
// contain pid, or "". membership is the content of /proc/PID/cgroup. The result also
// names a directory if the process is exiting.
func (p Paths) FindExitedDir(pid int, membership []byte, l limits.ResolvedLimits) (string, error) {
	for _, h := range [...]struct {
		controller, dir string
		enforces        bool
	}{{"memory", p.Memory, true}, {"cpu", p.CPU, l.CPUs+l.CPURequest > 0}, {"pids", p.Pids, l.Pids > 0}} {
		if p.V2 {
			h.controller = unified
		}
		if h.dir == "" || !h.enforces || isMember(membership, h.controller, path.Base(h.dir)) {
			continue
		}
		// A cgroup namespace, or on v1 the exit of the first thread, can hide the name.
		pids, err := ListPIDsUnder(h.dir)
		if err != nil {
			return "", err
		}
		if !slices.Contains(pids, pid) {
			return h.dir, nil
		}
	}
	return "", nil
}

// isMember reports whether the path for controller in membership contains name. It makes no heap allocation.
func isMember(membership []byte, controller, name string) bool {
	for len(membership) > 0 {
		var line []byte
		line, membership, _ = bytes.Cut(membership, []byte("\n"))
		_, line, _ = bytes.Cut(line, []byte(":"))
		controllers, cgroup, _ := bytes.Cut(line, []byte(":"))
		for more := true; more; {
			var first []byte
			first, controllers, more = bytes.Cut(controllers, []byte(","))
			if string(first) == controller {
				return bytes.Contains(cgroup, []byte(name))
			}
		}
	}
	return false
}

// ReadPageFaults returns the number of page faults in the task's cgroup. The kernel's count may lag
// by up to MaxPageFaultLagPerCPU for each CPU. It is 0 if systemd has emptied and removed the cgroup.
func (p Paths) ReadPageFaults() (count int64, isKnown bool, err error) {
	var files fileSet
	var stat []byte
	err = walk(p.Memory, func(dir string) error { // reading a descendant's updates the task's, which is last
		stat = files.readPath(dir + "/memory.stat")
		return nil
	})
	count = max(kernfs.ParseField(stat, "pgfault "), kernfs.ParseField(stat, "total_pgfault "))
	return count, len(stat) == 0 || kernfs.FindField(stat, "pgfault ") != nil, cmp.Or(err, files.err)
}

// MaxPageFaultLagPerCPU allows for the batch of 64 events on each CPU, and for as many that have not been flushed.
const MaxPageFaultLagPerCPU = 128
