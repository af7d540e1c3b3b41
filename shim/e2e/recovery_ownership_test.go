//go:build !guest

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// runWithEachFormat runs scenario with tasks of this build and of the released one, whose state files store no identity.
func runWithEachFormat(t *testing.T, modes []mode, scenario func(*sandbox)) {
	t.Helper()
	for name, program := range map[string]string{"current": "oomshim", "released": buildRevision(t, releasedRevision)} {
		t.Run(name, func(t *testing.T) {
			runInModes(t, modes, func(s *sandbox) {
				s.program = program
				scenario(s)
			})
		})
	}
}

// startTaskInDirectory starts a task whose status is job/s.json, and that logs its signals and the runs of its hook.
func (s *sandbox) startTaskInDirectory() *command {
	s.Helper()
	s.makeDirectory("job", 0o777)
	requireNoError(s, os.Chmod(s.resolvePath("job"), 0o777))
	task := s.newTask("-s", "job/s.json", "-m", "128M", "-g", "100ms", "--on-exit", "echo ran >>hook", "payload", "log=signals", "touch=ready", "wait=finish")
	task.statusFile = "job/s.json"
	task.start()
	s.waitForFile("ready")
	task.queryStatus()
	return task
}

// expectOnlyRead checks that status, wait and run change neither the state file in directory nor its task.
func (s *sandbox) expectOnlyRead(directory string) {
	s.Helper()
	statusFile, stateFile := directory+"/s.json", directory+"/.s.json.running"
	before, hookRuns := s.readFile(stateFile), s.readFile("hook")
	shown := s.runOomshim("status", "--json", statusFile)
	shown.requireExitCode(0)
	expectEqual(s, "state", decodeJSON[status.Status](s, shown.stdout.String()).State, status.Running)
	expectContains(s, "stderr", shown.stderr.String(), "is a copy")
	s.runOomshim("wait", "--timeout", "20ms", statusFile).requireExitCode(124)
	refused := s.runOomshim("run", "-m", "128M", "-s", statusFile, "true")
	refused.requireExitCode(125)
	expectContains(s, "stderr", refused.stderr.String(), "is a copy", stateFile)
	s.expectFile(stateFile, before)
	s.expectNoFile(statusFile)
	s.expectFile("signals", "")
	s.expectFile("hook", hookRuns)
}

func TestCopyOfAStateFileIsOnlyRead(t *testing.T) {
	t.Parallel()
	runWithEachFormat(t, allModes, func(s *sandbox) {
		task := s.startTaskInDirectory()
		s.requireOutput("cp", "-a", "job", "backup")
		s.expectOnlyRead("backup")
		task.finish()
		task.requireSuccess()
		s.expectOnlyRead("backup")
		s.expectFile("hook", "ran\n")
	})
}

func TestCopyAtTheOriginalPathIsOnlyRead(t *testing.T) {
	t.Parallel()
	runWithEachFormat(t, []mode{modeCgroup, modeSampled}, func(s *sandbox) {
		task := s.startTaskInDirectory()
		s.requireOutput("sh", "-ec", "sleep 0.15; mv job original; cp -a original job") // the released format allows 0.1 s of clock skew
		s.expectOnlyRead("job")
		task.statusFile = "original/s.json"
		task.finish()
		task.requireSuccess()
	})
}

func TestStaleTaskIsRecoveredByItsRenamedDirectoryAndNotByACopy(t *testing.T) {
	t.Parallel()
	runWithEachFormat(t, []mode{modeCgroup, modeSampled}, func(s *sandbox) {
		task := s.startTaskInDirectory()
		task.killShimAndWatchdog()
		s.requireOutput("sh", "-ec", "cp -a job backup; cp -al job links")
		s.expectOnlyRead("backup")
		s.expectOnlyRead("links")
		s.requireOutput("sh", "-ec", "rm -r links; mv job renamed")
		task.statusFile = "renamed/s.json"
		s.runOomshim("wait", task.statusFile).requireExitCode(125)
		task.wait()
		task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
		s.expectFile("hook", "ran\n")
	})
}

// startStaleTask starts a task for expectRecovered, and kills its shim and watchdog once its pid is recorded.
func (s *sandbox) startStaleTask() *command {
	s.Helper()
	task := s.startRecoverableTask()
	task.queryStatus()
	task.killShimAndWatchdog()
	return task
}

func TestRecoveryNeedsTheCgroupsLock(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startStaleTask()
	lock, err := os.Open(s.findTaskCgroup())
	requireNoError(t, err)
	defer lock.Close()
	requireNoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	expectEqual(t, "state", task.queryStatus().State, status.Running)
	s.expectNoFile("done")
	requireNoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
	s.runOomshim("wait", task.statusFile).requireExitCode(125)
	task.expectRecovered()
}

func TestStateFileIsPrivateAndOmitsTheLaunchersEnvironment(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.newScript("umask 0; LAUNCHER=not-on-disk exec oomshim run -m 64M -s status.json --on-exit true payload touch=ready wait=finish").start()
	s.waitForFile("ready")
	task.queryStatus()
	info, err := os.Stat(s.resolvePath(task.getStateFile()))
	requireNoError(t, err)
	expectEqual(t, "the state file's mode", info.Mode().Perm(), 0o600)
	expectNotContains(t, "the state file", s.readFile(task.getStateFile()), "not-on-disk")
	task.finish()
	task.requireSuccess()
}

