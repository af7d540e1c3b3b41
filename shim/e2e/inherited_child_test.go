//go:build !guest

package e2e

import (
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// runInChildCgroup makes the sandbox's commands join a new child of its v1 cgroup, and returns that directory.
func (s *sandbox) runInChildCgroup() string {
	s.Helper()
	child := s.cgroupDir + "/child"
	s.makeDirectory(child, 0o755)
	s.Cleanup(func() { waitUntil(s, child+" is removed", func() bool { return syscall.Rmdir(child) == nil }) })
	s.wrapperArgv = append([]string{"sh", "-ec", `echo $$ >"$0/cgroup.procs"; exec "$@"`, child}, s.wrapperArgv...)
	return child
}

// The kernel can stop updating a cgroup's memory.stat until that of the child which allocates is read.
func TestLeakInAChildOfTheLimitedCgroupGetsSIGTERM(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	s := newSandbox(t, modeInherited)
	s.runInChildCgroup()
	for range selectRunCount(2, 20) {
		s.removeFiles("done")
		s.runTask("-m", "128M", "-g", "60s", "leak", "paced", "1", "256", "done").expectGracefulOOM(status.Inherited, "done")
	}
}

func TestLowestLimitIsFollowedToAnotherCgroup(t *testing.T) {
	s := newSandbox(t, modeInherited)
	s.setMemoryLimit("512M")
	// It is in the outer cgroup, so it does not count against the new limit.
	unrelated := s.newCommand("payload", "alloc=128", "touch=full", "wait=finish").start()
	s.waitForFile("full")
	child := s.runInChildCgroup()
	task := s.startTaskUnderLimit("512M", "", "leak=256 sleep=4m")
	s.writeFile(child+"/"+memoryLimitFile, "128M")
	s.waitForLimitEvent()
	s.touchFile("grow")
	task.wait()
	unrelated.finish()
	task.expectGracefulOOM(status.Inherited, "done")
	expectMiB(t, "oom.use_bytes", task.status.OOM.UsageBytes, 100, 128)
}
