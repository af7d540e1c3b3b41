//go:build !guest

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// timeOomshim returns the median duration of runCount runs, each of whose stdout must contain expected.
func (s *sandbox) timeOomshim(runCount int, expected string, args ...string) time.Duration {
	s.Helper()
	var durations []time.Duration
	for range runCount {
		start := time.Now()
		c := s.runOomshim(args...)
		durations = append(durations, time.Since(start))
		if !strings.Contains(c.stdout.String(), expected) {
			s.Fatalf("stdout does not contain %q\n%s", expected, c)
		}
	}
	return computeMedian(durations)
}

// printScaling prints the duration for a large input, and its ratio to that for a tenth of the input.
func printScaling(name string, large, small, target time.Duration) {
	printResult(name, formatMilliseconds(large), target.String(), large < target)
	ratio := float64(large) / float64(small)
	printResult("The same against a tenth as many", fmt.Sprintf("%.1fx (%s)", ratio, formatMilliseconds(small)), "12x", ratio <= 12)
}

func BenchmarkCostBatch(b *testing.B) {
	s := newSandbox(b, modeSampled)
	timeSummary := func(statusCount int) time.Duration {
		directory := fmt.Sprint(statusCount)
		s.writeMixedBatch(directory, statusCount)
		return s.timeOomshim(5, fmt.Sprintf("\n%d tasks: ", statusCount), "status", directory)
	}
	printScaling("status of a directory with 10,000 statuses", timeSummary(10_000), timeSummary(1000), 2*time.Second)
}

func BenchmarkCostList(b *testing.B) {
	timeList := func(taskCount int) time.Duration {
		s := newSandbox(b, modeCgroup).isolateControlSockets()
		tasks := s.startSleepingTasks(taskCount)
		duration := s.timeOomshim(9, fmt.Sprint(taskCount-1, ".json "), "list")
		expectEqual(b, "the listed tasks", len(s.listTasks()), taskCount)
		stopArgv := []string{"oomshim", "stop"}
		for _, task := range tasks {
			stopArgv = append(stopArgv, task.statusFile)
		}
		start := time.Now()
		s.requireOutput(stopArgv...)
		printRow(fmt.Sprint("stop of ", taskCount, " tasks"), formatMilliseconds(time.Since(start)), "", "")
		for _, task := range tasks {
			task.wait()
		}
		return duration
	}
	printScaling("list with 1,000 tasks", timeList(1000), timeList(100), 500*time.Millisecond)
}

func BenchmarkCostQueriedFootprint(b *testing.B) {
	s := newSandbox(b, modeCgroup).isolateControlSockets()
	task := s.startTask("-m", "256M", "sleep", "200")
	time.Sleep(2 * time.Second)
	printFootprint("registered", task.readPrivateMemory())
	s.timeOomshim(500, "sleep 200", "list")
	time.Sleep(6 * time.Second) // the shim releases its heap a few seconds later
	printRow("The same after 500 runs of list", formatMiB(task.readPrivateMemory()), "", "")
	task.terminate()
}
