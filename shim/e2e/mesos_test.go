//go:build !guest

package e2e

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

func TestMesosBadTasksFailAndTheOthersContinue(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
	m.launchReady(mesosTask{id: "valid"})
	for cause, task := range map[string]mesosTask{
		"parent cannot be set": {id: "parent", data: `{"command": ["true"], "parent": "/"}`},
		"no command":           {id: "opaque", data: "not JSON"},
		"container image":      {id: "image", data: formatSpec("true"), members: `, "container": {"type": "DOCKER", "docker": {"image": "x"}}`},
	} {
		m.launch(task)
		expectContains(t, "message", m.expectUpdates(task.id, "ERROR", status.Invalid), cause)
	}
	m.sendEvent("not JSON")
	m.launch(mesosTask{id: "missing", data: formatSpec("./missing")})
	last, _ := m.waitForTerminalUpdate("missing")
	expectContains(t, "the last update", last.State+last.Reason+last.Message, "TASK_FAILED", string(status.LaunchFailed), "not found")
	m.launch(mesosTask{id: "slow", data: formatSpec("sleep", "60"), members: `, "max_completion_time": {"nanoseconds": 100000000}`})
	m.expectUpdates("slow", "RUNNING FAILED", status.TimedOut)
	m.touchFile("finish")
	m.expectUpdates("valid", "RUNNING FINISHED", "")
}

func TestMesosTaskGetsNoTokenAndItsIDStaysText(t *testing.T) {
	t.Parallel()
	const id = "../$(touch injected) --status=x"
	m := startMesosExecutor(t, mesosOptions{mode: modeInherited, executorMiB: 32, args: []string{"--enforce", "sampled", "--env", "STAGE=test"}})
	m.launch(mesosTask{id: id, command: fmt.Sprintf("env >env; ! cat /proc/%d/environ", m.executor.cmd.Process.Pid)})
	m.expectUpdates(id, "RUNNING FINISHED", "")
	expectEqual(t, "id", m.waitForStatus(1).status.ID, id)
	m.expectNoFile("injected")
	expectContains(t, "the environment", m.readFile("env"), "STAGE=test", "MESOS_SANDBOX=")
	expectNotContains(t, "the environment", m.readFile("env"), mesosToken)
}

func TestMesosFailedTaskTerminatesItsGroup(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
	m.launch(
		mesosTask{id: "init", command: "true"},
		mesosTask{id: "server", requestMiB: 32, limitMiB: 96, command: "exec payload cleanup=done touch=ready sleep=2m"},
		mesosTask{id: "sidecar", command: "exec payload wait=finish exit=3"})
	m.expectUpdates("init", "RUNNING FINISHED", "")
	m.waitForFile("ready")
	m.touchFile("finish")
	m.expectUpdates("sidecar", "RUNNING FAILED", "")
	expectContains(t, "message", m.expectUpdates("server", "RUNNING KILLING KILLED", ""), `"sidecar"`)
	m.expectCleanupCompleted()
	expectMiB(t, "limit_bytes", m.waitForStatus(2).status.Memory.LimitBytes, 96, 96)
}

// expectKilledAfter checks that a task got SIGKILL at the end of a grace period of expected.
func (m *mesosContainer) expectKilledAfter(launchNumber int, expected time.Duration) {
	m.Helper()
	task := m.waitForStatus(launchNumber)
	termination := requireNonNil(m, "ending", task.status.Termination)
	actual := requireNonNil(m, "kill_seconds", termination.KillSeconds) - termination.SignalSeconds
	if termination.GraceSeconds != expected.Seconds() || actual < expected.Seconds()-0.01 {
		m.Errorf("SIGKILL %.3f s after SIGTERM, expected a grace period of %s\n%s", actual, expected, task)
	}
}

func TestMesosKillUsesTheTasksKillPolicy(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
	m.launchReady(mesosTask{id: "ignoring", members: formatKillPolicy(300 * time.Millisecond)}, "ignore")
	m.kill("ignoring", "")
	m.expectUpdates("ignoring", "RUNNING KILLING KILLED", "")
	m.expectKilledAfter(1, 300*time.Millisecond)
}

func TestMesosKillEventOverridesTheKillPolicy(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
	m.launchReady(mesosTask{id: "longer", members: formatKillPolicy(time.Millisecond)}, "ignore")
	m.launchReady(mesosTask{id: "shorter", members: formatKillPolicy(time.Minute)}, "log=signals")
	m.kill("longer", formatKillPolicy(500*time.Millisecond))
	m.kill("shorter", "")
	m.waitForFile("signals")
	m.kill("shorter", formatKillPolicy(200*time.Millisecond))
	m.expectUpdates("longer", "RUNNING KILLING KILLED", "")
	m.expectUpdates("shorter", "RUNNING KILLING KILLED", "")
	m.expectKilledAfter(1, 500*time.Millisecond)
	m.expectKilledAfter(2, 200*time.Millisecond)
	m.expectFile("signals", "SIGTERM\n")
}

func TestMesosShutdownFinishesWithinTheAgentsGracePeriod(t *testing.T) {
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32, shutdownGrace: "2.5secs"})
	m.launchReady(mesosTask{id: "ignoring"}, "ignore")
	m.launchReady(mesosTask{id: "graceful"}, "cleanup=done")
	start := time.Now()
	m.sendEvent(`{"type": "SHUTDOWN"}`)
	m.executor.wait()
	if elapsed := time.Since(start); elapsed >= 2500*time.Millisecond || m.executor.exitCode != 0 {
		t.Errorf("the executor exited with %d after %s", m.executor.exitCode, elapsed)
	}
	m.expectUpdates("graceful", "RUNNING KILLING KILLED", "")
	m.expectUpdates("ignoring", "RUNNING KILLING KILLED", "")
	m.expectKilledAfter(1, 2*time.Second)
	m.expectCleanupCompleted()
}

func TestMesosTaskOfAKilledShimGetsATerminalUpdate(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
	m.launchReady(mesosTask{id: "orphan"}, "cleanup=done")
	requireNoError(t, syscall.Kill(readProcessStatus(m.findPayloadPID(1)).parentPID, syscall.SIGKILL))
	m.expectUpdates("orphan", "RUNNING FAILED", status.ExecutorTerminated)
	m.expectCleanupCompleted()
}

func TestMesosExecutorOutsideAnAgentNamesTheCause(t *testing.T) {
	t.Parallel()
	requireNoError(t, buildMesosExecutor())
	s := newSandbox(t, modeSampled)
	for flag, cause := range map[string]string{"--quiet": "MESOS_FRAMEWORK_ID is not set", "--grace=soon": "expected a duration", "--nonsense": "unknown flag"} {
		executor := s.newCommand(mesosExecutorName, flag).run()
		executor.requireExitCode(125)
		expectContains(t, "stderr", executor.stderr.String(), cause)
	}
	expectContains(t, "the help", s.requireOutput(mesosExecutorName, "--help"), "ExecutorInfo", "--grace")
}

func TestMesosHTTPCodeIsNotLinkedIntoOomshim(t *testing.T) {
	t.Parallel()
	packages, err := exec.Command("go", "list", "-deps", resolveRepoPath(".")).Output()
	requireNoError(t, err)
	expectContains(t, "oomshim's packages", string(packages), "shim/config\n")
	expectNotContains(t, "oomshim's packages", string(packages), "net/http", "crypto/tls", "shim/mesos")
}