func TestOnlyItsUserFinishesAStaleTask(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeInherited)
	task := s.startStaleTask()
	asNobody := s.wrapperArgv
	s.wrapperArgv = nil
	s.runOomshim("status", task.statusFile).requireExitCode(125)
	s.expectNoFile("hook")
	s.wrapperArgv = asNobody
	s.runOomshim("wait", task.statusFile).requireExitCode(125)
	task.expectRecovered()
}

func TestTaskOfAnEarlierBootGetsItsStatusAndNoPIDIsSignalled(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	task := s.startReadyTask("-m", "64M", "--on-exit", "echo ran >>hook", "payload", "log=signals", "touch=ready", "wait=finish")
	task.queryStatus()
	task.killShimAndWatchdog()
	task.alterStateValues(stateBootIDKey)
	s.runOomshim("wait", task.statusFile).requireExitCode(125)
	task.finish()
	task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	s.expectFile("signals", "")
	s.expectFile("hook", "ran\n")
}

var newPIDNamespaceArgv = []string{"unshare", "--pid", "--fork", "--mount-proc"}

func newNamespaceSandbox(t *testing.T, m mode) *sandbox {
	t.Helper()
	skipUnlessRoot(t)
	skipUnlessInstalled(t, "unshare")
	return newSandbox(t, m)
}

func TestInspectorInAnotherPIDNamespaceLeavesATaskAlone(t *testing.T) {
	t.Parallel()
	for _, m := range []mode{modeCgroup, modeSampled} {
		t.Run(string(m), func(t *testing.T) {
			s := newNamespaceSandbox(t, m)
			s.skipUnlessCgroup()
			task := s.startStaleTask()
			s.wrapperArgv = newPIDNamespaceArgv
			expectEqual(t, "state", task.queryStatus().State, status.Running)
			waiter := s.runOomshim("wait", "--timeout", "20ms", task.statusFile)
			waiter.requireExitCode(124)
			expectContains(t, "stderr", waiter.stderr.String(), "another PID namespace")
			s.runOomshim("recover", "--parent", s.cgroupPath).requireExitCode(0)
			s.expectNoFile(task.statusFile)
			s.expectNoFile("hook")
			s.wrapperArgv = nil
			s.runOomshim("wait", task.statusFile).requireExitCode(125)
			task.expectRecovered()
		})
	}
}

// startStaleTaskInNamespace returns a command whose PID namespace holds a stale task until the file "finish" exists.
func (s *sandbox) startStaleTaskInNamespace() *command {
	s.Helper()
	s.wrapperArgv = newPIDNamespaceArgv
	container := s.newScript("oomshim run --enforce sampled -m 64M -s status.json payload log=signals touch=ready sleep=2m & payload wait=finish").start()
	s.wrapperArgv = nil
	s.waitForFile("ready")
	container.queryStatus()
	var shimPID int
	for _, pid := range s.listProcesses() {
		if strings.HasPrefix(readProcFile(pid, "cmdline"), "oomshim\x00run\x00") {
			shimPID = pid
		}
	}
	s.killWatchdogAndShim(shimPID)
	return container
}

func TestTaskInAnotherPIDNamespaceIsFinishedOnlyAfterThatHasExited(t *testing.T) {
	t.Parallel()
	s := newNamespaceSandbox(t, modeSampled)
	namespace, err := os.Readlink("/proc/self/ns/pid")
	requireNoError(t, err)
	skipUnless(t, namespace == "pid:[4026531836]", "the test process is not in the initial PID namespace")
	container := s.startStaleTaskInNamespace()
	expectEqual(t, "state", container.queryStatus().State, status.Running)
	s.runOomshim("run", "-m", "64M", "--enforce", "sampled", "-s", "status.json", "true").requireExitCode(125)
	s.expectFile("signals", "")
	container.finish()
	s.runOomshim("wait", "status.json").requireExitCode(125)
	container.loadStatus()
	container.requireStatus(status.Failed, status.ExecutorTerminated, 125)
}

func TestRestartedContainerReusesItsStatusPath(t *testing.T) {
	t.Parallel()
	s := newNamespaceSandbox(t, modeSampled)
	// This namespace is created first, so that it cannot get the inode number of the other.
	s.wrapperArgv = newPIDNamespaceArgv
	restarted := s.newScript("payload touch=created wait=restart; oomshim run --enforce sampled -m 64M -s status.json true; exit").start()
	s.waitForFile("created")
	s.startStaleTaskInNamespace().finish()
	s.touchFile("restart")
	restarted.wait()
	restarted.requireResult(status.Finished, "", 0)
	expectContains(t, "stderr", restarted.stderr.String(), "another PID namespace")
}

func TestPathsAndHookThatAreNotUTF8SurviveRecovery(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(*command){"watchdog": (*command).killShim, "recover": (*command).killShimAndWatchdog} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			s.skipUnlessCgroup()
			s.makeDirectory("dir\xff", 0o755)
			task := s.newTask("-s", "dir\xff/s\xfe.json", "--cwd", "dir\xff", "--env", "VALUE=\xfc", "-m", "64M",
				"--on-exit", "echo \"\xfd$VALUE\" >hook", "payload", "touch=../ready", "sleep=2m")
			task.statusFile = "dir\xff/s\xfe.json"
			task.start()
			s.waitForFile("ready")
			kill(task)
			s.runOomshim("recover", "--parent", s.cgroupPath).requireExitCode(0)
			task.wait()
			task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
			s.expectFile("dir\xff/hook", "\xfd\xfc\n")
			entries, err := os.ReadDir(filepath.Dir(s.resolvePath(task.statusFile)))
			requireNoError(t, err)
			expectEqual(t, "the file count", len(entries), 2)
		})
	}
}
