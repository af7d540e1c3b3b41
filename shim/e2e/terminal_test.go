//go:build !guest

package e2e

import (
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/oomshim/oomshim/shim/status"
)

const (
	shellPrompt = "prompt>"
	ctrlC       = "\x03"
	ctrlZ       = "\x1a"
)

// terminal is an interactive bash on a pseudo-terminal.
type terminal struct {
	testing.TB
	master *os.File

	mu     sync.Mutex
	output strings.Builder
	// matchOffset is the end of the previous match of waitForOutput.
	matchOffset int
}

// startOnTerminal starts the command on a new pseudo-terminal, and returns the master side.
func (c *command) startOnTerminal() *os.File {
	c.Helper()
	c.detachOutput()
	master, err := pty.Start(c.cmd)
	requireNoError(c, err)
	return master
}

func (s *sandbox) openTerminal() *terminal {
	s.Helper()
	skipUnlessInstalled(s, "bash")
	shell := s.newCommand("env", "PS1="+shellPrompt, "TERM=dumb", "HISTFILE=/dev/null", "bash", "--norc", "--noediting", "-i")
	term := &terminal{TB: s.TB, master: shell.startOnTerminal()}
	go func() { _, _ = io.Copy(term, term.master) }() // until the terminal closes
	s.Cleanup(func() {
		shell.sendSignal(syscall.SIGHUP)
		shell.wait()
		_ = term.master.Close()
		if s.Failed() {
			s.Log(term.getOutput())
		}
	})
	term.waitForOutput(shellPrompt)
	return term
}

func (t *terminal) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.output.Write(data)
}

func (t *terminal) getOutput() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.output.String()
}

func (t *terminal) sendKeys(keys string) {
	t.Helper()
	_, err := t.master.WriteString(keys)
	requireNoError(t, err)
}

// waitForOutput waits for text after the previous match.
func (t *terminal) waitForOutput(text string) {
	t.Helper()
	index := -1
	waitUntil(t, "the terminal shows "+text, func() bool {
		index = strings.Index(t.getOutput()[t.matchOffset:], text)
		return index >= 0
	})
	t.matchOffset += index + len(text)
}

func TestCtrlCAndKillEachReachThePayloadOnce(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	term := s.openTerminal()
	term.sendKeys("oomshim run -m 64M sh -c 'echo $PPID >shim; exec payload log=signals touch=ready wait=finish sleep=200ms'; echo code=$?\n")
	s.waitForFile("ready")
	term.sendKeys(ctrlC)
	s.waitForFile("signals")
	s.runScript("kill -INT $(cat shim)").requireExitCode(0)
	waitUntil(t, "a second signal is logged", func() bool { return len(s.readFile("signals")) > len("SIGINT\n") })
	s.touchFile("finish")
	term.waitForOutput("code=0")
	s.expectFile("signals", "SIGINT\nSIGINT\n")
}

func TestCtrlCStopsALoopAroundTheShim(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	term := s.openTerminal()
	term.sendKeys("bash -c 'for i in 1 2; do oomshim run -m 64M -s $i.json payload touch=ready sleep=20s; done'\n")
	s.waitForFile("ready")
	term.sendKeys(ctrlC)
	term.waitForOutput(shellPrompt)
	expectEqual(t, "whether 1.json exists at the prompt", s.fileExists("1.json"), true)
	s.waitForStatusFile("1.json").requireStatus(status.Failed, "", 130)
	s.expectNoFile("2.json")
}

func TestTerminalInputAndJobControl(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	term := s.openTerminal()
	term.sendKeys("oomshim run -m 64M sh -c 'touch ready; read line; echo \"received $line\"'; \n")
	s.waitForFile("ready")
	term.sendKeys(ctrlZ)
	term.waitForOutput("Stopped")
	term.sendKeys("fg\n")
	term.waitForOutput("read line")
	term.sendKeys("hello\n")
	term.waitForOutput("received hello")
	term.sendKeys("echo code=$?\n")
	term.waitForOutput("code=0")
}

func TestPagerKeepsTheTerminal(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	term := s.openTerminal()
	term.sendKeys("oomshim run -m 64M payload print=text wait=finish | sh -c 'read text; touch ready; read key </dev/tty; touch finish; echo \"$text-$key\"'\n")
	s.waitForFile("ready")
	term.sendKeys("q\n")
	term.waitForOutput("text-q")
	term.waitForOutput(shellPrompt)
}

func TestHangupOfTheControllingTerminalIsForwarded(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.newTask("-m", "64M", "payload", "touch=ready", "sleep=2m")
	master := task.startOnTerminal()
	s.waitForFile("ready")
	requireNoError(t, master.Close())
	task.wait()
	task.requireResult(status.Failed, "", 129)
}
