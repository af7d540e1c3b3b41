package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

func (c *command) listShimAndWatchdog() []int { return []int{c.cmd.Process.Pid, c.waitForWatchdog()} }

// readPrivateMemory sums the shim and the watchdog. It excludes the clean pages of the binaries, which all shims share.
func (c *command) readPrivateMemory() limits.Size {
	var total limits.Size
	for _, pid := range c.listShimAndWatchdog() {
		total += limits.Size(parseIntField(readProcFile(pid, "smaps_rollup"), "Anonymous:")) * limits.KiB
	}
	return total
}

// readCPUTime sums the shim and the watchdog.
func (c *command) readCPUTime() time.Duration {
	var total time.Duration
	for _, pid := range c.listShimAndWatchdog() {
		for _, file := range c.globFiles(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) {
			total += time.Duration(parseLeadingInt(readText(file)))
		}
	}
	return total
}

func formatMiB(size limits.Size) string {
	return fmt.Sprintf("%.2f MiB", float64(size)/float64(limits.MiB))
}

func printFootprint(condition string, size limits.Size) {
	printResult("Private memory of shim and watchdog, "+condition, formatMiB(size), "1.6 MiB", size <= 16*limits.MiB/10)
}

func BenchmarkCostIdle(b *testing.B) {
	const measureDuration = 20 * time.Second
	for m, maxPercent := range map[mode]float64{modeCgroup: 0.05, modeInherited: 0.5} {
		task := newSandbox(b, m).startTask("-m", "256M", "sleep", "60")
		time.Sleep(4 * time.Second)
		before := task.readCPUTime()
		time.Sleep(measureDuration)
		percent := 100 * float64(task.readCPUTime()-before) / float64(measureDuration)
		printResult("CPU with an idle payload, "+string(m), fmt.Sprintf("%.3f%%", percent), fmt.Sprint(maxPercent, "%"), percent <= maxPercent)
		task.terminate()
	}
}

func BenchmarkCostChurn(b *testing.B) {
	var tasks []*command
	for _, m := range []mode{modeCgroup, modeInherited} {
		tasks = append(tasks, newSandbox(b, m).startTask("-m", "64M", "--timeout", "11m", "sh", "-c",
			"dd if=/dev/zero of=big bs=1M count=256 status=none; while cat big; do :; done >/dev/null"))
	}
	peaks := make([]limits.Size, len(tasks))
	for range 60 {
		time.Sleep(10 * time.Second)
		for i, task := range tasks {
			peaks[i] = max(peaks[i], task.readPrivateMemory())
		}
	}
	for i, task := range tasks {
		printFootprint("peak in 10 minutes of page cache churn, "+string(task.mode), peaks[i])
		task.terminate()
		task.requireResult(status.Killed, "", 143)
	}
}

// BenchmarkCostSlowdown compares a job under this build, and under the baseline, with the job under the kernel's limit alone.
func BenchmarkCostSlowdown(b *testing.B) {
	skipUnlessInstalled(b, "cc")
	baselineProgram := buildBaseline(b)
	for _, job := range []slowdownJob{
		{"a compile", "256M", "for i in $(seq 10); do cc -O2 -c -o /dev/null " + resolveRepoPath("testdata/payloads/leak.c") + "; done"},
		{"an allocation loop", "256M", "payload" + strings.Repeat(" alloc=200 free", 12)},
		{"a file copy of ten times the limit", "128M", "dd if=$0 of=copy bs=1M conv=fsync status=none"},
	} {
		b.Run(job.name, func(b *testing.B) { compareSlowdowns(b, job, baselineProgram) })
	}
}

// slowdownJob is a shell script, whose $0 is a file of 1,280 MiB, and its memory limit.
type slowdownJob struct{ name, limit, script string }

func compareSlowdowns(b *testing.B, job slowdownJob, baselineProgram string) {
	current, baseline, unwrapped := newSandbox(b, modeCgroup), newSandbox(b, modeCgroup), newSandbox(b, modeCgroup)
	baseline.program = baselineProgram
	unwrapped.setMemoryLimit(job.limit)
	current.requireOutput("dd", "if=/dev/zero", "of=source", "bs=1M", "count=1280", "oflag=direct")
	timeJob := func(s *sandbox) time.Duration {
		argv := []string{"sh", "-c", job.script, current.resolvePath("source")}
		if s != unwrapped {
			argv = append([]string{s.program, "run", "-m", job.limit}, argv...)
		}
		defer s.removeFiles("copy")
		start := time.Now()
		s.requireOutput(argv...)
		return time.Since(start)
	}
	var currentPercents, baselinePercents []float64
	order := []*sandbox{current, baseline, unwrapped}
	for range 30 { // one round varies by more than the difference
		durations := map[*sandbox]time.Duration{}
		for _, s := range order {
			durations[s] = timeJob(s)
		}
		currentPercents = append(currentPercents, computeIncreasePercent(durations[current], durations[unwrapped]))
		baselinePercents = append(baselinePercents, computeIncreasePercent(durations[baseline], durations[unwrapped]))
		order = append(order[1:], order[0])
	}
	printResult("Slowdown of "+job.name, formatQuartiles(currentPercents), "the baseline's "+formatQuartiles(baselinePercents),
		computeMedian(currentPercents) <= computePercentile(baselinePercents, 75))
}

func formatQuartiles(percents []float64) string {
	return fmt.Sprintf("%+.1f%% (quartiles %+.1f%%, %+.1f%%)", computeMedian(percents), computePercentile(percents, 25), computePercentile(percents, 75))
}

