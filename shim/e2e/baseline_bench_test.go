package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
)

// buildBaseline returns the path of oomshim as of the git revision in $BASELINE, by default the released one.
func buildBaseline(b *testing.B) string {
	return buildRevision(b, cmp.Or(os.Getenv("BASELINE"), releasedRevision))
}

// withProgram returns the same command line for another build of oomshim.
func (c *timedCommand) withProgram(program string) *timedCommand {
	return &timedCommand{name: c.name, argv: append([]string{program}, c.argv[1:]...)}
}

// formatRatio returns the ratio of two medians, and both latencies.
func formatRatio(current, reference *timedCommand) string {
	return fmt.Sprintf("%.2f: %s against %s", computeRatio(current, reference), formatLatencies(current.durations), formatLatencies(reference.durations))
}

func computeRatio(current, reference *timedCommand) float64 {
	return float64(current.getMedian()) / float64(reference.getMedian())
}

// BenchmarkCostBaseline compares a launch with the baseline's, and with a Go program that only forks and waits.
func BenchmarkCostBaseline(b *testing.B) {
	baselineProgram := buildBaseline(b)
	requireNoError(b, runInRepository("sh", "-ec",
		`CGO_ENABLED=0 go build -o "$0/linked" ./testdata/payloads/passthrough; install "$0/linked" "$0/passthrough"`, binDir))
	s := newSandbox(b, modeCgroup)
	minimal := &timedCommand{argv: []string{filepath.Join(binDir, "passthrough"), "/bin/true"}}
	for _, launch := range []struct {
		current  *timedCommand
		maxRatio float64
	}{{newPlainLaunch(), 0.8}, {newLaunchWithStatus(), 0.85}} {
		current, baseline := launch.current, launch.current.withProgram(baselineProgram)
		s.timeAtBothIntervals(150, []*timedCommand{current, baseline, minimal}, func(series string) {
			printResult(current.name+" against the baseline, "+series, formatRatio(current, baseline),
				fmt.Sprint(launch.maxRatio), computeRatio(current, baseline) <= launch.maxRatio)
			printRow("The same against a minimal Go program", formatRatio(current, minimal), "", "")
		})
	}
}

// BenchmarkCostFootprint prints the median private memory of idle tasks of this build
// and of the baseline, which run at the same time.
func BenchmarkCostFootprint(b *testing.B) {
	const tasksPerProgram, idleDuration = 9, 10 * time.Second
	baselineProgram := buildBaseline(b)
	for _, m := range []mode{modeCgroup, modeInherited} {
		var tasks []*command
		for range tasksPerProgram {
			for _, program := range []string{"oomshim", baselineProgram} {
				s := newSandbox(b, m)
				s.program = program
				tasks = append(tasks, s.startTask("-m", "256M", "sleep", "60"))
				time.Sleep(50 * time.Millisecond)
			}
		}
		time.Sleep(idleDuration)
		sizesByProgram := map[string][]limits.Size{}
		for _, task := range tasks {
			sizesByProgram[task.program] = append(sizesByProgram[task.program], task.readPrivateMemory())
			task.terminate()
		}
		printFootprint("idle, "+string(m), computeMedian(sizesByProgram["oomshim"]))
		printRow("The same for the baseline", formatMiB(computeMedian(sizesByProgram[baselineProgram])), "", "")
	}
}
