//go:build !guest

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestSchemaAcceptsEveryResult(t *testing.T) {
	schema := loadSchema(t, "status")
	runInEachMode(t, func(s *sandbox) {
		for _, test := range []struct {
			args     string
			exitCode int
		}{
			{"--data missing --on-exit true true", 0},
			{"payload exit=3", 3},
			{"--grace soon true", 125},
			{"./missing", 127},
			{"--timeout 100ms -g 0 payload ignore sleep=1m", 124},
			{"--term-at 24M payload alloc=32 sleep=1m", 137},
			{"--term-at off payload alloc=200 sleep=1m", 137},
		} {
			task := s.runTask(strings.Fields("-m 96M " + test.args)...)
			task.requireExitCode(test.exitCode)
			expectValidJSON(s, schema, s.readFile(task.statusFile))
		}
		for sig, exitCode := range map[syscall.Signal]int{syscall.SIGTERM: 143, syscall.SIGKILL: 125} {
			s.removeFiles("ready")
			task := s.startReadyTask("-m", "96M", "payload", "touch=ready", "sleep=1m")
			expectValidJSON(s, schema, s.requireOutput("oomshim", "status", "--json", task.statusFile))
			task.sendSignal(sig)
			waitUntil(s, "the task has a result", func() bool { return task.queryStatus().State != status.Running })
			s.runOomshim("wait", task.statusFile).requireExitCode(exitCode)
			task.wait()
			expectValidJSON(s, schema, s.readFile(task.statusFile))
		}
	})
}
