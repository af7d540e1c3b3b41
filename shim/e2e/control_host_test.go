//go:build !guest

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/oomshim/oomshim/shim/status"
)

var hostileIDs = []string{"twin", "twin", `a"b\c`, "line\nbreak", "\x1b]0;title\a", "=1+1", "$(touch injected)", "\xff漢字", "{x=\"y\"} 1"}

// startTasksWithIDs starts one registered task for each id, and terminates those that still run at the end of the test.
func (s *sandbox) startTasksWithIDs(ids ...string) (tasks []*command) {
	s.Helper()
	registeredCount := len(s.globFiles("oomshim-*/*"))
	for _, id := range ids {
		task := s.startTask("-m", "64M", "--id", id, "sleep", "200")
		tasks = append(tasks, task)
		s.Cleanup(func() {
			if task.cmd.ProcessState == nil {
				task.terminate()
			}
		})
	}
	s.waitForSockets(registeredCount + len(ids))
	return tasks
}

func TestStopResolvesIDsAndPaths(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled).isolateControlSockets()
	tasks := s.startTasksWithIDs("twin", "twin", "single", "unrelated")
	s.expectFailure("stop twin", 125, "2 running tasks", tasks[0].statusFile, tasks[1].statusFile)
	s.expectFailure("stop missing single", 125, `stop "missing"`, `"twin"`, `"unrelated"`)
	s.requireOutput("oomshim", "stop", tasks[0].statusFile, s.resolvePath(tasks[1].statusFile), tasks[2].statusFile)
	for _, task := range tasks[:3] {
		task.wait()
		task.requireResult(status.Killed, "", 143)
	}
	s.expectFailure("update "+tasks[0].statusFile+" -m 1G", 125, "already finished")
	s.expectFailure("stop ./missing.json", 125, "no status and no running task")
	if listed := s.listTasks(); len(listed) != 1 || listed[0].ID != "unrelated" {
		t.Errorf("listed %+v, expected only the unrelated task", listed)
	}
}

func TestStopWaitsForTheGracePeriodAndTheHook(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled).isolateControlSockets()
	task := s.startReadyTask("-m", "64M", "--id", "job", "-g", "1.2", "--on-exit", "touch hook; payload wait=finish", "payload", "ignore", "touch=ready", "sleep=4m")
	s.waitForSockets(1)
	stop := s.newScript("oomshim stop job && test -s " + task.statusFile).start()
	s.waitForFile("hook")
	expectEqual(t, "the tasks listed during the hook", len(s.listTasks()), 1)
	s.expectFailure("update job -m 1G", 125)
	task.finish()
	task.requireResult(status.Killed, "", 137)
	stop.wait()
	stop.requireExitCode(0)
}

func TestUpdateValidatesItsFlags(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled).isolateControlSockets()
	s.startTasksWithIDs("job")
	s.expectFailure("update job", 125, "no limit to change")
	s.expectFailure("update job -m 512", 125, `--memory "512"`)
	s.expectFailure("update job --grace 1s", 125, "unknown flag")
	s.expectFailure("update job --term-at 1G", 125, "above the limit")
	s.expectFailure("update job -m 1G --cpus 1", 125, "--cpus")
	expectMiB(t, "limit_bytes", s.listTasks()[0].Memory.LimitBytes, 64, 64)
}

func TestForcedUpdateSucceedsOnceTheTaskShrinks(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup).isolateControlSockets()
	task := s.startReadyTask("-m", "128M", "--id", "job", "-g", "1m", "payload", "alloc=64", "touch=ready", "wait=shrink", "free", "wait=finish")
	s.waitForSockets(1)
	update := s.newCommand("oomshim", "update", "job", "-m", "48M", "--force").start()
	waitUntil(t, "request_bytes is 48 MiB", func() bool { return *s.listTasks()[0].Memory.RequestBytes == 48<<20 })
	s.touchFile("shrink")
	update.wait()
	update.requireExitCode(0)
	expectEqual(t, "the kernel's limit", s.readKernelLimitMiB(), 48)
	task.finish()
	task.requireSuccess()
}