// SIGTERM kills the payload immediately, so its peak bounds its usage at the signal.
func BenchmarkCostOvershoot(b *testing.B) {
	s := newSandbox(b, modeCgroup)
	var overshootsMiB []float64
	for i := range 400 {
		script := "exec dd if=/dev/zero of=/dev/null bs=512M count=1"
		if i%4 == 0 {
			script = "sleep 0.7; " + script // by then, kernel events have replaced sampling
		}
		task := s.runTask("-m", "256M", "sh", "-c", script)
		task.requireExitCode(137)
		memory := task.status.Memory
		overshootsMiB = append(overshootsMiB, float64(*memory.PeakBytes-*memory.TermAtBytes)/(1<<20))
	}
	median := computeMedian(overshootsMiB)
	p99 := computePercentile(overshootsMiB, 99)
	printResult("Usage above the threshold at SIGTERM",
		fmt.Sprintf("%.1f MiB (p99 %.1f MiB, max %.1f MiB)", median, p99, slices.Max(overshootsMiB)), "2 MiB (8 MiB)", median <= 2 && p99 <= 8)
}

func BenchmarkCostPublish(b *testing.B) {
	s := newSandbox(b, modeCgroup)
	var latencies []time.Duration
	for range 60 {
		s.removeFiles("pid")
		task := s.startTask("-m", "256M", "sh", "-c", "echo $$ >pid; exec sleep 0.3")
		waitUntil(b, "the payload has written its PID", func() bool { return s.readFile("pid") != "" })
		pidFD, err := unix.PidfdOpen(int(parseLeadingInt(s.readFile("pid"))), 0)
		requireNoError(b, err)
		for readyCount := 0; readyCount < 1; { // EINTR returns -1
			readyCount, _ = unix.Poll([]unix.PollFd{{Fd: int32(pidFD), Events: unix.POLLIN}}, -1)
		}
		exitedAt := time.Now()
		for !s.fileExists(task.statusFile) && time.Since(exitedAt) < commandTimeout {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil)
		}
		latencies = append(latencies, time.Since(exitedAt))
		requireNoError(b, unix.Close(pidFD))
		task.wait()
		task.requireSuccess()
	}
	printResult("Last process exit to status published", formatLatencies(latencies), "2 ms", computeMedian(latencies) <= 2*time.Millisecond)
}

func BenchmarkCostResize(b *testing.B) {
	s := newSandbox(b, modeCgroup)
	task := s.startWatchedTask(`{"memory": "64M"}`, "payload", "touch=ready", "wait=finish")
	var latencies []time.Duration
	for _, mib := range slices.Repeat([]int{128, 64}, 20) {
		time.Sleep(30 * time.Millisecond)
		start := time.Now()
		s.writeFile("spec.json", fmt.Sprintf(`{"memory": "%dM"}`, mib))
		s.waitForKernelLimit(mib)
		latencies = append(latencies, time.Since(start))
	}
	task.finish()
	task.requireSuccess()
	maxLatency := slices.Max(latencies)
	printResult("An edit under --watch to the kernel",
		fmt.Sprintf("%s (max %s)", formatMilliseconds(computeMedian(latencies)), formatMilliseconds(maxLatency)), "50 ms", maxLatency <= 50*time.Millisecond)
}

func BenchmarkCostScaling(b *testing.B) {
	small := timeSubcommands(b, 100)
	large := timeSubcommands(b, 1000)
	for _, name := range []string{"status", "wait", "recover"} {
		ratio := float64(large[name]) / float64(small[name])
		printResult(name+" with 1,000 tasks against 100",
			fmt.Sprintf("%.1fx: %s against %s", ratio, formatMilliseconds(large[name]), formatMilliseconds(small[name])), "10x", ratio <= 10)
	}
}

// timeSubcommands returns the median durations of status, recover and wait with taskCount tasks.
func timeSubcommands(b *testing.B, taskCount int) map[string]time.Duration {
	s := newSandbox(b, modeCgroup)
	s.skipUnlessCgroup()
	medians := map[string]time.Duration{}
	timeSubcommand := func(runCount int, args ...string) {
		var durations []time.Duration
		for range runCount {
			start := time.Now()
			s.runOomshim(args...)
			durations = append(durations, time.Since(start))
		}
		medians[args[0]] = computeMedian(durations)
	}
	tasks := s.startSleepingTasks(taskCount)
	timeSubcommand(20, "status", "0.json")

	for _, task := range tasks {
		task.sendSignal(syscall.SIGSTOP) // otherwise it would replace its watchdog, which would leave recover nothing to do
	}
	watchdogPIDs := slices.DeleteFunc(s.listProcesses(), func(pid int) bool { return !isWatchdog(pid) })
	signalProcesses(watchdogPIDs, syscall.SIGKILL)
	waitArgs := []string{"wait"}
	for _, task := range tasks {
		task.sendSignal(syscall.SIGKILL)
		task.wait()
		waitArgs = append(waitArgs, task.statusFile)
	}
	expectEqual(b, "the statuses before recover", len(s.globFiles("*.json")), 0)
	timeSubcommand(1, "recover", "--parent", s.cgroupPath)
	timeSubcommand(5, waitArgs...)
	s.waitForStatusFile(tasks[taskCount-1].statusFile).requireStatus(status.Failed, status.ExecutorTerminated, 125)
	return medians
}
