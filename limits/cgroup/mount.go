package cgroup

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
)

const (
	defaultMountPoint = "/sys/fs/cgroup"
	// unified names the v2 hierarchy wherever a v1 controller's name is expected.
	unified = ""
	// initialNamespaceInode is the kernel's fixed inode for the initial cgroup namespace.
	initialNamespaceInode = 0xEFFFFFFB
)

// mount shows the cgroup root, and its descendants, at point.
type mount struct{ point, root string }

// resolve returns the directory of cgroup, and whether the mount shows it.
func (m mount) resolve(cgroup string) (string, bool) {
	rest, ok := strings.CutPrefix(path.Join(cgroup, "x"), strings.TrimSuffix(m.root, "/")+"/")
	return path.Join(m.point, path.Dir(rest)), ok && !strings.HasPrefix(cgroup, "/..")
}

// findMount returns a mount of hierarchy that shows cgroup. It tries the default
// mount point first, because the mount table can have thousands of lines.
func (p *Parent) findMount(hierarchy, cgroup string) (m mount, err error) {
	var namespace unix.Stat_t
	point := path.Join(defaultMountPoint, hierarchy)
	if isRoot(point, hierarchy == unified) && unix.Stat("/proc/self/ns/cgroup", &namespace) == nil && namespace.Ino == initialNamespaceInode {
		return mount{point: point, root: "/"}, nil
	}
	if p.mounts == nil {
		p.mounts, err = mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
		if err != nil {
			return mount{}, fmt.Errorf("read the mount table: %w", err)
		}
	}
	for _, info := range slices.Backward(p.mounts) { // later mounts hide earlier ones
		matches := info.FSType == "cgroup2"
		if hierarchy != unified {
			matches = slices.Contains(strings.Split(info.VFSOptions, ","), hierarchy)
		}
		m = mount{point: info.Mountpoint, root: info.Root}
		if _, visible := m.resolve(cgroup); matches && visible && kernfs.Exists(m.point+"/cgroup.procs") {
			return m, nil
		}
	}
	return mount{}, fmt.Errorf("no mounted %s hierarchy shows the cgroup %q", cmp.Or(hierarchy, "cgroup2"), cgroup)
}

func isRoot(dir string, v2 bool) bool {
	if v2 {
		return kernfs.Exists(dir+"/cgroup.controllers") && !kernfs.Exists(dir+"/cgroup.type")
	}
	return kernfs.Exists(dir + "/release_agent")
}

// dirInHierarchy returns the directory that corresponds to p in another hierarchy,
// and the caller's own directory there.
func (p *Parent) dirInHierarchy(hierarchy string) (dir, own string, err error) {
	m, err := p.findMount(hierarchy, p.own[hierarchy])
	if err != nil {
		return "", "", err
	}
	own, _ = m.resolve(p.own[hierarchy])
	if dir, visible := m.resolve(p.Path); p.explicit && visible && kernfs.Exists(dir) {
		return dir, own, nil
	}
	return own, own, nil
}