func TestLatestUpdateOrEditOfEachLimitApplies(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup).isolateControlSockets()
	task := s.startWatchedTask(`{"memory": "64M", "id": "job"}`, "payload", "touch=ready", "wait=finish")
	s.waitForSockets(1)
	s.requireOutput("oomshim", "update", "job", "-m", "200M")
	expectMiB(t, "term_at_bytes", s.listTasks()[0].Memory.TermAtBytes, 180, 199)

	s.replaceFile("spec.json", `{"memory": "64M", "term_at": "50%"}`)
	waitUntil(t, "the threshold is half of the updated limit", func() bool { return *s.listTasks()[0].Memory.TermAtBytes == 100<<20 })
	s.replaceFile("spec.json", `{"memory": "80M", "term_at": "50%"}`)
	s.waitForKernelLimit(80)
	task.finish()
	task.requireSuccess()
}

func TestPayloadCannotControlItsOwnTask(t *testing.T) {
	t.Parallel()
	runInEachMode(t, func(s *sandbox) {
		s.isolateControlSockets()
		// The second attempt comes from an orphan in a session of its own.
		task := s.startTask("-m", "128M", "--id", "job", "sh", "-c", `payload wait=registered
			oomshim update job -m 1G; echo $?; oomshim list --format json
			(setsid sh -c 'oomshim stop job; echo $?; touch finish' &); payload wait=finish`)
		s.waitForSockets(1)
		s.touchFile("registered")
		task.wait()
		task.requireResult(status.Finished, "", 0)
		expectEqual(s, "stdout", task.stdout.String(), "125\n125\n")
		expectEqual(s, "the refusals", strings.Count(task.stderr.String(), "from inside itself"), 2)
		expectMiB(s, "limit_bytes", task.status.Memory.LimitBytes, 128, 128)
	})
}

func TestRootControlsOtherUsersOnlyWithAllUsers(t *testing.T) {
	t.Parallel()
	root := newSandbox(t, modeSampled).isolateControlSockets()
	user := root.withUser(nobodyUID)
	task := user.startTasksWithIDs("job")[0]
	user.expectFailure("list --all-users", 125, "only root")
	expectEqual(t, "root's own tasks", len(root.listTasks()), 0)
	root.expectFailure("stop job", 125, "no running task")
	expectEqual(t, "the listed uid", root.listTasks("--all-users")[0].UID, nobodyUID)
	root.requireOutput("oomshim", "update", "--all-users", "job", "-m", "96M")
	root.requireOutput("oomshim", "stop", "--all-users", "job")
	task.wait()
	expectMiB(t, "limit_bytes", task.status.Memory.LimitBytes, 96, 96)
}

func TestDirectoryOfAnotherUserIsNotTrusted(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled).isolateControlSockets()
	s.withUser(nobodyUID).startTasksWithIDs("planted")
	requireNoError(t, os.Rename(s.resolvePath(fmt.Sprint("oomshim-", nobodyUID)), s.resolvePath("oomshim-0")))
	expectEqual(t, "the listed tasks", len(s.listTasks("--all-users")), 0)

	s.taskCount++ // the view of the other user has used the first status file
	task := s.runTask("-m", "64M", "-v", "sleep", "1")
	task.requireResult(status.Finished, "", 0)
	expectContains(t, "stderr", task.stderr.String(), "expected owner 0")
}

func TestShortTaskDoesNotRegister(t *testing.T) {
	s := newSandbox(t, modeSampled).isolateControlSockets()
	const runCount = 10
	registeredCount := 0
	for range runCount {
		s.runTask("-m", "64M", "true").requireSuccess()
		directories := s.globFiles("oomshim-*")
		registeredCount += len(directories)
		s.removeFiles(directories...)
	}
	if registeredCount > runCount/2 { // on a busy machine, true itself can be slow
		t.Errorf("%d of %d short tasks registered, expected at most half", registeredCount, runCount)
	}
}

