//go:build !guest

package e2e

import (
	"compress/gzip"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// busyLoop works until the file "finish" exists, at about a fifth of a core.
const busyLoop = `perl -e 'until (-e "finish" or time - $^T > 60) { $end = times + 0.02; 1 while times < $end; select undef, undef, undef, 0.08 }'`

func (c *command) waitForStderrFile(text string) {
	c.Helper()
	waitUntil(c, "stderr contains "+text, func() bool { return strings.Contains(c.readFile("stderr"), text) })
}

// expectWait checks the time from the start of the task to its termination signal.
func (c *command) expectWait(minSeconds, maxSeconds float64) {
	c.Helper()
	if actual := requireNonNil(c, "ending", c.status.Termination).SignalSeconds; actual < minSeconds || actual > maxSeconds {
		c.Errorf("signalled after %g s, expected %g to %g\n%s", actual, minSeconds, maxSeconds, c)
	}
}

func TestSortInAProcessSubstitutionKeepsEveryRow(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "bash", "gzip")
	s := newSandbox(t, modeCgroup)
	s.runScript("seq 300000 | rev >big").requireExitCode(0)
	// The quota makes the work last for seconds on any machine, as a larger file would.
	task := s.runTask("-m", "512M", "--cpus", "0.15", "bash", "-c", "cat big > >(sort | gzip -9 >out.gz)")
	task.requireResult(status.Finished, "", 0)
	expectEqual(t, "the row count", s.requireOutput("sh", "-c", "gzip -dc out.gz | wc -l"), "300000\n")
	expectContains(t, "stderr", task.stderr.String(), "waiting up to 10m")
}

func TestIdlePipeReaderWithUnreadInputIsWaitedFor(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "bash", "gzip")
	runInEachMode(t, func(s *sandbox) {
		s.TB.(*testing.T).Parallel()
		for _, exitCode := range []string{"0", "3"} {
			task := s.runTask("-m", "64M", "bash", "-c", "seq 1000 > >(sleep 2; gzip >out.gz); exit "+exitCode)
			task.requireExitCode(int(parseLeadingInt(exitCode)))
			expectEqual(s, "the row count", s.requireOutput("sh", "-c", "gzip -dc out.gz | wc -l; rm out.gz"), "1000\n")
			expectContains(s, "stderr", task.stderr.String(), "waiting", "sleep")
		}
	})
}

func TestLeftoversThatDoNotCountAreTerminatedAfterOneSecond(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "setsid", "perl")
	for name, test := range map[string]struct {
		script, timeout string
		exitCode        int
	}{
		"sleep":                     {"sleep 1000 &", "10m", 0},
		"a line a second":           {"while :; do date >>log; sleep 1; done &", "10m", 0},
		"a reader of the caller":    {"exec 3<&0; sleep 1000 <&3 &", "10m", 0},
		"a working daemon":          {"setsid " + busyLoop + " &", "10m", 0},
		"work after a failure":      {busyLoop + " & exit 3", "10m", 3},
		"work with a timeout of 0s": {busyLoop + " &", "0", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			task := newSandbox(t, modeCgroup).newTask("-m", "64M", "-g", "1m", "--leftover-timeout", test.timeout, "sh", "-c", test.script)
			task.cmd.Stdin = strings.NewReader("input that nobody reads\n")
			task.run().requireExitCode(test.exitCode)
			task.expectWait(1, 10)
		})
	}
}

func TestTerminatingALeftoverWithUnreadInputFailsTheTask(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "bash")
	task := newSandbox(t, modeCgroup).runTask("-m", "64M", "-g", "1.5s", "bash", "-c", "echo row > >(sleep 1000)")
	task.requireResult(status.Failed, status.TimedOut, 124)
	task.expectWait(1.5, 15)
	expectEqual(t, "payload.exit_code", *task.status.Payload.ExitCode, 0)
	expectContains(t, "stderr", task.stderr.String(), "unread input")
}

func TestWorkingLeftoverIsWaitedForUntilSomethingEndsTheWait(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "perl")
	for name, test := range map[string]struct {
		flags    string
		endWait  func(*command)
		exitCode int
		message  string
	}{
		"its exit":           {"", (*command).finish, 0, "Exited with code 0."},
		"--leftover-timeout": {"--leftover-timeout 2s", (*command).wait, 124, "still working after --leftover-timeout (2 s)"},
		"--timeout":          {"--timeout 3s", (*command).wait, 124, "still working at its timeout"},
		"SIGTERM":            {"", (*command).terminate, 0, "asked to stop"},
		"SIGINT":             {"", func(c *command) { c.sendSignal(syscall.SIGINT); c.wait() }, 124, "interrupted"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t, modeCgroup)
			s.writeFile("work", busyLoop+" &")
			task := s.newScript("exec oomshim run -m 64M -s status.json " + test.flags + " sh work 2>stderr").start()
			if test.flags == "" {
				task.waitForStderrFile("for perl (pid")
			}
			test.endWait(task)
			task.requireExitCode(test.exitCode)
			expectContains(t, "message", task.status.Message, test.message)
		})
	}
}

func TestProcessSubstitutionCompletesItsArchive(t *testing.T) {
	skipUnlessInstalled(t, "bash", "gzip")
	runInEachModeConcurrently(t, func(s *sandbox) {
		task := s.runTask("-m", "64M", "bash", "-c", "echo complete > >(sleep 0.2; gzip >log.gz)")
		task.requireResult(status.Finished, "", 0) // a wait of over a second is announced on stderr
		expectEqual(s, "whether the task was terminated", task.status.Termination != nil, false)
		archive, err := gzip.NewReader(strings.NewReader(s.readFile("log.gz")))
		requireNoError(s, err)
		text, err := io.ReadAll(archive)
		requireNoError(s, err)
		expectEqual(s, "the archive", string(text), "complete\n")
	})
}
