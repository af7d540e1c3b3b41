package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

const nobodyUID = 65534

// mode selects the enforcement of a sandbox's tasks.
type mode string

const (
	// modeCgroup lets the shim create a cgroup for the task.
	modeCgroup mode = "cgroup"
	// modeInherited runs commands as nobody, with no capabilities, and turns a
	// task's -m into a limit on the sandbox.
	modeInherited mode = "inherited"
	// modeInheritedAsRoot is modeInherited for root with a read-only cgroupfs, as
	// in a container. It remounts cgroupfs, so it is for the guest only.
	modeInheritedAsRoot mode = "inherited-as-root"
	// modeSampled passes --enforce sampled.
	modeSampled mode = "sampled"
)

// allModes omits modeSampled in the guest, because that mode uses no cgroup.
var allModes = selectByMachine([]mode{modeCgroup, modeInherited, modeSampled}, []mode{modeCgroup, modeInherited})

func (m mode) isInherited() bool { return m == modeInherited || m == modeInheritedAsRoot }

// sandbox is a directory, and where possible a cgroup, in which a test runs its
// commands. The test fails if it leaves a process, a cgroup or a state file there.
type sandbox struct {
	testing.TB
	mode mode
	dir  string
	// cgroupDir is the directory of the sandbox's memory cgroup, or empty if it has
	// none. cgroupPath is the same cgroup as /proc/PID/cgroup shows it.
	cgroupDir, cgroupPath string
	// allCgroupDirs is cgroupDir and, on v1, the sandbox's freezer cgroup.
	allCgroupDirs []string
	// wrapperArgv precedes the argv of each command, to drop privileges.
	wrapperArgv []string
	// program is the oomshim binary that newTask runs.
	program string
	// env is added to the environment of each command.
	env []string
	// envMarker is the variable that identifies the sandbox's processes.
	envMarker string
	taskCount int
}

// runInEachMode runs scenario as a subtest under each enforcement.
func runInEachMode(t *testing.T, scenario func(*sandbox)) {
	t.Helper()
	runInModes(t, allModes, scenario)
}

func runInModes(t *testing.T, modes []mode, scenario func(*sandbox)) {
	t.Helper()
	for _, m := range modes {
		t.Run(string(m), func(t *testing.T) { scenario(newSandbox(t, m)) })
	}
}

// runInEachModeConcurrently is for a scenario that mostly sleeps. It overlaps with no other test.
func runInEachModeConcurrently(t *testing.T, scenario func(*sandbox)) {
	t.Helper()
	for _, m := range allModes {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			scenario(newSandbox(t, m))
		})
	}
}

func newSandbox(t testing.TB, m mode) *sandbox {
	t.Helper()
	// Not t.TempDir: other users need access, and /tmp may be a tmpfs.
	dir, err := os.MkdirTemp("/var/tmp", "oomshim-test-")
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, os.RemoveAll(dir)) })
	requireNoError(t, os.Chmod(dir, 0o777))
	s := &sandbox{TB: t, mode: m, dir: dir, program: "oomshim", envMarker: fmt.Sprintf("OOMSHIM_SANDBOX=%x", rand.Uint64())}
	s.createCgroups()
	t.Cleanup(s.checkAndCleanUp)
	switch m {
	case modeCgroup:
		skipUnless(t, canCreateCgroup(), "this user cannot create a memory cgroup")
	case modeInherited:
		s.skipUnlessCgroup()
		skipUnlessInstalled(t, "setpriv")
		s.wrapperArgv = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"}
	case modeInheritedAsRoot:
		skipUnless(t, inGuest, "remounting cgroupfs is safe only in the guest")
		s.skipUnlessCgroup()
		s.wrapperArgv = []string{"unshare", "--mount", "sh", "-ec", `mount -o remount,bind,ro "$0"; exec "$@"`, memoryMountPoint}
	case modeSampled:
	}
	return s
}

func (s *sandbox) getExpectedEnforcement() status.Enforcement {
	switch {
	case s.mode == modeCgroup:
		return selectByCgroupVersion(status.CgroupV1, status.CgroupV2)
	case s.mode.isInherited():
		return status.Inherited
	}
	return status.Sampled
}

