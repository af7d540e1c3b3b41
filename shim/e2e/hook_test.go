//go:build !guest

package e2e

import (
	"os"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestHookRunsOnceAfterEveryResult(t *testing.T) {
	for expected, args := range map[string][]string{
		"TASK_FINISHED  0": {"true"},
		"TASK_FAILED  137": {"sh", "-c", "kill -9 $$"},
		"TASK_FAILED REASON_MAX_COMPLETION_TIME_REACHED 124": {"--timeout", "0.2", "sleep", "60"},
		"TASK_FAILED REASON_CONTAINER_LIMITATION_MEMORY 137": {"--term-at", "off", "payload", "alloc=128"},
	} {
		t.Run(expected, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			task := s.runTask(append([]string{"-m", "64M", "--id", "$(touch injected)", "--on-exit", recordingHook}, args...)...)
			s.expectFile("hook", "$(touch injected) "+expected+"\n")
			s.expectNoFile("injected")
			expectEqual(t, "the hook's exit code", *task.status.Hook.ExitCode, 5)
			received := decodeJSON[status.Status](t, s.readFile("hook-stdin.json"))
			task.requireResult(received.State, getReason(received), *received.ExitCode)
		})
	}
}

func TestHookDoesNotRunForATaskThatNeverStarted(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.runTask("-m", "64M", "--on-exit", recordingHook, "./missing").requireResult(status.Failed, status.LaunchFailed, 127)
	s.expectFile("hook", "")
}

func TestHookTimesOutWithoutChangingTheResult(t *testing.T) {
	t.Parallel()
	task := newSandbox(t, modeCgroup).runTask("-m", "64M", "--on-exit", "trap '' TERM; sleep 100 & sleep 100", "--on-exit-timeout", "300ms", "true")
	task.requireSuccess()
	if hook := task.status.Hook; !hook.TimedOut || hook.ExitCode != nil {
		t.Errorf("expected hook.timed_out and a null hook.exit_code\n%s", task)
	}
}

func TestHookRunsOutsideTheTaskAtTheCallersPriority(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.runTask("-m", "16M", "--on-exit", "payload alloc=64 && "+printPriority+" >hook", "sh", "-c", "sleep 0.3; "+printPriority+" >payload").requireSuccess()
	s.expectFile("hook", s.readFile("payload"))
}

func TestUserAppliesToThePayloadAndTheHook(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t)
	s := newSandbox(t, modeCgroup)
	named := s.runTask("-m", "64M", "--user", "nobody", "--on-exit", "id -u; id -G", "sh", "-c", `id -u; id -G; echo "$USER"`)
	named.requireSuccess()
	expectEqual(t, "stdout", named.stdout.String(), "65534\n65534\nnobody\n65534\n65534\n")
	numeric := s.runTask("-m", "64M", "--user", "1234:5678", "id", "-G")
	numeric.requireSuccess()
	expectEqual(t, "stdout", numeric.stdout.String(), "5678\n")
}

func TestUserGainsNothingFromTheShimsPrivileges(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t)
	for _, test := range []struct {
		name, script string
		// statusPath is given to -s, and the status is expected at publishedPath.
		statusPath, publishedPath string
	}{
		{"symlink as the data file", "ln -s private/secret result", "status.json", "status.json"},
		{"symlink as the status file", "ln -s private/secret status.json", "status.json", "status.json"},
		{"symlink as the state file", "ln -sf private/secret .status.json.running", "status.json", "status.json"},
		{"symlink as the status directory", "mv out old; ln -s private out", "out/secret", "old/secret"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			s.makeDirectory("private", 0o700)
			s.makeDirectory("out", 0o755)
			s.writeFile("private/secret", "secret")
			task := s.newTask("-s", test.statusPath, "-m", "64M", "--user", "nobody", "--data", "result",
				"--on-exit", "cat private/secret 2>/dev/null", "sh", "-c", test.script)
			task.statusFile = test.publishedPath
			task.run().requireSuccess()
			if task.status.Data.SizeBytes != nil || task.stdout.Len() > 0 {
				t.Errorf("the private file is disclosed\n%s", task)
			}
			s.expectFile("private/secret", "secret")
			if test.name == "symlink as the state file" { // the payload created it, so the shim leaves it
				requireNoError(t, os.Remove(s.resolvePath(task.getStateFile())))
			}
		})
	}
}

func TestRootRunsNoHookFromACopiedStateFile(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t)
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "64M", "--on-exit", "touch ran", "payload", "touch=ready", "wait=finish")
	s.writeFile(".copy.json.running", s.readFile(task.getStateFile()))
	defer s.removeFiles(".copy.json.running")
	for _, owner := range []int{0, nobodyUID} { // a file is not trusted merely because root owns it
		requireNoError(t, os.Chown(s.resolvePath(".copy.json.running"), owner, owner))
		s.runOomshim("status", "copy.json").requireExitCode(125)
	}
	s.expectNoFile("ran")
	task.finish()
	task.requireSuccess()
}
