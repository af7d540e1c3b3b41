package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// buildPropagationArgs makes a task reach its threshold far below the limit, so that any OOM kill is a propagated one.
func buildPropagationArgs(flags ...string) []string {
	return append(flags, "-v", "--term-at", "24M", "payload", "alloc=32", "sleep=1m")
}

func (s *sandbox) newPropagationTask(flags ...string) *command {
	s.Helper()
	return s.newTask(buildPropagationArgs(append(flags, "-m", "64M")...)...)
}

// expectNoPropagation runs the task, and checks that it caused no OOM kill for the given cause.
func (c *command) expectNoPropagation(cause string) {
	c.Helper()
	c.run().requireLimitOOM(status.ByThreshold, true)
	expectEqual(c, "the OOM kill count", c.readOOMKillCount(), 0)
	expectContains(c, "stderr", c.stderr.String(), "caused no OOM kill", cause)
}

// startIdleProcess starts a process of root's in the cgroup at dir, which lives until the test ends.
func (s *sandbox) startIdleProcess(dir string) (pid int) {
	s.Helper()
	outside := &sandbox{TB: s.TB, dir: s.dir, allCgroupDirs: []string{dir}, envMarker: s.envMarker}
	idle := outside.newCommand("sh", "-c", ": >idle; exec sleep 600").start()
	s.Cleanup(idle.terminate)
	s.waitForFile("idle")
	return idle.cmd.Process.Pid
}

// createChildCgroup returns the directory of a new memory cgroup beneath the sandbox's.
func (s *sandbox) createChildCgroup(permissions os.FileMode) string {
	s.Helper()
	dir := s.cgroupDir + "/child"
	s.makeDirectory(dir, permissions)
	s.Cleanup(func() { waitUntil(s, dir+" is removed", func() bool { return os.Remove(dir) == nil }) })
	return dir
}

func TestPropagationCausesOneOOMKillAfterTheHookAndTheStatus(t *testing.T) {
	s := newSandbox(t, modeInherited)
	counters := s.cgroupDir + selectByCgroupVersion("/memory.oom_control", "/memory.events")
	task := s.newPropagationTask("--events", "events", "--on-exit", "cat "+counters+" >counters").run()
	oom := task.requireLimitOOM(status.ByThreshold, true)
	expectEqual(t, "kernel_kills", oom.KernelKills, 0)
	expectContains(t, "the counters during the hook", s.readFile("counters"), "oom_kill 0")
	expectContains(t, "the events", s.readFile("events"), `"finished"`)
	expectNotContains(t, "the events", s.readFile("events"), `"oom_kill"`)
	expectNotContains(t, "stderr", task.stderr.String(), "caused no OOM kill")
	expectEqual(t, "the OOM kill count", s.readOOMKillCount(), 1)
}

func TestPropagationNeverFollowsOtherResults(t *testing.T) {
	s := newSandbox(t, modeInherited)
	s.newPropagationTask("--propagate-oom", "never").run().requireLimitOOM(status.ByThreshold, true)
	s.runTask("-m", "64M", "--propagate-oom", "always", "payload", "exit=137").requireResult(status.Failed, "", 137)
	s.runTask("-m", "64M", "--propagate-oom", "always", "--timeout", "100ms", "sleep", "60").requireResult(status.Failed, status.TimedOut, 124)
	expectEqual(t, "the OOM kill count", s.readOOMKillCount(), 0)
}

func TestPropagationAutoLeavesACgroupWithAnotherProcess(t *testing.T) {
	t.Run("in the cgroup", func(t *testing.T) {
		s := newSandbox(t, modeInherited)
		s.startIdleProcess(s.cgroupDir)
		s.newPropagationTask().expectNoPropagation("other processes")
	})
	t.Run("in a descendant", func(t *testing.T) {
		s := newSandbox(t, modeInherited)
		s.startIdleProcess(s.createChildCgroup(0o755))
		s.newPropagationTask().expectNoPropagation("other processes")
	})
	t.Run("in an unreadable descendant", func(t *testing.T) {
		s := newSandbox(t, modeInherited)
		s.startIdleProcess(s.createChildCgroup(0o711))
		s.newPropagationTask().expectNoPropagation("permission denied")
	})
	t.Run("in another PID namespace", func(t *testing.T) {
		skipUnlessInstalled(t, "unshare")
		s := newSandbox(t, modeInherited)
		s.wrapperArgv = slices.Concat([]string{"unshare", "--pid", "--fork", "--mount-proc"}, s.wrapperArgv)
		s.newPropagationTask().expectNoPropagation(selectByCgroupVersion("other PID namespaces", "other processes"))
	})
}

func TestPropagationAutoLeavesALimitThatIsNotHard(t *testing.T) {
	s := newSandbox(t, modeInherited)
	task := s.newPropagationTask()
	s.writeFile(s.cgroupDir+selectByCgroupVersion("/memory.oom_control", "/memory.high"), selectByCgroupVersion("1", "60M"))
	task.expectNoPropagation(selectByCgroupVersion("OOM killing is disabled", "not the cgroup's hard limit"))
}

func TestPropagationAutoLeavesAParentWithLittleHeadroom(t *testing.T) {
	s := newSandbox(t, modeInherited)
	s.setMemoryLimit("96M")
	if isCgroupV2 {
		s.writeFile(s.cgroupDir+"/cgroup.subtree_control", "+memory")
		t.Cleanup(func() { s.writeFile(s.cgroupDir+"/cgroup.subtree_control", "-memory") })
	}
	child := *s
	child.cgroupDir = s.createChildCgroup(0o755)
	child.allCgroupDirs = []string{child.cgroupDir}
	child.newPropagationTask().expectNoPropagation("headroom")
}

func TestPropagationAlwaysKillsOnlyItsVictim(t *testing.T) {
	s := newSandbox(t, modeInherited)
	pid := s.startIdleProcess(s.cgroupDir)
	s.newPropagationTask("--propagate-oom", "always").run().requireLimitOOM(status.ByThreshold, true)
	expectEqual(t, "the OOM kill count", s.readOOMKillCount(), 1)
	expectEqual(t, "the other process's name", readProcFile(pid, "comm"), "sleep\n")
	expectContains(t, "the cgroup's processes", fmt.Sprint(listCgroupPIDs(s.cgroupDir)), strconv.Itoa(pid))
}

// No test can place a process between the shim's check and the kill, so this one starts the victim itself.
func TestPropagationVictimExitsForANewProcess(t *testing.T) {
	s := newSandbox(t, modeInherited)
	s.setMemoryLimit("64M")
	s.startIdleProcess(s.cgroupDir)
	plan := fmt.Sprintf(`{"dir": %q, "pids": [], "max_bytes": %d}`, s.cgroupDir, 128<<20)
	for score, expected := range map[string]string{"1000": "another process has appeared", "999": "only for oomshim's own use"} {
		victim := s.newCommand("sh", "-c", `echo $0 >/proc/self/oom_score_adj; exec oomshim oom-victim "$1"`, score, plan).run()
		victim.requireExitCode(125)
		expectContains(t, "stderr", victim.stderr.String(), expected)
	}
	expectEqual(t, "the OOM kill count", s.readOOMKillCount(), 0)
}
