//go:build !guest

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

// newTaskWithHook returns an unstarted task that creates INDEX.started, prints a line and runs
// script. Its hook appends the status on its stdin to INDEX.hook.
func (s *sandbox) newTaskWithHook(index int, script string) *command {
	return s.newIndexedTask(index, "-m", "64M", "--on-exit", fmt.Sprintf("cat >>%d.hook", index), "sh", "-c", fmt.Sprintf(": >%d.started; echo; %s", index, script))
}

// expectOneStatusAndHook checks that the hook ran once, with the result that the status has.
func (c *command) expectOneStatusAndHook(index int) {
	c.Helper()
	received := &command{sandbox: c.sandbox, statusFile: fmt.Sprint(index, ".hook")}
	received.loadStatus() // two statuses are not valid JSON
	if c.status.State == "" || received.status.State != c.status.State || getReason(received.status) != getReason(c.status) {
		c.Errorf("expected one status and one run of the hook, which received %q\n%s", c.readFile(received.statusFile), c)
	}
}

// sleepPrecisely is for delays below a millisecond, which time.Sleep rounds up.
func sleepPrecisely(delay time.Duration) {
	_ = syscall.Nanosleep(new(syscall.NsecToTimespec(int64(delay))), nil) // a shorter delay is as good
}

// killAfter kills the shim, waits for its watchdog, which has the same stderr, and reports whether the shim was still running.
func (c *command) killAfter(delay time.Duration) (killed bool) {
	c.Helper()
	sleepPrecisely(delay)
	c.sendSignal(syscall.SIGKILL)
	c.wait()
	return c.exitSignal == syscall.SIGKILL
}

func TestStressShimsKilledAtRandomRunTheHookOnce(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	const maxDelay = 40 * time.Millisecond
	scripts := []string{"exit 0", "sleep 0.01; exit 3", "exec sleep 200"}
	random := rand.New(rand.NewPCG(2, 2))
	countByOutcome := map[string]int{}
	for index, killCount := 0, 0; killCount < scaleStressCount(1000); index++ {
		task := s.newTaskWithHook(index, scripts[index%len(scripts)]).start()
		for deadline := time.Now().Add(conditionTimeout); !s.fileExists(task.getStateFile()) && !s.fileExists(task.statusFile) && time.Now().Before(deadline); {
			sleepPrecisely(50 * time.Microsecond)
		}
		fraction := random.Float64()
		if !task.killAfter(time.Duration(fraction * fraction * float64(maxDelay))) { // squared, so that many kills happen during the launch
			continue
		}
		killCount++
		if s.fileExists(fmt.Sprint(index, ".started")) || s.fileExists(task.statusFile) {
			countByOutcome[fmt.Sprint(task.status.State, " ", getReason(task.status))]++
			task.expectOneStatusAndHook(index)
			continue
		}
		countByOutcome["killed before starting the watchdog and the payload"]++
		s.runOomshim("wait", task.statusFile).requireExitCode(125)
		s.waitForStatusFile(task.statusFile).requireStatus(status.Failed, status.ExecutorTerminated, 125)
	}
	s.runOomshim("recover", "--parent", s.cgroupPath).requireExitCode(0)
	t.Log(countByOutcome)
}

func TestStressShimsKilledAroundTheHookRunItOnce(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	const maxDelay = 6 * time.Millisecond
	random := rand.New(rand.NewPCG(3, 3))
	countByOutcome := map[string]int{}
	for index, killCount := 0, 0; killCount < selectRunCount(60, 200); index++ {
		reader, writer, err := os.Pipe()
		requireNoError(t, err)
		task := s.newTaskWithHook(index, "exit 3")
		task.cmd.Stdout = writer
		task.start()
		requireNoError(t, writer.Close())
		_, err = reader.Read(make([]byte, 1)) // the payload exits after this line
		requireNoError(t, err)
		killed := task.killAfter(time.Duration(random.Int64N(int64(maxDelay))))
		requireNoError(t, reader.Close())
		task.expectOneStatusAndHook(index)
		if killed {
			killCount++
			hook := requireNonNil(t, "hook", task.status.Hook)
			countByOutcome[fmt.Sprintf("exit_code=%d hook_outlived_shim=%t", *task.status.ExitCode, hook.ExitCode == nil)]++
		}
	}
	t.Log(countByOutcome)
}
