package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// triggerParentOOM makes the payload the OOM killer's first victim, allocates mib
// in another process of the sandbox, and waits for the task.
func (c *command) triggerParentOOM(mib int) {
	c.Helper()
	c.writeFile(fmt.Sprintf("/proc/%d/oom_score_adj", *c.queryStatus().Payload.PID), "1000")
	c.newCommand("payload", fmt.Sprint("alloc=", mib)).run() // the kernel may kill this process too
	c.wait()
}

func TestReasonAndOrigin(t *testing.T) {
	withLimits := func(args ...string) []string {
		return append([]string{"-m", "150M", "--memory-request", "60M"}, args...)
	}
	runAlone := func(parentLimit, step string) func(*sandbox) *command {
		return func(s *sandbox) *command {
			s.setMemoryLimit(parentLimit)
			return s.runTask(withLimits("--term-at", "off", "payload", step)...)
		}
	}
	runBesideConsumer := func(consumerMiB int, script string) func(*sandbox) *command {
		return func(s *sandbox) *command {
			s.setMemoryLimit("200M")
			task := s.startReadyTask(withLimits("sh", "-c", script+" touch=ready sleep=2m")...)
			task.triggerParentOOM(consumerMiB)
			return task
		}
	}
	const fillPageCache = "dd if=/dev/zero of=big bs=1M count=160 conv=fsync status=none; "
	runAndKill := func(s *sandbox) *command {
		task := s.startReadyTask(withLimits("sh", "-c", fillPageCache+"exec payload alloc=100 touch=ready sleep=2m")...)
		task.signalPayload(syscall.SIGKILL)
		task.wait()
		return task
	}
	for _, test := range []struct {
		name    string
		runTask func(*sandbox) *command
		reason  status.Reason
		origin  status.Origin
	}{
		{"task limit", runAlone("200M", "alloc=180"), status.LimitReached, status.FromTask},
		{"parent limit, filled by the task alone", runAlone("100M", "alloc=140"), status.LimitReached, status.FromParent},
		{"parent limit, above the request", runBesideConsumer(130, "exec payload alloc=100"), status.RequestExceeded, status.FromParent},
		{"parent limit, within the request", runBesideConsumer(170, "exec payload alloc=45"), status.OutsidePressure, status.FromParent},
		{"parent limit, above the request only earlier", runBesideConsumer(170, "exec payload alloc=120 sleep=100ms free alloc=45"), status.OutsidePressure, status.FromParent},
		{"parent limit, after page cache filled the task limit", runBesideConsumer(130, fillPageCache+"exec payload alloc=100"), status.RequestExceeded, status.FromParent},
		{"external SIGKILL", runAndKill, "", ""},
	} {
		for range selectRunCount(selectByMachine(2, 1), 20) {
			t.Run(test.name, func(t *testing.T) {
				task := test.runTask(newSandbox(t, modeCgroup))
				task.requireResult(status.Failed, test.reason, 137)
				if test.origin == "" {
					expectEqual(t, "oom", task.status.OOM, nil)
					return
				}
				if oom := requireNonNil(t, "oom", task.status.OOM); oom.Origin != test.origin || oom.Trigger != status.ByKernel {
					t.Errorf("expected a kernel kill with origin %q\n%s", test.origin, task)
				}
			})
		}
	}
}
