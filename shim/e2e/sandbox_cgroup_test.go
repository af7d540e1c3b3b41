package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/oomshim/oomshim/limits"
)

const (
	sandboxCgroupPrefix = "e2e-sandbox-"
	// taskCgroupPattern matches the cgroup that a shim creates for its task.
	taskCgroupPattern = "oomshim-*"
	// leafCgroupName is where a shim moves the processes of a v2 parent cgroup.
	leafCgroupName = "oomshim.leaf"
)

// createCgroups creates the sandbox's cgroups beneath those of the test process.
// On v2 that changes the parent's cgroup.subtree_control, so it does so only for
// the root cgroup of the guest.
func (s *sandbox) createCgroups() {
	s.Helper()
	if os.Geteuid() != 0 || !isOwnCgroupWritable() || isCgroupV2 && (!inGuest || ownMemoryCgroup != "/") {
		return
	}
	name := fmt.Sprintf("%s%x", sandboxCgroupPrefix, rand.Uint64())
	s.cgroupPath = filepath.Join(ownMemoryCgroup, name)
	s.cgroupDir = filepath.Join(memoryMountPoint, s.cgroupPath)
	s.allCgroupDirs = []string{s.cgroupDir}
	if isCgroupV2 {
		s.writeFile(memoryMountPoint+"/cgroup.subtree_control", "+memory +cpu +pids")
	} else {
		s.allCgroupDirs = append(s.allCgroupDirs, filepath.Join("/sys/fs/cgroup/freezer", findOwnCgroup("freezer"), name))
	}
	for _, dir := range s.allCgroupDirs {
		s.makeDirectory(dir, 0o755)
	}
}

// buildJoinScript returns shell commands that move the shell into the sandbox's cgroups.
func (s *sandbox) buildJoinScript() string {
	var script strings.Builder
	for _, dir := range s.allCgroupDirs {
		// While a shim has enabled controllers in a v2 sandbox, only its leaf cgroup accepts a process.
		fmt.Fprintf(&script, "until { echo 0 >%[1]s/%[2]s || echo 0 >%[1]s/%[3]s/%[2]s; } 2>/dev/null; do test -d %[1]s; done; ",
			dir, selectByCgroupVersion("tasks", "cgroup.procs"), leafCgroupName)
	}
	return script.String()
}

func (s *sandbox) checkAndRemoveCgroups() {
	if isCgroupV2 && s.cgroupDir != "" {
		expectEqual(s, "the sandbox's cgroup.subtree_control", strings.TrimSpace(s.readFile(s.cgroupDir+"/cgroup.subtree_control")), "")
	}
	var leftovers []string
	for _, root := range s.allCgroupDirs {
		leftovers = append(leftovers, listDescendantCgroups(root)...)
	}
	for _, dir := range leftovers {
		s.Errorf("leftover cgroup %s", dir)
		_ = os.WriteFile(dir+"/freezer.state", []byte("THAWED"), 0) // only the v1 freezer has this file
	}
	for _, dir := range append(leftovers, s.allCgroupDirs...) {
		waitUntil(s, dir+" is removed", func() bool { return syscall.Rmdir(dir) == nil })
	}
}

// skipUnlessCgroup skips the test if the sandbox has no cgroup.
func (s *sandbox) skipUnlessCgroup() {
	s.Helper()
	skipUnless(s, s.cgroupDir != "", "root and a writable cgroup are required (make test-guest has both)")
}

func (s *sandbox) skipIfAncestorLimit() {
	s.Helper()
	skipUnless(s, !hasAncestorLimit(), "the test process runs under a memory limit")
}

// setMemoryLimit limits the whole sandbox to size, with no swap.
func (s *sandbox) setMemoryLimit(size string) {
	s.Helper()
	s.skipUnlessCgroup()
	limit, err := limits.ParseSize(size)
	requireNoError(s, err)
	bytes := strconv.FormatInt(int64(limit), 10)
	if isCgroupV2 {
		s.writeFile(s.cgroupDir+"/memory.max", bytes)
		s.writeFile(s.cgroupDir+"/memory.swap.max", "0")
		return
	}
	s.writeFile(s.cgroupDir+"/memory.memsw.limit_in_bytes", "-1")
	s.writeFile(s.cgroupDir+"/memory.limit_in_bytes", bytes)
	s.writeFile(s.cgroupDir+"/memory.memsw.limit_in_bytes", bytes)
}

// findTaskCgroup returns the memory cgroup directory of the sandbox's only task.
func (s *sandbox) findTaskCgroup() string {
	s.Helper()
	s.skipUnlessCgroup()
	dirs := s.globFiles(s.cgroupDir + "/" + taskCgroupPattern)
	if len(dirs) != 1 {
		s.Fatalf("task cgroups are %q, expected one", dirs)
	}
	return dirs[0]
}

// readOOMKillCount returns the kernel's count of OOM kills in the sandbox.
func (s *sandbox) readOOMKillCount() int64 {
	return parseIntField(s.readFile(s.cgroupDir+selectByCgroupVersion("/memory.oom_control", "/memory.events")), "oom_kill ")
}

// probeStoredRequest returns what this kernel shows after a memory request of
// bytes is written. Recent kernels ignore the v1 soft limit.
func (s *sandbox) probeStoredRequest(bytes string) string {
	s.Helper()
	if isCgroupV2 {
		return bytes
	}
	file := s.cgroupDir + "/memory.soft_limit_in_bytes"
	s.writeFile(file, bytes)
	defer s.writeFile(file, "-1")
	return strings.TrimSpace(s.readFile(file))
}
