//go:build !guest

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestMesosExecutorWithNoMemoryOfItsOwnLimitsItsTask(t *testing.T) {
	m := startMesosExecutor(t, mesosOptions{args: []string{"--", "payload", "cleanup=done", "leak=512", "sleep=2m"}})
	m.launch(mesosTask{id: "leak", requestMiB: 128})
	m.expectUpdates("leak", "RUNNING FAILED", status.LimitReached)
	task := m.waitForStatus(1)
	task.expectGracefulOOM(m.getExpectedEnforcement(), "done")
	expectMiB(t, "limit_bytes", task.status.Memory.LimitBytes, 128, 128)
	expectMiB(t, "parent_limit_bytes", task.status.Memory.ParentLimitBytes, 128, 128)
	expectEqual(t, "the container's OOM kill count", m.readOOMKillCount(), 0)
}

func TestMesosUpdateNamesTmpfs(t *testing.T) {
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
	file := "/dev/shm/" + filepath.Base(m.dir)
	defer m.removeFiles(file)
	m.launch(mesosTask{id: "dd", requestMiB: 288, data: formatSpec("dd", "if=/dev/zero", "of="+file, "bs=64k", "count=6000")})
	expectContains(t, "message", m.expectUpdates("dd", "RUNNING FAILED", status.LimitReached), "tmpfs")
	expectEqual(t, "cause", m.waitForStatus(1).status.OOM.Cause, status.CauseShmem)
}

func TestMesosKillBetweenRequestAndLimitKeepsItsReasonInTheStatus(t *testing.T) {
	m := startMesosExecutor(t, mesosOptions{executorMiB: 50})
	m.launchReady(mesosTask{id: "burst", requestMiB: 60, limitMiB: 150}, "alloc=100")
	m.writeFile(fmt.Sprintf("/proc/%d/oom_score_adj", m.findPayloadPID(1)), "1000")
	m.newCommand("payload", "alloc=130").run() // the container stands in for a host that runs out of memory
	expectContains(t, "message", m.expectUpdates("burst", "RUNNING FAILED", status.LimitReached), "request")
	m.waitForStatus(1).requireStatus(status.Failed, status.RequestExceeded, 137)

	m.launch(mesosTask{id: "leak", requestMiB: 60, limitMiB: 150, data: formatSpec("payload", "leak=300", "sleep=2m")})
	m.expectUpdates("leak", "RUNNING FAILED", status.LimitReached)
	m.waitForStatus(2).requireStatus(status.Failed, status.LimitReached, 137)
}

func TestMesosCallsStaySmallForALargeResult(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
	m.launch(mesosTask{id: "result", data: `{"command": ["truncate", "-s", "128M", "result"], "data": "result"}`})
	m.expectUpdates("result", "RUNNING FINISHED", "")
	expectMiB(t, "data.size_bytes", requireNonNil(t, "data", m.waitForStatus(1).status.Data).SizeBytes, 128, 128)
	expectMiB(t, "the largest call", new(m.getMaxCallBytes()), 0, 0.01)
}

func TestMesosJavaServiceDeregistersFromEtcd(t *testing.T) {
	etcdURL := startEtcd(t)
	m := startMesosExecutor(t, mesosOptions{executorMiB: 32})
	m.prepareJava()
	const key = "services/mesos"
	m.launch(mesosTask{id: "java", requestMiB: 160,
		data: formatSpec("java", "-Xms8m", "-Xmx2g", "-cp", binDir, "Leak", "5", "320", "done", etcdURL, key)})
	m.expectUpdates("java", "RUNNING FAILED", status.LimitReached)
	m.expectCleanupCompleted()
	response, err := queryEtcd(etcdURL, key)
	requireNoError(t, err)
	expectNotContains(t, "etcd's response", response, `"kvs"`)
	expectContains(t, "etcd's response", response, `"revision":"3"`) // one put and one delete
}

func TestMesosLargeDataIsReleasedAndAnOversizedEventIsRefused(t *testing.T) {
	t.Parallel()
	m := startMesosExecutor(t, mesosOptions{executorMiB: 64, args: []string{"payload", "wait=finish"}})
	readHeapMiB := func() int64 {
		return parseIntField(readProcFile(m.executor.cmd.Process.Pid, "status"), "RssAnon:") >> 10
	}
	for id, data := range map[string]string{
		"opaque": strings.Repeat("\xfb\xef", 8<<20), "padded": formatSpec("payload", "wait=finish") + strings.Repeat(" ", 12<<20),
	} {
		m.launch(mesosTask{id: id, data: data})
		waitUntil(t, id+" has an update", func() bool { return len(m.getUpdates(id)) > 0 })
		waitUntil(t, "the executor uses less than 8 MiB", func() bool { return readHeapMiB() < 8 })
	}
	m.launch(mesosTask{id: "oversized", data: strings.Repeat("x", 25<<20)})
	expectContains(t, "message", m.expectUpdates("oversized", "ERROR", status.Invalid), "maximum of 32 MiB")
	m.touchFile("finish")
	m.expectUpdates("opaque", "RUNNING FINISHED", "")
	m.expectUpdates("padded", "RUNNING FINISHED", "")
	expectMiB(t, "the largest call", new(m.getMaxCallBytes()), 0, 0.01)
}

func TestMesosUnprivilegedExecutorLimitsItsTask(t *testing.T) {
	for enforcement, options := range map[status.Enforcement]mesosOptions{
		status.Inherited: {mode: modeInherited},
		status.Sampled:   {mode: modeInherited, executorMiB: 64, args: []string{"--enforce", "sampled"}},
	} {
		t.Run(string(enforcement), func(t *testing.T) {
			m := startMesosExecutor(t, options)
			m.launch(mesosTask{id: "leak", requestMiB: 256, data: formatSpec("payload", "cleanup=done", "leak=512", "sleep=2m")})
			m.expectUpdates("leak", "RUNNING FAILED", status.LimitReached)
			m.waitForStatus(1).expectGracefulOOM(enforcement, "done")
		})
	}
}
