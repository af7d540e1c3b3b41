//go:build !guest

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// formatEach returns format applied to each index below count.
func formatEach(count int, format string) []string {
	items := make([]string, count)
	for index := range items {
		items[index] = fmt.Sprintf(format, index)
	}
	return items
}

// BenchmarkCostInputs times a launch with a status through each form of input, for a
// task with few and with many variables and arguments.
func BenchmarkCostInputs(b *testing.B) {
	baselineProgram := buildBaseline(b)
	s := newSandbox(b, modeCgroup)
	for _, size := range []struct{ itemCount, roundCount int }{{2, 200}, {5000, 20}} {
		joinEach := func(format string) string { return strings.Join(formatEach(size.itemCount, format), ", ") }
		arguments := joinEach(`"input-%d.csv"`)
		s.writeFile("spec.json", fmt.Sprintf(`{"memory": "256M", "env": {%s}, "command": ["/bin/true", %s]}`, joinEach(`"NAME_%d": "value"`), arguments))
		s.writeFile("mesos.json", fmt.Sprintf(`{"task_id": {"value": "t"}, "resources": [{"name": "mem", "type": "SCALAR", "scalar": {"value": 256}}],
			"command": {"shell": false, "value": "/bin/true", "arguments": ["true", %s], "environment": {"variables": [%s]}}}`,
			arguments, joinEach(`{"name": "NAME_%d", "value": "value"}`)))
		flags := slices.Concat([]string{"-s", "status.json", "-m", "256M"}, formatEach(size.itemCount, "--env=NAME_%d=value"),
			[]string{"/bin/true"}, formatEach(size.itemCount, "input-%d.csv"))

		var commands []*timedCommand
		for _, current := range []*timedCommand{
			newTimedTask("flags", flags...),
			newTimedTask("--spec", "-s", "status.json", "--spec", "spec.json"),
			newTimedTask("--mesos", "-s", "status.json", "--mesos", "mesos.json"),
		} {
			commands = append(commands, current, current.withProgram(baselineProgram))
		}
		withEvents := newTimedTask("--events", append([]string{"--events", "events.jsonl"}, flags...)...)
		s.timeInterleaved(size.roundCount, 0, append(commands, withEvents)...)
		suffix := fmt.Sprintf(", %d variables and arguments", size.itemCount)
		for pair := range slices.Chunk(commands, 2) {
			printRow(pair[0].name+" against the baseline"+suffix, formatRatio(pair[0], pair[1]), "", "")
		}
		printRow("--events against flags alone"+suffix, formatRatio(withEvents, commands[0]), "", "")
	}
}

// BenchmarkCostControl times the commands for one running task, of few and of many processes.
func BenchmarkCostControl(b *testing.B) {
	for _, processCount := range []int{1, 1000} {
		s := newSandbox(b, modeCgroup).isolateControlSockets()
		durationsByCommand := map[string][]time.Duration{}
		commandLines := []string{"list", "status status.json", "update job -m 2G", "stop job"}
		for range 9 {
			s.removeFiles("ready", "status.json")
			task := s.newScript(fmt.Sprintf(`exec oomshim run -q -m 1G --id job -s status.json sh -c '
				for i in $(seq %d); do sleep 200 & done; touch ready; wait'`, processCount)).start()
			s.waitForFile("ready")
			s.waitForSockets(1)
			for _, commandLine := range commandLines {
				start := time.Now()
				s.requireOutput(append([]string{"oomshim"}, strings.Fields(commandLine)...)...)
				durationsByCommand[commandLine] = append(durationsByCommand[commandLine], time.Since(start))
			}
			task.wait()
		}
		for _, commandLine := range commandLines {
			printRow(fmt.Sprintf("%s, a shell with %d children", commandLine, processCount), formatMilliseconds(computeMedian(durationsByCommand[commandLine])), "", "")
		}
	}
}

// BenchmarkCostExecutor times a launch of true through the executor, from the agent's event to the last terminal update.
func BenchmarkCostExecutor(b *testing.B) {
	for _, size := range []struct{ taskCount, roundCount int }{{1, 100}, {100, 9}} {
		m := startMesosExecutor(b, mesosOptions{executorMiB: 32})
		var durations []time.Duration
		for round := range size.roundCount {
			var tasks []mesosTask
			for _, id := range formatEach(size.taskCount, fmt.Sprint(round, "-%d")) {
				tasks = append(tasks, mesosTask{id: id, command: "/bin/true"})
			}
			start := time.Now()
			m.launch(tasks...)
			for _, task := range tasks {
				for !slices.ContainsFunc(m.getUpdates(task.id), mesosUpdate.isTerminal) && time.Since(start) < commandTimeout {
					_ = unix.Nanosleep(&unix.Timespec{Nsec: 100_000}, nil)
				}
			}
			durations = append(durations, time.Since(start))
			for _, task := range tasks {
				last, _ := m.waitForTerminalUpdate(task.id)
				expectEqual(b, "the state", last.State, "TASK_FINISHED")
			}
		}
		printRow(fmt.Sprintf("A group of %d through the executor", size.taskCount), formatLatencies(durations), "", "")
	}
}
