package render

import (
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/oomshim/oomshim/shim/blocking"
	"github.com/oomshim/oomshim/shim/status"
)

// flushTimeout bounds how long a blocked stderr delays the exit.
const flushTimeout = 2 * time.Second

// maxPrefixIDWidth bounds the id in each message.
const maxPrefixIDWidth = 128

// Console implements shim.Logger on stderr. It writes asynchronously, so that a full
// pipe or a stopped terminal never blocks the supervisor. The zero value is usable.
type Console struct {
	Quiet, Verbose bool
	// Plain disables the countdown and the full report, even on a terminal.
	Plain bool
	// TaskID, if it is set, is named in every message, since many tasks may share one stderr.
	TaskID string

	mu sync.Mutex
	// lastWriteDone is closed when all enqueued output has been written. It is nil before the first write.
	lastWriteDone chan struct{}
	pendingWrites atomic.Int32
	countdown     countdown
}

// PrintRaw writes text without escaping it.
func (c *Console) PrintRaw(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseCountdown()
	c.enqueue(text)
}

// enqueue requires c.mu. Each write waits for the previous one, which preserves their order.
func (c *Console) enqueue(text string) {
	previousDone, done := c.lastWriteDone, make(chan struct{})
	c.lastWriteDone = done
	c.pendingWrites.Add(1)
	go func() {
		if previousDone != nil {
			<-previousDone
		}
		_ = blocking.WriteAll(syscall.Stderr, []byte(text)) // a failure of stderr cannot be reported
		c.pendingWrites.Add(-1)
		close(done)
	}()
}

// Flush stops the countdown, and waits up to flushTimeout for the enqueued output.
func (c *Console) Flush() {
	c.TaskExited()
	c.mu.Lock()
	done := c.lastWriteDone
	c.mu.Unlock()
	if done != nil {
		_ = blocking.RunWithTimeout(flushTimeout, func() error { <-done; return nil })
	}
}

// PrintMessage writes text with the program's prefix, and escapes all control characters but newlines.
func (c *Console) PrintMessage(text string) {
	prefix := "oomshim: "
	if c.TaskID != "" {
		prefix += "task " + truncateText(c.TaskID, maxPrefixIDWidth) + ": "
	}
	c.PrintRaw(prefix + escapeLines(text) + "\n")
}

// Warn writes text as one line.
func (c *Console) Warn(text string) { c.PrintMessage(EscapeControlChars(text)) }

// Debug writes text as one line, if Verbose is set.
func (c *Console) Debug(text string) {
	if c.Verbose {
		c.Warn(text)
	}
}

// PrintResult reports the result of a task, unless its exit code is all there is to report.
func (c *Console) PrintResult(s status.Status) {
	isDetailed := c.Verbose || s.OOM != nil
	switch {
	case s.StartedAt == nil: // a launch failure, which Quiet does not suppress
		c.PrintMessage(s.Message)
	case c.Quiet:
	case isDetailed && !c.Plain && DetectTerminal(syscall.Stderr).isInteractive():
		c.PrintRaw("\r\n" + FormatReport(s, DetectTerminal(syscall.Stderr)))
	case isDetailed || s.Reason != nil || s.Termination != nil || len(s.Problems) > 0 || wasKilledUnexpectedly(s.Payload) || strings.Contains(s.Message, status.RuntimesReference):
		c.Warn(s.Message)
		c.Debug(formatResourceUsage(s))
		if advice := formatAdvice(s); advice != "" {
			c.Warn(advice)
		}
	}
}

// wasKilledUnexpectedly reports whether a shell would print the payload's death. It
// prints none by SIGINT or SIGPIPE, which are ordinary ways to stop a program.
func wasKilledUnexpectedly(p status.Payload) bool {
	return p.Signal != nil && *p.Signal != "SIGINT" && *p.Signal != "SIGPIPE"
}
