// Package cgroup is the only code that accesses cgroupfs. It finds the caller's
// cgroup, and creates, reads, freezes and removes a task's.
package cgroup

import (
	"cmp"
	"fmt"
	"iter"
	"os"
	"path"
	"slices"

	"github.com/containerd/cgroups/v3"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// Parent is the cgroup beneath which a task's cgroup is created.
type Parent struct {
	// V2 is set if the memory controller is on the unified hierarchy.
	V2 bool
	// Path is the cgroup as /proc/self/cgroup shows it, and Dir is its directory.
	Path, Dir string

	memory mount
	// explicit is set if the user named the cgroup, so that it is not the caller's.
	explicit bool
	own      map[string]string // the caller's path, by controller
	mounts   []*mountinfo.Info // read only if a hierarchy is not at its default mount point
}

// FindParent returns the cgroup called name, or the caller's if name is empty.
func FindParent(name string) (*Parent, error) {
	own, unifiedPath, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil {
		return nil, fmt.Errorf("find the caller's cgroup: %w", err)
	}
	own[unified] = unifiedPath
	hierarchy := unified
	if _, onV1 := own["memory"]; onV1 {
		hierarchy = "memory"
	}
	p := &Parent{V2: hierarchy == unified, Path: own[hierarchy], own: own, explicit: name != ""}
	if p.explicit {
		p.Path = path.Join("/", name)
	} else if p.V2 && path.Base(p.Path) == leafName {
		p.Path = path.Dir(p.Path)
	}
	p.memory, err = p.findMount(hierarchy, p.Path)
	if err != nil {
		return nil, err
	}
	p.Dir, _ = p.memory.resolve(p.Path)
	if !kernfs.Exists(p.Dir + "/cgroup.procs") {
		return nil, fmt.Errorf("there is no cgroup %q under %s", p.Path, p.memory.point)
	}
	return p, nil
}

// SeesAncestors reports whether an OOM event in any ancestor can be detected. v1
// notifies every descendant; on v2 a cgroup namespace hides the cgroups above it.
func (p *Parent) SeesAncestors() bool { return !p.V2 || isRoot(p.memory.point, true) }

// IsReadOnly reports whether p is mounted read-only, as in most containers.
func (p *Parent) IsReadOnly() bool {
	var fs unix.Statfs_t
	return unix.Statfs(p.Dir, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
}

// CheckWritable returns why the caller cannot create a limited cgroup beneath p, or nil.
func (p *Parent) CheckWritable() error {
	required := []string{p.Dir}
	if p.V2 {
		required = append(required, p.Dir+"/cgroup.procs")
	}
	for _, file := range required {
		if err := unix.Access(file, unix.W_OK); err != nil && p.IsReadOnly() {
			return fmt.Errorf("%s is mounted read-only", p.memory.point)
		} else if err != nil {
			return fmt.Errorf("this user may not write to %s", file)
		}
	}
	var files fileSet
	if p.V2 && !slices.Contains(files.readFields(p.Dir+"/cgroup.controllers"), "memory") {
		return cmp.Or(files.err, fmt.Errorf("the memory controller is not enabled for %s", p.Dir))
	}
	return nil
}

// IsDelegated reports whether systemd has marked cgroup, p or an ancestor, as delegated.
func (p *Parent) IsDelegated(cgroup string) bool {
	dir, _ := p.memory.resolve(cgroup)
	return slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(attribute string) bool {
		var value [1]byte
		n, _ := unix.Getxattr(dir, attribute, value[:])
		return n == 1 && value[0] == '1'
	})
}

// IsOwnedByUser reports whether cgroup, p or an ancestor, belongs to the caller, who is not root.
// Before systemd 251 that is the only sign of delegation that such a user can read.
func (p *Parent) IsOwnedByUser(cgroup string) bool {
	dir, _ := p.memory.resolve(cgroup)
	var st unix.Stat_t
	return unix.Stat(dir, &st) == nil && st.Uid != 0 && int(st.Uid) == os.Geteuid()
}

// GetSystemdCgroup returns the caller's cgroup in the hierarchy by which systemd tracks
// its units. On v2 that is p.
func (p *Parent) GetSystemdCgroup() string {
	if p.V2 {
		return p.Path
	}
	return p.own["name=systemd"]
}

// IsCallerPlacedBySystemd reports whether the caller's v1 memory cgroup is where systemd puts
// the processes of the unit at cgroup: there, or in an ancestor.
func (p *Parent) IsCallerPlacedBySystemd(cgroup string) bool {
	return isWithin(cgroup, p.own["memory"])
}

// ancestorDirs yields the directory of p and of each visible ancestor.
func (p *Parent) ancestorDirs() iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := p.Dir; yield(dir) && len(dir) > len(p.memory.point); {
			dir = path.Dir(dir)
		}
	}
}

// AncestorLimits describes the memory limits that a task beneath a Parent inherits.
type AncestorLimits struct {
	// Limit is the lowest of them, or Unlimited. Dir is the visible directory that
	// best shows the usage that counts against it.
	Limit limits.Size
	Dir   string

	limitedDirs []string
}

// ReadAncestorLimits reads the memory limits of p and its ancestors.
func (p *Parent) ReadAncestorLimits() (AncestorLimits, error) {
	var files fileSet
	a := AncestorLimits{Limit: limits.Unlimited}
	if !p.V2 && !isRoot(p.memory.point, false) { // this covers the ancestors that a container hides
		a.Limit = toLimit(kernfs.ParseField(files.readPath(p.Dir+"/memory.stat"), "hierarchical_memory_limit "))
		if a.Limit == limits.Unlimited {
			return a, files.err
		}
		a.Dir = p.memory.point
	}
	for dir := range p.ancestorDirs() {
		limit := files.readMemoryLimit(dir, p.V2)
		if limit == limits.Unlimited {
			continue
		}
		a.limitedDirs = append(a.limitedDirs, dir)
		if limit <= a.Limit { // of equal limits, the outer one is reached first
			a.Limit, a.Dir = limit, dir
		}
	}
	return a, files.err
}

// ReadChildHeadroom returns what Manager.ReadHeadroom would for a new task beneath p.
func (p *Parent) ReadChildHeadroom() (limits.Size, error) {
	child := Manager{Paths: Paths{V2: p.V2, Memory: path.Join(p.Dir, namePrefix)}}
	return child.ReadHeadroom()
}
