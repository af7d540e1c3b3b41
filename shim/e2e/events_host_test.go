//go:build !guest

package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestEventsOfTasksThatFailToStartOrLoseTheirShim(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled).isolateControlSockets()
	refused := s.runTask("-m", "64M", "--events", "missing/events", "touch", "ran")
	refused.requireResult(status.Error, status.Invalid, 125)
	expectContains(t, "stderr", refused.stderr.String(), `--events "missing/events"`, "create its directory")
	s.expectNoFile("ran")

	s.runTask("-m", "64M", "--events", "events", "./missing").requireExitCode(127)
	expectEqual(t, "the reason", s.requireEvents("finished")[0].Reason, status.LaunchFailed)

	s.removeFiles("events")
	task := s.startTask("-m", "64M", "--events", "events", "sleep", "200")
	s.waitForSockets(1)
	task.killShimAndWatchdog()
	s.requireOutput("env", "-C", "/", "oomshim", "status", s.resolvePath(task.statusFile))
	expectEqual(t, "the reason", s.requireEvents("started term_sent finished")[2].Reason, status.ExecutorTerminated)
}

func TestEventsNameAVictimProcess(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "128M", "--term-at", "48M", "--oom-policy", "process", "-g", "500ms", "--events", "events",
		"sh", "-c", "payload ignore alloc=56 sleep=4m; true")
	task.requireResult(status.Finished, "", 0)
	events := s.requireEvents("started threshold term_sent kill_sent finished")
	expectEqual(t, "the pid of term_sent", events[2].PID, task.status.Victims[0].PID)
	expectEqual(t, "the pid of kill_sent", events[3].PID, task.status.Victims[0].PID)
}

func TestEventsGoToAnInheritedDescriptor(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	s.writeFile("spec.json", `{"events": "/dev/fd/5", "memory": "64M", "enforce": "sampled", "command": ["true"]}`)
	s.runScript("set -o pipefail; oomshim run --spec spec.json 5>&1 | cat >events").requireExitCode(0)
	s.requireEvents("started finished")
}

func TestUnreadEventsFIFOChangesNoResult(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	for _, name := range []string{"no-reader", "full"} {
		requireNoError(t, syscall.Mkfifo(s.resolvePath(name), 0o666))
	}
	fd, err := syscall.Open(s.resolvePath("full"), os.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	requireNoError(t, err)
	defer syscall.Close(fd)
	for err == nil {
		_, err = syscall.Write(fd, make([]byte, 4096))
	}
	for _, name := range []string{"no-reader", "full"} {
		s.runTask("-m", "64M", "--events", name, "true").requireSuccess()
		s.runTask(buildSlowLeakArgs("--events", name)...).requireLimitOOM(status.ByThreshold, true)
	}
}

func TestStressTasksShareOneEventsFile(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	taskCount := scaleStressCount(500)
	runConcurrently(taskCount, 100, func(index int) {
		task := s.newIndexedTask(index, "-m", "64M", "--events", "events", "sleep", fmt.Sprint("0.", index%4)).run()
		expectEqual(t, "the exit code and stderr", fmt.Sprint(task.exitCode, task.stderr.String()), "0")
	})
	typesByID := map[string]string{}
	for _, event := range s.decodeEvents(s.readFile("events")) {
		typesByID[event.ID] += event.Type + " "
	}
	expectEqual(t, "the task count", len(typesByID), taskCount)
	for id, types := range typesByID {
		expectEqual(t, "the events of "+id, types, "started finished ")
	}
}
