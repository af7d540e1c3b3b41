package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

func computePercentile[T cmp.Ordered](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[min(len(values)-1, len(values)*percent/100)]
}

func computeMedian[T cmp.Ordered](values []T) T { return computePercentile(values, 50) }

// computeIncreasePercent returns by how many percent value exceeds baseline.
func computeIncreasePercent[T ~int64](value, baseline T) float64 {
	return 100 * (float64(value)/float64(baseline) - 1)
}

func formatMilliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// formatLatencies returns the median and the 99th percentile.
func formatLatencies(latencies []time.Duration) string {
	return fmt.Sprintf("%s (p99 %s)", formatMilliseconds(computeMedian(latencies)), formatMilliseconds(computePercentile(latencies, 99)))
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

// printResult prints a Markdown table row with a measurement and its target.
func printResult(name, measurement, target string, isMet bool) {
	result := "MISSED"
	if isMet {
		result = "met"
	}
	printRow(name, measurement, target, result)
}

// timedCommand is a command under comparison, with the duration of each of its runs.
type timedCommand struct {
	name      string
	argv      []string
	durations []time.Duration
}

func (c *timedCommand) getMedian() time.Duration { return computeMedian(c.durations) }

// timeCommand forks directly, because the overhead of os/exec would count for every command.
func (s *sandbox) timeCommand(argv []string) time.Duration {
	s.Helper()
	path, err := exec.LookPath(argv[0])
	requireNoError(s, err)
	attr := &syscall.ProcAttr{Dir: s.dir, Env: append(os.Environ(), s.envMarker), Files: []uintptr{0, 1, 2}}
	s.removeFiles("status.json") // a scheduler uses a new path for each attempt
	var waitStatus syscall.WaitStatus
	start := time.Now()
	pid, err := syscall.ForkExec(path, argv, attr)
	requireNoError(s, err)
	_, err = syscall.Wait4(pid, &waitStatus, 0, nil)
	elapsed := time.Since(start)
	requireNoError(s, err)
	if waitStatus != 0 {
		s.Fatalf("run %q: wait status %#x", argv, waitStatus)
	}
	return elapsed
}

// timeInterleaved runs each command once to warm up, and then roundCount times,
// sleeping for interval before each run. Each round starts with the next command.
func (s *sandbox) timeInterleaved(roundCount int, interval time.Duration, commands ...*timedCommand) {
	s.Helper()
	for _, c := range commands {
		c.durations = nil
		s.timeCommand(c.argv)
	}
	for round := range roundCount {
		for offset := range commands {
			c := commands[(round+offset)%len(commands)]
			time.Sleep(interval)
			c.durations = append(c.durations, s.timeCommand(c.argv))
		}
	}
}

// timeAtBothIntervals times commands back to back and 50 ms apart, and calls
// report after each series. Some cgroup operations are slower after an idle period.
func (s *sandbox) timeAtBothIntervals(roundCount int, commands []*timedCommand, report func(series string)) {
	s.Helper()
	s.timeInterleaved(3*roundCount, 0, commands...)
	report("back to back")
	s.timeInterleaved(roundCount, 50*time.Millisecond, commands...)
	report("50 ms apart")
}
