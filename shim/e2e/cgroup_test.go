package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// This file inspects cgroupfs without oomshim's code, so that a bug there cannot skip a test.

// isCgroupV2 is set unless the memory controller is on a v1 hierarchy.
var isCgroupV2 = findOwnCgroup("memory") == ""

var (
	memoryMountPoint = selectByCgroupVersion("/sys/fs/cgroup/memory", "/sys/fs/cgroup")
	// ownMemoryCgroup is the cgroup of the test process, relative to memoryMountPoint.
	ownMemoryCgroup = findOwnCgroup(selectByCgroupVersion("memory", ""))
	// memoryCgroupPrefix precedes the memory cgroup in /proc/PID/cgroup.
	memoryCgroupPrefix = selectByCgroupVersion("memory:", "0::")
	memoryLimitFile    = selectByCgroupVersion("memory.limit_in_bytes", "memory.max")
)

func selectByCgroupVersion[T any](v1, v2 T) T {
	if isCgroupV2 {
		return v2
	}
	return v1
}

// findOwnCgroup returns the test process's path in the hierarchy of a v1
// controller, or in the v2 hierarchy if controller is empty.
func findOwnCgroup(controller string) string {
	for line := range strings.Lines(readText("/proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if slices.Contains(strings.Split(fields[1], ","), controller) {
			return fields[2]
		}
	}
	return ""
}

// isOwnCgroupWritable reports whether a child of ownMemoryCgroup can have a memory limit.
func isOwnCgroupWritable() bool {
	dir := filepath.Join(memoryMountPoint, ownMemoryCgroup)
	hasController := !isCgroupV2 || slices.Contains(strings.Fields(readText(dir+"/cgroup.controllers")), "memory")
	return hasController && unix.Access(dir, unix.W_OK) == nil
}

// canCreateCgroup reports whether the test's user can create a memory cgroup,
// directly or in a scope that systemd delegates.
var canCreateCgroup = sync.OnceValue(func() bool {
	if isOwnCgroupWritable() {
		return true
	}
	const hasController = `grep -qw memory /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cgroup.controllers`
	return isCgroupV2 && exec.Command("systemd-run", "--user", "--scope", "-p", "Delegate=yes", "sh", "-c", hasController).Run() == nil
})

// hasAncestorLimit reports whether the test process runs under a memory limit.
func hasAncestorLimit() bool {
	const v1Unlimited = 1 << 62 // v1 shows no limit as nearly 2^63, and v2 as "max"
	for path := ownMemoryCgroup; ; path = filepath.Dir(path) {
		for _, file := range []string{memoryLimitFile, "memory.high"} {
			limit := parseLeadingInt(readText(filepath.Join(memoryMountPoint, path, file)))
			if limit > 0 && limit < v1Unlimited {
				return true
			}
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}

// listDescendantCgroups returns the directories beneath root, children before parents.
func listDescendantCgroups(root string) []string {
	var dirs []string
	_ = filepath.WalkDir(root, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root { // a shim may remove a cgroup during the walk
			dirs = append(dirs, path)
		}
		return nil
	})
	slices.Reverse(dirs)
	return dirs
}

// listCgroupPIDs returns the processes in root and its descendants.
func listCgroupPIDs(root string) []int {
	var pids []int
	for _, dir := range append(listDescendantCgroups(root), root) {
		for field := range strings.FieldsSeq(readText(dir + "/cgroup.procs")) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
	}
	return pids
}
