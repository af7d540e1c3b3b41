//go:build !guest

package e2e

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

func TestStressMesosAgentRestarts(t *testing.T) {
	t.Parallel()
	// A restarted agent can always bind a socket path again, but not an ephemeral port.
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32, useDomainSocket: true, maxAckDelay: 10 * time.Millisecond})
	m.launchReady(mesosTask{id: "service"})
	restartCount := selectRunCount(20, 100)
	var ids []string
	for range restartCount {
		for range 2 {
			id := fmt.Sprint("task-", len(ids))
			ids = append(ids, id)
			m.launch(mesosTask{id: id, requestMiB: 32, data: formatSpec("sh", "-c", fmt.Sprintf("echo started >>%s; sleep %.3f", id, rand.Float64()*0.2))})
			time.Sleep(rand.N(1 + rand.N(80*time.Millisecond)))
		}
		m.crash()
		time.Sleep(rand.N(30 * time.Millisecond))
		m.start(rand.N(30 * time.Millisecond))
	}
	m.touchFile("finish")
	m.expectUpdates("service", "RUNNING FINISHED", "")
	droppedCount := 0
	for _, id := range ids {
		if _, states := m.waitForTerminalUpdate(id); states == "DROPPED" { // the agent crashed before it delivered LAUNCH
			droppedCount++
			m.expectNoFile(id)
			continue
		}
		m.expectUpdates(id, "RUNNING FINISHED", "")
		m.expectFile(id, "started\n")
	}
	t.Logf("%d restarts and %d tasks, of which the agent did not deliver %d", restartCount, len(ids), droppedCount)
	if droppedCount > len(ids)/2 {
		t.Errorf("only %d of %d tasks reached the executor", len(ids)-droppedCount, len(ids))
	}
}

func TestMesosLostAgentTerminatesTasksGracefullyWithoutCheckpointing(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32, noCheckpoint: true, args: []string{"--on-exit", "echo $OOMSHIM_STATE >hook"}})
	m.launchReady(mesosTask{id: "service"}, "cleanup=done")
	m.crash()
	m.executor.wait()
	m.executor.requireExitCode(0)
	m.expectCleanupCompleted()
	m.expectFile("hook", "TASK_KILLED\n")
	m.waitForStatus(1).requireStatus(status.Killed, "", 0)
}

func TestMesosKilledExecutorLeavesNoTask(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32, args: []string{"--grace", "1s"}})
	m.launchReady(mesosTask{id: "graceful"}, "cleanup=done")
	m.launchReady(mesosTask{id: "ignoring"}, "ignore")
	m.executor.sendSignal(syscall.SIGKILL)
	m.executor.wait()
	m.waitForStatus(1).requireStatus(status.Killed, "", 0)
	m.waitForStatus(2).requireStatus(status.Killed, "", 137)
	m.expectCleanupCompleted()
}

func TestStressMesosExecutorKilledDuringALaunch(t *testing.T) {
	t.Parallel()
	for range selectRunCount(10, 100) {
		t.Run("", func(t *testing.T) {
			m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
			m.launch(mesosTask{id: "a", command: "sleep 60"}, mesosTask{id: "b", command: "sleep 60 & sleep 60"})
			time.Sleep(rand.N(25 * time.Millisecond))
			m.executor.sendSignal(syscall.SIGKILL)
			m.executor.wait()
			waitUntil(t, "the container is empty", func() bool { return len(m.listProcesses()) == 0 })
		})
	}
}