// listProcesses returns the live processes that the sandbox's commands started.
func (s *sandbox) listProcesses() []int {
	pids := slices.DeleteFunc(listAllPIDs(), func(pid int) bool {
		// Reading environ delays the release of an OOM victim's memory, so sandboxed processes are found by cgroup.
		return strings.Contains(readProcFile(pid, "cgroup"), "/"+sandboxCgroupPrefix) || !strings.Contains(readProcFile(pid, "environ"), s.envMarker)
	})
	if s.cgroupDir != "" {
		pids = append(pids, listCgroupPIDs(s.cgroupDir)...)
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// checkAndCleanUp reports and removes leftover processes and cgroups, and reports leftover state files.
func (s *sandbox) checkAndCleanUp() {
	var pids []int
	pollUntil(selectByMachine(2*time.Second, 8*time.Second), func() bool { // a watchdog may still be exiting when its status appears
		pids = s.listProcesses()
		return len(pids) == 0 || s.Failed()
	})
	for _, pid := range pids {
		s.Errorf("leftover process %d: %.200q", pid, readProcFile(pid, "cmdline"))
	}
	signalProcesses(pids, syscall.SIGKILL)
	s.checkAndRemoveCgroups()
	if files := s.globFiles(".*"); len(files) > 0 {
		s.Errorf("leftover files: %q", files)
	}
}

// resolvePath resolves a relative name against the sandbox's directory.
func (s *sandbox) resolvePath(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.dir, name)
}

func (s *sandbox) globFiles(pattern string) []string {
	s.Helper()
	files, err := filepath.Glob(s.resolvePath(pattern))
	requireNoError(s, err)
	return files
}

func (s *sandbox) writeFile(name, content string) {
	s.Helper()
	// A child that a parallel test forks must not inherit the descriptor, or executing the file fails with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	requireNoError(s, os.WriteFile(s.resolvePath(name), []byte(content), 0o644))
}

// replaceFile changes a file atomically, so that a shim that watches it never reads it empty.
func (s *sandbox) replaceFile(name, content string) {
	s.Helper()
	s.writeFile(name+".new", content)
	requireNoError(s, os.Rename(s.resolvePath(name+".new"), s.resolvePath(name)))
}

func (s *sandbox) writeExecutable(name, content string) {
	s.Helper()
	s.writeFile(name, content)
	requireNoError(s, os.Chmod(s.resolvePath(name), 0o755))
}

// touchFile creates the empty file that a payload's wait step is waiting for.
func (s *sandbox) touchFile(name string) {
	s.Helper()
	s.writeFile(name, "")
}

func (s *sandbox) makeDirectory(name string, permissions os.FileMode) {
	s.Helper()
	requireNoError(s, os.Mkdir(s.resolvePath(name), permissions))
}

// removeFiles ignores a file that does not exist.
func (s *sandbox) removeFiles(names ...string) {
	s.Helper()
	for _, name := range names {
		requireNoError(s, os.RemoveAll(s.resolvePath(name)))
	}
}

// readFile returns an empty string for a file that does not exist.
func (s *sandbox) readFile(name string) string { return readText(s.resolvePath(name)) }

func (s *sandbox) fileExists(name string) bool {
	_, err := os.Lstat(s.resolvePath(name))
	return err == nil
}

func (s *sandbox) waitForFile(name string) {
	s.Helper()
	waitUntil(s, name+" exists", func() bool { return s.fileExists(name) })
}

func (s *sandbox) expectFile(name, expected string) {
	s.Helper()
	if actual := s.readFile(name); actual != expected {
		s.Errorf("%s contains %q, expected %q", name, actual, expected)
	}
}

func (s *sandbox) expectNoFile(name string) {
	s.Helper()
	if s.fileExists(name) {
		s.Errorf("%s exists, expected no such file", name)
	}
}

// cleanupOutput is what a payload writes to its file when its SIGTERM handler completes.
const cleanupOutput = "cleaned up\n"

// expectCleanupCompleted checks the file "done".
func (s *sandbox) expectCleanupCompleted() {
	s.Helper()
	s.expectFile("done", cleanupOutput)
}
