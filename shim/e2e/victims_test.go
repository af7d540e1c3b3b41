package e2e

import (
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// expectVictims checks that the task lost one payload process for each element of graceful.
func (c *command) expectVictims(graceful ...bool) {
	c.Helper()
	if len(c.status.Victims) != len(graceful) || c.status.VictimCount != int64(len(graceful)) {
		c.Fatalf("expected %d victims\n%s", len(graceful), c)
	}
	for index, victim := range c.status.Victims {
		if victim.Name != "payload" || victim.Graceful != graceful[index] || victim.RSSBytes < 16<<20 || victim.AtSeconds <= 0 {
			c.Errorf("victim %d is %+v, expected graceful %t\n%s", index, victim, graceful[index], c)
		}
	}
}

func TestProcessPolicyTerminatesOnlyTheLargestProcess(t *testing.T) {
	schema := loadSchema(t, "status")
	runInEachMode(t, func(s *sandbox) {
		task := s.runTask("-m", "256M", "-g", defaultGrace, "--oom-policy", "process", "sh", "-c", `
			payload log=signals touch=a wait=finish & payload wait=a
			payload cleanup=done leak=512 sleep=4m
			touch finish; wait`)
		task.requireResult(status.Finished, "", 0)
		task.expectVictims(true)
		s.expectCleanupCompleted()
		s.expectFile("signals", "")
		expectContains(s, "stderr", task.stderr.String(), "sent SIGTERM to the largest process, payload")
		expectValidJSON(s, schema, s.readFile(task.statusFile))
	})
}

func TestProcessPolicySurvivesAKernelKillOfAWorkerOnly(t *testing.T) {
	runInModes(t, []mode{modeCgroup, modeInherited}, func(s *sandbox) {
		runScript := func(script string) *command {
			return s.runTask("-m", "128M", "--term-at", "off", "--oom-policy", "process", "sh", "-c", script)
		}
		task := runScript("payload alloc=48 sleep=1200ms alloc=200 sleep=4m; sleep 0.3") // the shim measures it while it sleeps
		task.requireResult(status.Finished, "", 0)
		task.expectVictims(false)
		task = runScript("sleep 240 & exec payload alloc=200 sleep=4m")
		task.requireLimitOOM(status.ByKernel, false)
		task.expectVictims()
	})
}
