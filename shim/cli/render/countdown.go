package render

import (
	"fmt"
	"math"
	"syscall"
	"time"

	"github.com/oomshim/oomshim/signals"
)

const (
	// countdownInterval is the time between redraws, and the delay before the first.
	countdownInterval = time.Second
	eraseLine         = "\r\x1b[K"
)

// countdown is the terminal line that shows the remaining grace period.
type countdown struct {
	signal   syscall.Signal
	deadline time.Time
	timer    *time.Timer // nil unless the countdown is running
	visible  bool
}

// TerminationStarted starts the countdown.
func (c *Console) TerminationStarted(signal syscall.Signal, grace time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.Quiet && !c.Plain && grace > countdownInterval && c.countdown.timer == nil {
		c.countdown = countdown{signal: signal, deadline: time.Now().Add(grace), timer: time.AfterFunc(countdownInterval, c.drawCountdown)}
	}
}

// TaskExited stops and erases the countdown.
func (c *Console) TaskExited() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countdown.timer = nil // a pending drawCountdown does nothing
	c.eraseCountdown()
}

// eraseCountdown requires c.mu.
func (c *Console) eraseCountdown() {
	if c.countdown.visible && !isBackgroundJob(syscall.Stderr) {
		c.enqueue(eraseLine)
	}
	c.countdown.visible = false
}

func (c *Console) drawCountdown() {
	// The window size and the foreground job can change between redraws.
	terminal, inBackground := DetectTerminal(syscall.Stderr), isBackgroundJob(syscall.Stderr)
	c.mu.Lock()
	defer c.mu.Unlock()
	remaining := time.Until(c.countdown.deadline)
	switch {
	case c.countdown.timer == nil || !terminal.isInteractive() || remaining <= 0:
		c.eraseCountdown()
		return
	case inBackground || c.pendingWrites.Load() > 0:
	case terminal.dumb: // it cannot redraw a line
		c.enqueue(formatCountdown(c.countdown.signal, remaining, terminal.columns) + "\n")
		return
	default:
		c.enqueue(eraseLine + formatCountdown(c.countdown.signal, remaining, terminal.columns) + " ")
		c.countdown.visible = true
	}
	c.countdown.timer.Reset(min(countdownInterval, remaining))
}

// formatCountdown fits the text on one line, because eraseLine erases only one.
func formatCountdown(signal syscall.Signal, remaining time.Duration, columns int) string {
	suffix := "SIGKILL in " + formatSeconds(math.Ceil(remaining.Seconds()))
	text := fmt.Sprintf("oomshim: sent %s, waiting for the task to exit; %s", signals.Name(signal), suffix)
	if len(text) > columns-2 {
		text = "oomshim: " + suffix
	}
	return truncateText(text, columns-2)
}
