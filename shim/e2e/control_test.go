package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

const otherUID = nobodyUID - 1

// listedTask is one line of oomshim list --format json.
type listedTask struct {
	status.Status
	ShimPID    int    `json:"shim_pid"`
	UID        int    `json:"uid"`
	StatusPath string `json:"status_path"`
}

// isolateControlSockets hides the tasks of other tests from the sandbox's commands.
func (s *sandbox) isolateControlSockets() *sandbox {
	s.env = append(s.env, "OOMSHIM_RUNTIME_DIR="+s.dir)
	return s
}

// withUser returns a view of the sandbox whose commands run as uid, with no capabilities unless it is 0.
func (s *sandbox) withUser(uid int) *sandbox {
	s.Helper()
	skipUnlessRoot(s)
	skipUnlessInstalled(s, "setpriv")
	view := *s
	view.wrapperArgv = []string{"setpriv", fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", uid), "--clear-groups", "--inh-caps=-all"}
	return &view
}

// delegateCgroups lets uid create cgroups below the sandbox's.
func (s *sandbox) delegateCgroups(uid int) {
	s.Helper()
	s.skipUnlessCgroup()
	for _, dir := range s.allCgroupDirs {
		for _, path := range slices.Concat([]string{dir}, s.globFiles(dir+"/cgroup.*"), s.globFiles(dir+"/tasks")) {
			requireNoError(s, os.Chown(path, uid, uid))
		}
	}
}

func (s *sandbox) listTasks(flags ...string) (tasks []listedTask) {
	s.Helper()
	for line := range strings.Lines(s.requireOutput(append([]string{"oomshim", "list", "--format", "json"}, flags...)...)) {
		tasks = append(tasks, decodeJSON[listedTask](s, line))
	}
	return tasks
}

// waitForSockets waits until count tasks have registered in an isolated sandbox.
func (s *sandbox) waitForSockets(count int) {
	s.Helper()
	waitUntil(s, fmt.Sprint(count, " tasks have registered"), func() bool { return len(s.globFiles("oomshim-*/[^.]*")) == count })
}

// expectFailure runs oomshim, and checks its exit code and its stderr.
func (s *sandbox) expectFailure(args string, exitCode int, substrings ...string) {
	s.Helper()
	c := s.runOomshim(strings.Fields(args)...)
	c.requireExitCode(exitCode)
	expectContains(s, "stderr of "+args, c.stderr.String(), substrings...)
}

// The tests in this file are not parallel, because a client waits only 1 s for a shim.

func TestControlListsResizesAndStopsByID(t *testing.T) {
	for _, test := range []struct {
		mode mode
		uid  int
	}{{modeCgroup, 0}, {modeCgroup, nobodyUID}, {modeInheritedAsRoot, 0}, {modeInherited, nobodyUID}, {modeSampled, 0}, {modeSampled, nobodyUID}} {
		if test.mode == selectByMachine(modeInheritedAsRoot, modeSampled) {
			continue
		}
		t.Run(fmt.Sprint(test.mode, "-uid-", test.uid), func(t *testing.T) {
			skipUnlessRoot(t)
			s := newSandbox(t, test.mode).isolateControlSockets()
			if test.uid != 0 {
				s = s.withUser(test.uid)
			}
			if test.uid != 0 && test.mode == modeCgroup {
				s.delegateCgroups(test.uid)
			}
			testControlByID(s, test.uid)
		})
	}
}

func testControlByID(s *sandbox, uid int) {
	task := s.startReadyTask("-m", "128M", "--id", "job", "-g", "1m", "payload", "cleanup=done", "alloc=16", "touch=ready", "sleep=4m")
	s.waitForSockets(1)
	// The other user's commands come first, so that the later assertions show that they had no effect.
	other := s.withUser(otherUID)
	expectEqual(s, "the tasks that another user sees", len(other.listTasks()), 0)
	other.expectFailure("update job -m 1G", 125, "no running task")
	other.expectFailure("stop job ./"+task.statusFile, 125, "no running task", "another user")

	var tasks []listedTask
	waitUntil(s, "the shim's last sample includes the allocation", func() bool {
		tasks = s.listTasks()
		return len(tasks) != 1 || requireNonNil(s, "use_bytes", tasks[0].Memory.UsageBytes) >= 15<<20
	})
	if len(tasks) != 1 {
		s.Fatalf("listed %+v, expected one task", tasks)
	}
	listed := tasks[0]
	if listed.ID != "job" || listed.State != status.Running || listed.UID != uid || listed.ShimPID != task.cmd.Process.Pid ||
		listed.StatusPath != s.resolvePath(task.statusFile) || *listed.Enforcement != s.getExpectedEnforcement() || listed.CPU.UserSeconds == nil {
		s.Errorf("listed %+v", listed)
	}
	expectMiB(s, "use_bytes", listed.Memory.UsageBytes, 15, 32) // the kernel's counters lag
	expectMiB(s, "limit_bytes", listed.Memory.LimitBytes, 128, 128)

	expectedLimitMiB := 256.0
	if s.mode.isInherited() {
		s.expectFailure("update job -m 256M", 125, "inherited")
		expectedLimitMiB = 128
	} else {
		s.requireOutput("oomshim", "update", "job", "-m", "256M")
	}
	if s.mode == modeCgroup {
		expectEqual(s, "the kernel's limit", s.readKernelLimitMiB(), 256)
	}

	s.requireOutput("oomshim", "stop", "job")
	task.loadStatus() // stop has returned, so the status exists
	task.requireStatus(status.Killed, "", 0)
	s.expectCleanupCompleted()
	expectMiB(s, "limit_bytes", task.status.Memory.LimitBytes, expectedLimitMiB, expectedLimitMiB)
	task.wait()
	s.waitForSockets(0)
}

func TestUpdateRefusesALimitThatTheTaskDoesNotFitIn(t *testing.T) {
	s := newSandbox(t, modeCgroup).isolateControlSockets()
	task := s.startReadyTask("-m", "128M", "--id", "job", "-g", selectByMachine("2s", "10s"), "payload", "alloc=64", "touch=ready", "sleep=4m")
	s.waitForSockets(1)
	s.expectFailure("update job -m 48M", 125, "--force")
	expectEqual(t, "the kernel's limit", s.readKernelLimitMiB(), 128)
	expectMiB(t, "request_bytes", s.listTasks()[0].Memory.RequestBytes, 128, 128)

	s.expectFailure("update job -m 48M --force", 1, "terminated")
	task.wait()
	task.requireLimitOOM(status.ByResize, true)
}

func TestControlUsesTheDefaultDirectories(t *testing.T) {
	root := newSandbox(t, modeSampled)
	for _, s := range []*sandbox{root, root.withUser(nobodyUID)} {
		s.removeFiles("ready", "status-1.json")
		s.taskCount = 0
		task := s.startReadyTask("-m", "64M", "--id", s.envMarker, "payload", "touch=ready", "sleep=4m")
		s.requireOutput("oomshim", "update", task.statusFile, "-m", "96M") // a path waits for the registration
		s.requireOutput("env", "TMPDIR=/elsewhere", "XDG_RUNTIME_DIR=/elsewhere", "oomshim", "stop", s.envMarker)
		task.wait()
		task.requireResult(status.Killed, "", 143)
	}
}
