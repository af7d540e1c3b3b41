//go:build !guest

package e2e

import (
	"io"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/creack/pty"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

// runOnTerminal runs the command on a pseudo-terminal with columnCount columns and extra env, and returns its output.
func (c *command) runOnTerminal(columnCount uint16, env ...string) string {
	c.Helper()
	c.detachOutput()
	c.cmd.Env = append(c.cmd.Env, "TERM=xterm", "NO_COLOR=", "LC_ALL=C.UTF-8")
	c.cmd.Env = append(c.cmd.Env, env...)
	master, err := pty.StartWithSize(c.cmd, &pty.Winsize{Cols: columnCount, Rows: 50})
	requireNoError(c, err)
	defer master.Close()
	output := make(chan []byte)
	go func() {
		data, _ := io.ReadAll(master) // a closed terminal returns EIO
		output <- data
	}()
	c.wait()
	return strings.ReplaceAll(string(<-output), "\r", "")
}

func TestReportOnATerminal(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.newTask(buildSlowLeakArgs("--id", "a\x1b]0;b\a")...)
	report := task.runOnTerminal(80)
	task.requireLimitOOM(status.ByThreshold, true)
	expectContains(t, "the report", report, "\x1b[1;31m● Out of memory", "━━", "╌╌", "█", "heap", "payload", "SIGTERM, with 8 s", "Try next", `a\x1b]0;b\a`)
	expectNotContains(t, "the report", report, "\x1b]", "\a")

	renderStatus := func(columnCount uint16, env ...string) string {
		return s.newCommand("oomshim", "status", task.statusFile).runOnTerminal(columnCount, env...)
	}
	expectEqual(t, "the report of oomshim status", "\n"+renderStatus(80), report[strings.LastIndex(report, "\n\x1b[1;31m"):])
	narrow := renderStatus(30, "NO_COLOR=1")
	expectNotContains(t, "the report under NO_COLOR", narrow, "\x1b")
	for line := range strings.SplitSeq(narrow, "\n") {
		if utf8.RuneCountInString(line) > 30 {
			t.Errorf("line is wider than 30 columns: %q", line)
		}
	}
	expectNotContains(t, "the report on a dumb terminal", renderStatus(80, "TERM=dumb"), "\x1b", "█", "●")
	piped := s.requireOutput("oomshim", "status", task.statusFile)
	expectContains(t, "the report in a pipe", piped, task.status.Message, "Timeline", "threshold")
	expectNotContains(t, "the report in a pipe", piped, "\x1b")
}

func TestReportInAPipeIsTwoLines(t *testing.T) {
	t.Parallel()
	task := newSandbox(t, modeCgroup).runTask(buildSlowLeakArgs()...)
	oom := task.requireLimitOOM(status.ByThreshold, true)
	expectEqual(t, "stderr", task.stderr.String(), "oomshim: "+task.status.Message+"\noomshim: "+oom.Advice+"\n")
}

func TestReportIsSilentOnSuccessAndWhenQuiet(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	expectEqual(t, "the output of a success", s.newTask("-m", "64M", "true").runOnTerminal(80), "")
	quiet := s.newTask(buildSlowLeakArgs("-q")...)
	expectEqual(t, "the output of an OOM under -q", quiet.runOnTerminal(80), "")
	quiet.requireExitCode(137)
}

func TestReportNamesASufficientLimit(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "unlimited", "-v", "payload", "alloc=40", "sleep=300ms")
	task.requireExitCode(0)
	expectContains(t, "stderr", task.stderr.String(), "Peak unreclaimable usage was ")
	match := regexp.MustCompile(`--memory (\d\S*) `).FindStringSubmatch(task.stderr.String())
	if match == nil {
		t.Fatalf("stderr suggests no --memory\n%s", task)
	}
	suggested, err := limits.ParseSize(match[1])
	requireNoError(t, err)
	expectEqual(t, "the suggested limit", int64(suggested), requireNonNil(t, "sufficient_limit_bytes", task.status.Memory.SufficientLimitBytes))

	report := s.newTask("-m", "1G", "-v", "payload", "alloc=40", "sleep=300ms").runOnTerminal(80)
	expectContains(t, "the report", report, "Finished", "Peak unreclaimable usage")
}

func TestReportOfARunningTask(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "128M", "payload", "alloc=20", "touch=ready", "sleep=1m")
	waitUntil(t, "use_bytes is set", func() bool { return task.queryStatus().Memory.UsageBytes != nil })
	expectContains(t, "the report", s.requireOutput("oomshim", "status", task.statusFile), "Running", "now ", "limit 128 MiB")
	task.terminate()
	task.requireStatus(status.Killed, "", 143)
}

func TestReportCountsDownTheGracePeriod(t *testing.T) {
	t.Parallel()
	const script = `oomshim run -m 128M --term-at 24M -g 3 payload ignore alloc=32 sleep=1m`
	s := newSandbox(t, modeCgroup)
	output := s.newScript(script).runOnTerminal(80, "NO_COLOR=1")
	expectContains(t, "the output", output, "sent SIGTERM, waiting", "SIGKILL in ", " s \x1b[K\n● Out of memory")

	output = s.newScript("set -m; " + script + " & wait").runOnTerminal(80)
	expectContains(t, "the output of a background job", output, "Out of memory")
	expectNotContains(t, "the output of a background job", output, "SIGKILL in", "\x1b[K")
}
