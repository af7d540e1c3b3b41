package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

// scaleStressCount returns full on the host under make stress. It divides by 10 in
// the guest, and by 50 outside make stress, to a minimum of 5.
func scaleStressCount(full int) int {
	full /= selectByMachine(1, 10)
	return max(selectRunCount(full/50, full), 5)
}

// runConcurrently calls job with each index below count, at most concurrency at a time. job must not call Fatal.
func runConcurrently(count, concurrency int, job func(index int)) {
	var group sync.WaitGroup
	semaphore := make(chan struct{}, concurrency)
	for index := range count {
		semaphore <- struct{}{}
		group.Go(func() {
			defer func() { <-semaphore }()
			job(index)
		})
	}
	group.Wait()
}

// newIndexedTask returns an unstarted quiet task whose status file and ID are INDEX.json. It is safe for concurrent use.
func (s *sandbox) newIndexedTask(index int, args ...string) *command {
	statusFile := fmt.Sprint(index, ".json")
	task := s.newCommand(append([]string{s.program, "run", "-q", "-s", statusFile, "--id", statusFile}, args...)...)
	task.statusFile = statusFile
	return task
}

func TestStressMixedTasksGetCorrectStatuses(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	kinds := []struct {
		args     []string
		state    status.State
		reason   status.Reason
		exitCode int
	}{
		{[]string{"true"}, status.Finished, "", 0},
		{[]string{"sh", "-c", "sleep 0.3; exit 3"}, status.Failed, "", 3},
		{[]string{"payload", "alloc=48"}, status.Failed, status.LimitReached, 137},
		{[]string{"--timeout", "200ms", "sleep", "200"}, status.Failed, status.TimedOut, 124},
		{[]string{"sh", "-c", "kill $PPID; exec sleep 200"}, status.Killed, "", 143},
	}
	taskCount := scaleStressCount(10000)
	runConcurrently(taskCount, scaleStressCount(500), func(index int) {
		expected := kinds[index%len(kinds)]
		task := s.newIndexedTask(index, append([]string{"-m", "24M"}, expected.args...)...).run()
		actual := task.status
		if actual.ID != task.statusFile || actual.State != expected.state || getReason(actual) != expected.reason ||
			*actual.ExitCode != expected.exitCode || task.exitCode != expected.exitCode || len(actual.Problems) > 0 {
			t.Errorf("expected %v\n%s", expected, task)
		}
	})
	expectEqual(t, "the file count", len(s.globFiles("*")), taskCount)
}

func TestStressShimsKilledAtRandomLeaveNothing(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	kinds := []struct {
		steps []string
		// reason is the result if the shim decides one before it is killed.
		reason status.Reason
	}{
		{[]string{"exit=0"}, ""},
		{[]string{"sleep=4m"}, status.ExecutorTerminated},
		{[]string{"ignore", "leak=128", "sleep=4m"}, status.LimitReached},
	}
	maxDelay := selectByMachine(400*time.Millisecond, 4*time.Second)
	tasks := make([]*command, scaleStressCount(1000))
	runConcurrently(len(tasks), 4, func(index int) {
		task := s.newIndexedTask(index, append([]string{"-m", "48M", "-g", "500ms", "payload"}, kinds[index%len(kinds)].steps...)...)
		task.detachOutput()
		tasks[index] = task.start()
		// The fraction is cubed, so that many kills happen during the launch.
		fraction := rand.New(rand.NewPCG(1, uint64(index))).Float64()
		time.Sleep(time.Duration(fraction * fraction * fraction * float64(maxDelay)))
		task.sendSignal(syscall.SIGKILL)
		task.wait()
	})
	for _, pid := range s.listProcesses() {
		isPayload := strings.HasPrefix(readProcFile(pid, "cmdline"), "payload")
		isOutside := strings.Contains(readProcFile(pid, "cgroup"), memoryCgroupPrefix+s.cgroupPath+"\n")
		if isPayload && isOutside && readProcFile(pid, "cmdline") != "" { // an exiting process has no cmdline
			t.Errorf("payload %d runs outside its cgroup", pid)
		}
	}
	s.runOomshim("recover", "--parent", s.cgroupPath).requireExitCode(0)
	countByReason := map[status.Reason]int{}
	for index, task := range tasks {
		if !s.fileExists(task.getStateFile()) && !s.fileExists(task.statusFile) {
			countByReason["killed before acquiring the status file"]++
			continue
		}
		s.runOomshim("wait", task.statusFile)
		task.loadStatus()
		actual := getReason(task.status)
		countByReason[actual]++
		if expected := kinds[index%len(kinds)].reason; task.status.State == "" || actual != expected && actual != status.ExecutorTerminated {
			t.Errorf("expected reason %q or %s\n%s", expected, status.ExecutorTerminated, task)
		}
	}
	t.Log(countByReason)
}

func TestStressManyWatchingShimsHitNoResourceLimit(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.makeDirectory("specs", 0o755)
	s.writeFile("specs/spec.json", `{"memory": "32M"}`)
	requireNoError(t, syscall.Mkfifo(s.resolvePath("barrier"), 0o666))
	tasks := make([]*command, scaleStressCount(500))
	for index := range tasks {
		tasks[index] = s.newIndexedTask(index, "--spec", "specs/spec.json", "--watch", "sh", "-c", fmt.Sprintf(": >ready-%d; : <barrier", index)).start()
	}
	for index := range tasks {
		s.waitForFile(fmt.Sprint("ready-", index))
	}
	s.replaceFile("specs/spec.json", `{"memory": "40M"}`)
	for _, task := range tasks {
		waitUntil(t, "limit_bytes is 40 MiB", func() bool { return *task.queryStatus().Memory.LimitBytes == 40<<20 })
	}
	barrier, err := os.OpenFile(s.resolvePath("barrier"), os.O_WRONLY, 0)
	requireNoError(t, err)
	defer barrier.Close()
	for _, task := range tasks {
		task.wait()
		task.requireSuccess()
	}
}

func TestStressThousandProcessesExitAfterTheGracePeriod(t *testing.T) {
	script := fmt.Sprintf("trap '' TERM; for i in $(seq %d); do sleep 200 & done; touch ready; wait", selectByMachine(1000, 100))
	task := newSandbox(t, modeCgroup).startReadyTask("-m", "1G", "-g", "1s", "sh", "-c", script)
	task.terminate()
	task.expectExitAfterGracePeriod()
}

// expectExitAfterGracePeriod checks a terminated task that ignored SIGTERM. It
// bounds the delay only under make stress, which assumes an idle machine.
func (c *command) expectExitAfterGracePeriod() {
	c.Helper()
	c.requireResult(status.Killed, "", 137)
	termination := c.status.Termination
	delaySeconds := requireNonNil(c, "gone_seconds", termination.ExitSeconds) - termination.SignalSeconds - termination.GraceSeconds
	c.Logf("exited %.2f s after the grace period", delaySeconds)
	if delaySeconds > 1 && useFullCounts || len(c.status.Problems) > 0 {
		c.Errorf("expected an exit within 1 s and no problems\n%s", c)
	}
}