func TestListSurvivesDeadAndStoppedShims(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled).isolateControlSockets()
	tasks := s.startTasksWithIDs("dead", "paused", "healthy")
	tasks[0].killShim()
	tasks[1].sendSignal(syscall.SIGSTOP)
	defer tasks[1].sendSignal(syscall.SIGCONT)

	list := s.runOomshim("list")
	list.requireExitCode(125)
	expectContains(t, "stdout", list.stdout.String(), "healthy")
	expectNotContains(t, "stdout", list.stdout.String(), "dead", "paused")
	expectContains(t, "stderr", list.stderr.String(), fmt.Sprintf("shim pid %d did not respond within 1s", tasks[1].cmd.Process.Pid))
	expectEqual(t, "the remaining sockets", len(s.globFiles("oomshim-*/*")), 2)
	s.expectFailure("stop paused", 125, "did not respond")
	s.waitForFile(tasks[0].statusFile)
}

func TestHostileIDsStayTextInEveryListFormat(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "promtool")
	s := newSandbox(t, modeSampled).isolateControlSockets()
	s.startTasksWithIDs(hostileIDs...)

	metrics := s.requireOutput("oomshim", "list", "--format", "prometheus")
	s.writeFile("metrics", metrics)
	s.runScript("promtool check metrics <metrics").requireExitCode(0)
	expectEqual(t, "the usage samples", strings.Count(metrics, "\noomshim_task_memory_usage_bytes{"), len(hostileIDs))

	table := s.newCommand("oomshim", "list").runOnTerminal(60, "NO_COLOR=1")
	expectEqual(t, "the table's lines", strings.Count(table, "\n"), 1+len(hostileIDs))
	for line := range strings.Lines(table) {
		if utf8.RuneCountInString(line) > 60 {
			t.Errorf("wider than the terminal: %q", line)
		}
	}
	expectNotContains(t, "the output", metrics+table+s.requireOutput("oomshim", "list", "--format", "json"), "\x1b", "\a", "\xff")

	completions, _, _ := strings.Cut(s.requireOutput("oomshim", "__complete", "stop", ""), ":")
	expectEqual(t, "the completions", completions, "twin\n")
	s.requireOutput(append([]string{"oomshim", "stop", "--"}, hostileIDs[2:]...)...)
	expectEqual(t, "the remaining tasks", len(s.listTasks()), 2)
}

func TestRecipeNodeExporter(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t)
	skipUnlessInstalled(t, "prometheus-node-exporter")
	s := newSandbox(t, modeSampled).isolateControlSockets()
	s.startTasksWithIDs(hostileIDs...)
	s.runScript(s.readCodeBlocks("operations.md", "node_exporter")[0]).requireExitCode(0)

	url := findFreeLoopbackURLs(t, 1)[0]
	exporter := exec.CommandContext(t.Context(), "prometheus-node-exporter", "--web.listen-address="+strings.TrimPrefix(url, "http://"),
		"--collector.disable-defaults", "--collector.textfile", "--collector.textfile.directory="+s.dir)
	requireNoError(t, exporter.Start())
	t.Cleanup(func() { _ = exporter.Wait() }) // the cancellation of t.Context kills it
	var response *http.Response
	waitUntil(t, "node_exporter responds", func() bool {
		var err error
		response, err = http.Get(url + "/metrics")
		return err == nil
	})
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	requireNoError(t, err)
	expectContains(t, "the scrape", string(body), "\nnode_textfile_scrape_error 0\n", fmt.Sprintf("\noomshim_running_tasks %d\n", len(hostileIDs)))
	expectEqual(t, "the limit samples", strings.Count(string(body), "\noomshim_task_memory_limit_bytes{"), len(hostileIDs))
}
