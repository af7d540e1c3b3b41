package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
)

// graceColumn is one way of limiting a leaker.
type graceColumn struct {
	name     string
	limitMiB int
	mode     mode
	// busyCPUs adds a spinning process for each CPU.
	busyCPUs bool
	// graceMemory passes --grace-memory auto.
	graceMemory bool
	// thresholdOff passes --term-at off, and externalSIGTERM makes the benchmark send SIGTERM at the threshold instead.
	thresholdOff, externalSIGTERM bool
	// informational is set for a column with no target, which gets a third of the runs.
	informational bool
}

var graceColumns = []graceColumn{
	{name: "limit alone", limitMiB: 256, mode: modeCgroup, thresholdOff: true, informational: true},
	{name: "no throttle", limitMiB: 256, mode: modeCgroup, thresholdOff: true, externalSIGTERM: true, informational: true},
	{name: "256 MiB", limitMiB: 256, mode: modeCgroup},
	{name: "256 MiB busy", limitMiB: 256, mode: modeCgroup, busyCPUs: true},
	{name: "1 GiB", limitMiB: 1024, mode: modeCgroup},
	{name: "64 MiB with grace memory", limitMiB: 64, mode: modeCgroup, graceMemory: true},
	{name: "256 MiB with grace memory", limitMiB: 256, mode: modeCgroup, graceMemory: true},
	{name: "inherited", limitMiB: 256, mode: modeInherited},
	{name: "sampled", limitMiB: 256, mode: modeSampled, informational: true},
}

// graceCell is the runs of one leaker in one column.
type graceCell struct {
	runCount int
	// cleanupDurations has an element for each run that completed its cleanup.
	cleanupDurations []time.Duration
	// peakFraction is the highest peak usage, as a fraction of the limit.
	peakFraction float64
}

func (c graceCell) String() string {
	if len(c.cleanupDurations) == 0 {
		return fmt.Sprintf("0/%d, %.0f%%", c.runCount, 100*c.peakFraction)
	}
	return fmt.Sprintf("%d/%d, %.2f s, %.0f%%", len(c.cleanupDurations), c.runCount, computeMedian(c.cleanupDurations).Seconds(), 100*c.peakFraction)
}

// BenchmarkGrace prints, for each leaker, how many runs completed their cleanup, its
// median duration, and the highest peak. $OOMSHIM_RUNS sets the runs per cell.
func BenchmarkGrace(b *testing.B) {
	header := []string{"Payload"}
	rows := make([][]string, len(leakers))
	meanRates := []string{"Mean rate"}
	for _, column := range graceColumns {
		b.Run(column.name, func(b *testing.B) {
			header = append(header, column.name)
			if column.busyCPUs {
				startSpinners(b)
			}
			var rateSum float64 // each cell has the same weight
			for i, l := range leakers {
				var cell graceCell
				b.Run(l.name, func(b *testing.B) {
					cell = measureGraceCell(b, l, column)
					b.Log(cell)
				})
				rows[i] = append(rows[i], cell.String())
				rateSum += float64(len(cell.cleanupDurations)) / float64(cell.runCount)
			}
			meanRates = append(meanRates, fmt.Sprintf("%.1f%%", 100*rateSum/float64(len(leakers))))
		})
	}
	fmt.Println()
	printRow(header...)
	fmt.Println(strings.Repeat("|---", len(header)) + "|")
	for i, l := range leakers {
		printRow(slices.Insert(rows[i], 0, l.name)...)
	}
	printRow(meanRates...)
	fmt.Println()
	b.Run("no leak", func(b *testing.B) {
		task := newSandbox(b, modeCgroup).runTask("-m", "256M", "--timeout", "500ms", "leak", "threads", "1", "1", "done")
		fmt.Printf("With no leak the cleanup takes %.2f s.\n", task.getShutdownDuration().Seconds())
	})
}

func getGraceRunCount() int {
	runCount, _ := strconv.Atoi(os.Getenv("OOMSHIM_RUNS"))
	return cmp.Or(runCount, selectByMachine(10, 3))
}

// BenchmarkGraceJVM prints the cells of BenchmarkGrace for a JVM with each collector, at each limit.
func BenchmarkGraceJVM(b *testing.B) {
	limitsMiB := []int{160, 200, 256, 300, 384, 512, 1024}
	for _, series := range []struct {
		name            string
		retainedPercent int
		column          graceColumn
	}{
		{"5% retained", 5, graceColumn{}},
		{"all retained, grace memory", 100, graceColumn{graceMemory: true}},
		{"all retained", 100, graceColumn{informational: true}},
	} {
		for _, collector := range []string{"Serial", "Parallel", "G1"} {
			b.Run(series.name+"/"+collector, func(b *testing.B) {
				l := leaker{program: "java", args: fmt.Sprintf("-XX:+Use%sGC -Xms8m -Xmx2g -cp {bin} Leak %d {max} done", collector, series.retainedPercent)}
				row, column := []string{collector + ", " + series.name}, series.column
				for _, limitMiB := range limitsMiB {
					column.mode, column.limitMiB = modeCgroup, limitMiB
					row = append(row, measureGraceCell(b, l, column).String())
				}
				printRow(row...)
			})
		}
	}
}

