//go:build !guest

package e2e

import (
	"cmp"
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

const (
	mesosExecutorName = "oomshim-mesos-executor"
	// minContainerMiB is the lowest memory limit that Mesos sets.
	minContainerMiB = 32
)

var buildMesosExecutor = sync.OnceValue(func() error {
	return runInRepository("sh", "-ec", `CGO_ENABLED=0 go build -trimpath -o "$0/$1" "./shim/mesos/$1"; chmod a+rx "$0/$1"`, binDir, mesosExecutorName)
})

// mesosOptions configures an agent and its executor.
type mesosOptions struct {
	mode            mode // modeCgroup by default
	args            []string
	executorMiB     int // the executor's own mem resource
	noCheckpoint    bool
	useDomainSocket bool
	maxAckDelay     time.Duration
	shutdownGrace   string // 5secs by default
}

// mesosContainer is an executor whose container is a sandbox.
type mesosContainer struct {
	*mesosAgent
	executor    *command
	executorMiB int
	taskMiB     map[string]int // the limit of each task, by id
	limitMiB    int
}

func startMesosExecutor(t testing.TB, options mesosOptions) *mesosContainer {
	t.Helper()
	requireNoError(t, buildMesosExecutor())
	s := newSandbox(t, cmp.Or(options.mode, modeCgroup))
	a := &mesosAgent{sandbox: s, network: "tcp", address: "127.0.0.1:0", updates: map[string][]mesosUpdate{}, maxAckDelay: options.maxAckDelay}
	addressVariable, checkpoint := "MESOS_AGENT_ENDPOINT=", "1"
	if options.useDomainSocket {
		a.network, a.address, addressVariable = "unix", s.resolvePath("agent.sock"), "MESOS_DOMAIN_SOCKET="
	}
	if options.noCheckpoint {
		checkpoint = "0"
	}
	a.start(0)
	s.env = append(s.env, addressVariable+a.address, "MESOS_CHECKPOINT="+checkpoint, "MESOS_SANDBOX="+s.dir,
		"MESOS_FRAMEWORK_ID="+mesosFrameworkID, "MESOS_EXECUTOR_ID="+mesosExecutorID, "MESOS_EXECUTOR_AUTHENTICATION_TOKEN="+mesosToken,
		"MESOS_RECOVERY_TIMEOUT=15mins", "MESOS_SUBSCRIPTION_BACKOFF_MAX=100ms", "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD="+cmp.Or(options.shutdownGrace, "5secs"))
	m := &mesosContainer{mesosAgent: a, executorMiB: options.executorMiB, taskMiB: map[string]int{}}
	m.raiseLimit()
	m.executor = s.newCommand(append([]string{mesosExecutorName}, options.args...)...)
	logFile, err := os.Create(s.resolvePath("stderr"))
	requireNoError(t, err)
	defer logFile.Close()
	m.executor.cmd.Stdout, m.executor.cmd.Stderr = logFile, logFile
	m.executor.start()
	t.Cleanup(m.stop)
	return m
}

func (m *mesosContainer) stop() {
	if m.executor.cmd.ProcessState == nil {
		_ = m.executor.cmd.Process.Signal(syscall.SIGTERM)
		m.executor.wait()
		expectEqual(m, "the executor's exit code", m.executor.exitCode, 0)
	}
	m.crash()
	if m.Failed() {
		m.Logf("stderr in the sandbox:\n%.20000s", m.readFile("stderr"))
	}
}

// raiseLimit sets the container's limit to the sum for the executor and its live tasks. Like Mesos, it never lowers it.
func (m *mesosContainer) raiseLimit() {
	m.Helper()
	sum := m.executorMiB
	for id, mib := range m.taskMiB {
		if !slices.ContainsFunc(m.getUpdates(id), mesosUpdate.isTerminal) {
			sum += mib
		}
	}
	if limit := max(sum, minContainerMiB); limit > m.limitMiB {
		m.limitMiB = limit
		m.setMemoryLimit(fmt.Sprint(limit, "M"))
	}
}

// mesosTask describes a TaskInfo.
type mesosTask struct {
	id                   string
	requestMiB, limitMiB int // 64 and no limit by default
	command              string
	data                 string
	members              string // more JSON members, each after a comma
}

// formatSpec returns a spec that runs argv.
func formatSpec(argv ...string) string {
	command, _ := json.Marshal(argv)
	return fmt.Sprintf(`{"command": %s}`, command)
}

func formatKillPolicy(grace time.Duration) string {
	return fmt.Sprintf(`, "kill_policy": {"grace_period": {"nanoseconds": %d}}`, grace)
}

func (t mesosTask) format() string {
	var text strings.Builder
	text.WriteString("{")
	if t.data != "" { // before the id, which the executor must find even if it skips the data
		fmt.Fprintf(&text, `"data": "%s", `, strings.ReplaceAll(base64.StdEncoding.EncodeToString([]byte(t.data)), "/", `\/`))
	}
	fmt.Fprintf(&text, `"name": "test", "task_id": {"value": %q}, "agent_id": {"value": "agent-1"}, "resources": [
		{"name": "cpus", "type": "SCALAR", "scalar": {"value": 1.0}}, {"name": "mem", "type": "SCALAR", "scalar": {"value": %d.0}}]`, t.id, cmp.Or(t.requestMiB, 64))
	if t.limitMiB > 0 {
		fmt.Fprintf(&text, `, "limits": {"mem": {"value": %d.0}}, "container": {"type": "MESOS", "linux_info": {"share_cgroups": false}}`, t.limitMiB)
	}
	if t.command != "" {
		fmt.Fprintf(&text, `, "command": {"value": %q}`, t.command)
	} else {
		fmt.Fprintf(&text, `, "executor": {"executor_id": {"value": %q}, "command": {"value": %q, "uris": [{"value": "oomshim.tar.gz"}]}}`, mesosExecutorID, mesosExecutorName)
	}
	return text.String() + t.members + "}"
}

// launch sends LAUNCH_GROUP for tasks that have a command, and otherwise LAUNCH for the one task.
func (m *mesosContainer) launch(tasks ...mesosTask) {
	m.Helper()
	var ids, infos []string
	for _, task := range tasks {
		m.taskMiB[task.id] = cmp.Or(task.limitMiB, task.requestMiB, 64)
		ids, infos = append(ids, task.id), append(infos, task.format())
	}
	m.sendEvent(`{"type": "HEARTBEAT"}`) // the limit rises only after the executor has started
	m.raiseLimit()
	if tasks[0].command == "" {
		m.sendEvent(`{"type": "LAUNCH", "launch": {"task": `+infos[0]+`}}`, ids...)
	} else {
		m.sendEvent(`{"type": "LAUNCH_GROUP", "launch_group": {"task_group": {"tasks": [`+strings.Join(infos, ",")+`]}}}`, ids...)
	}
}

// launchReady launches a payload with steps, and waits until it has executed them and is reported as running.
func (m *mesosContainer) launchReady(task mesosTask, steps ...string) {
	m.Helper()
	task.data = formatSpec(slices.Concat([]string{"payload"}, steps, []string{"touch=ready-" + task.id, "wait=finish"})...)
	m.launch(task)
	m.waitForFile("ready-" + task.id)
	waitUntil(m, task.id+" has an update", func() bool { return len(m.getUpdates(task.id)) > 0 })
}

func (m *mesosContainer) kill(taskID, members string) {
	m.Helper()
	m.sendEvent(fmt.Sprintf(`{"type": "KILL", "kill": {"task_id": {"value": %q}%s}}`, taskID, members))
}

// waitForTerminalUpdate returns a task's last update, and all its states without the prefix TASK_.
func (m *mesosContainer) waitForTerminalUpdate(taskID string) (last mesosUpdate, states string) {
	m.Helper()
	waitUntil(m, taskID+" has a terminal update", func() bool { return slices.ContainsFunc(m.getUpdates(taskID), mesosUpdate.isTerminal) })
	for _, last = range m.getUpdates(taskID) {
		states += " " + strings.TrimPrefix(last.State, "TASK_")
	}
	return last, states[1:]
}

// expectUpdates waits for a task's terminal update, checks its states and its reason, and returns the message.
func (m *mesosContainer) expectUpdates(taskID, expectedStates string, reason status.Reason) (message string) {
	m.Helper()
	last, states := m.waitForTerminalUpdate(taskID)
	if states != expectedStates || last.Reason != string(reason) {
		m.Errorf("task %q: states %q, reason %q and message %q; expected %q and %q", taskID, states, last.Reason, last.Message, expectedStates, reason)
	}
	return last.Message
}

func formatMesosStatusName(launchNumber int) string {
	return fmt.Sprintf("oomshim-task-%d.json", launchNumber)
}

// waitForStatus loads the status of the executor's task with launchNumber, counted from 1.
func (m *mesosContainer) waitForStatus(launchNumber int) *command {
	m.Helper()
	return m.waitForStatusFile(formatMesosStatusName(launchNumber))
}

// findPayloadPID returns the main process of a running task.
func (m *mesosContainer) findPayloadPID(launchNumber int) int {
	m.Helper()
	return *(&command{sandbox: m.sandbox, statusFile: formatMesosStatusName(launchNumber)}).queryStatus().Payload.PID
}