// BenchmarkGraceSingleCall prints the cells for a task that exceeds its limit within one call.
func BenchmarkGraceSingleCall(b *testing.B) {
	for _, l := range []leaker{
		{name: "MAP_POPULATE to 120%", program: "leak", args: "populate 1 $(({limit} * 6 / 5)) done"},
		pandasLeaker,
	} {
		row := []string{l.name}
		for _, limitMiB := range []int{512, 1024} {
			row = append(row, measureGraceCell(b, l, graceColumn{limitMiB: limitMiB, mode: modeCgroup, graceMemory: true}).String())
		}
		printRow(row...)
	}
}

// BenchmarkGraceHealthyTask prints how many runs finished of a task that peaks at 96% of its limit.
func BenchmarkGraceHealthyTask(b *testing.B) {
	for _, cpus := range []string{"idle", "busy"} {
		if cpus == "busy" {
			startSpinners(b)
		}
		for _, limitMiB := range []int{256, 1024} {
			for name, args := range listHealthyTasks(limitMiB) {
				s, finishedCount := newSandbox(b, modeCgroup), 0
				var limited, unlimited []time.Duration
				for range getGraceRunCount() {
					task := s.runTask(args...)
					if task.exitCode == 0 {
						finishedCount++
					}
					limited = append(limited, task.getDuration())
					unlimited = append(unlimited, s.runTask(slices.Replace(slices.Clone(args), 1, 2, "unlimited")...).getDuration())
				}
				printRow(name, fmt.Sprint(limitMiB, " MiB, ", cpus), fmt.Sprint(finishedCount, "/", len(limited)),
					fmt.Sprintf("%+.0f%%", computeIncreasePercent(computeMedian(limited), computeMedian(unlimited))))
			}
		}
	}
}

func (c *command) getDuration() time.Duration {
	return c.status.FinishedAt.Sub(c.status.StartedAt.Time)
}

// getShutdownDuration returns the time from the termination signal to the exit of the last process.
func (c *command) getShutdownDuration() time.Duration {
	termination := c.status.Termination
	return time.Duration((*termination.ExitSeconds - termination.SignalSeconds) * float64(time.Second))
}

func measureGraceCell(b *testing.B, l leaker, column graceColumn) graceCell {
	runCount := getGraceRunCount()
	if column.informational {
		runCount = (runCount + 2) / 3
	}
	s := newSandbox(b, column.mode)
	args := s.prepareLeaker(l, column.limitMiB)
	if column.thresholdOff {
		args = slices.Insert(args, 0, "--term-at", "off")
	}
	if column.graceMemory {
		args = slices.Insert(args, 0, "--grace-memory", "auto")
	}
	if column.mode == modeSampled { // sampling does not see kernel memory, so bound such a leak's size and its duration
		s.setMemoryLimit("1G")
		args = slices.Insert(args, 0, "--timeout", "3s")
	}
	cell := graceCell{runCount: runCount}
	for range runCount {
		if column.thresholdOff { // a program whose page cache is charged to the task can thrash at the limit for minutes
			s.runScript("cat $(command -v " + l.program + ") >/dev/null").requireExitCode(0)
		}
		task := s.startTask(args...)
		var signalledAt time.Time
		if column.externalSIGTERM {
			s.signalAtThreshold(limits.Size(column.limitMiB) * limits.MiB)
			signalledAt = time.Now()
		}
		task.wait()
		if task.status.State == "" { // the kernel killed the shim and its watchdog
			s.runOomshim("status", task.statusFile)
			task.loadStatus()
		}
		if peak := task.status.Memory.PeakBytes; peak != nil {
			cell.peakFraction = max(cell.peakFraction, float64(*peak)/float64(column.limitMiB<<20))
		}
		switch completed := s.readFile("done") != ""; {
		case completed && column.externalSIGTERM:
			cell.cleanupDurations = append(cell.cleanupDurations, task.status.FinishedAt.Sub(signalledAt))
		case completed && task.status.OOM != nil && task.status.OOM.Graceful:
			cell.cleanupDurations = append(cell.cleanupDurations, task.getShutdownDuration())
		case !column.thresholdOff:
			b.Log(task.status.Message)
		}
		s.removeFiles("done", "big")
	}
	return cell
}

// signalAtThreshold polls the task's usage every 0.1 ms, and sends SIGTERM at the default threshold of limit.
func (s *sandbox) signalAtThreshold(limit limits.Size) {
	s.Helper()
	waitUntil(s, "the task's cgroup exists", func() bool { return len(s.globFiles(s.cgroupDir+"/"+taskCgroupPattern)) > 0 })
	dir := s.findTaskCgroup()
	for {
		stat := readText(dir + "/memory.stat")
		usage := parseIntField(stat, selectByCgroupVersion("rss ", "anon ")) + parseIntField(stat, "shmem ")
		if stat == "" || limits.Size(usage) >= limit-limits.Reserve(limit) {
			break
		}
		_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 100_000}, nil)
	}
	signalProcesses(listCgroupPIDs(dir), syscall.SIGTERM)
}

// startSpinners runs a spinning process for each CPU until the benchmark ends.
func startSpinners(b *testing.B) {
	ctx, cancel := context.WithTimeout(b.Context(), 30*time.Minute)
	b.Cleanup(cancel)
	for range runtime.NumCPU() {
		spinner := exec.CommandContext(ctx, "sh", "-c", "while :; do :; done")
		spinner.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		requireNoError(b, spinner.Start())
		b.Cleanup(func() { _ = spinner.Wait() }) // the cancellation of b.Context kills it
	}
}
