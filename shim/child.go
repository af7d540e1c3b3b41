package shim

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
	"github.com/oomshim/oomshim/signals/process"
	"github.com/oomshim/oomshim/signals/procfs"
)

// childExits is the supervisor.ExitSource of a task that this process started.
type childExits struct {
	store         *store
	receiver      signals.Receiver
	thresholdHook thresholdHook
	// hookUserTime and hookSystemTime are the nanoseconds that --on-threshold commands have used.
	hookUserTime, hookSystemTime atomic.Int64
	// initialUsage is the resource usage of earlier children, such as a shell's before its exec.
	initialUsage              unix.Rusage
	mainReaped, stopRequested bool
	signals                   policy.Signals
}

func (c *childExits) GetFD() int { return c.receiver.FD }

func (c *childExits) GetSignals() policy.Signals { return c.signals }

func (c *childExits) Reap() (mainExit *process.Exit) {
	var previous procfs.CPUTime
	if c.thresholdHook.unreapedPID != 0 {
		previous, _ = c.readReapedUsage()
	}
	signals.Reap(func(pid int, exit process.Exit) {
		if c.thresholdHook.unreapedPID != 0 {
			current, _ := c.readReapedUsage()
			if pid == c.thresholdHook.unreapedPID { // its CPU time is not the task's
				c.hookUserTime.Add(int64(current.User - previous.User))
				c.hookSystemTime.Add(int64(current.System - previous.System))
				c.thresholdHook.recordExit(exit)
				return
			}
			previous = current
		}
		if pid == c.store.watchdogPID {
			c.store.recordWatchdogExit()
			return
		}
		c.store.backend.RecordExit(exit)
		if pid == c.store.state.Main.PID && !c.mainReaped {
			mainExit, c.mainReaped = &exit, true
		}
	})
	return mainExit
}

func (c *childExits) ForwardSignals() (stopRequested bool) {
	for info, ok := c.receiver.Next(); ok; info, ok = c.receiver.Next() {
		c.handleSignal(info, info.WasSentToGroupOf(c.store.state.Main.PID))
	}
	return c.stopRequested
}

func (c *childExits) handleSignal(info signals.Info, payloadReceivedIt bool) {
	switch sig := info.Signal(); {
	case sig == unix.SIGTERM:
		c.stopRequested = true
		c.signals.StoppedByShim = c.signals.StoppedByShim || isAnotherShim(info.GetSenderPID())
		if milliseconds := info.GetQueuedValue(); milliseconds > 0 {
			c.store.state.Task.Grace = time.Duration(milliseconds) * time.Millisecond
		}
	case sig == unix.SIGCHLD, info.WasCausedByReceiver():
	case c.mainReaped: // its pid may now be another process's
		c.signals.Interrupted = c.signals.Interrupted || sig == unix.SIGINT || sig == unix.SIGQUIT
	case !payloadReceivedIt:
		if err := info.Forward(c.store.state.Main.PID); err != nil {
			c.store.logger.Warn(err.Error())
		}
	}
}

// isAnotherShim is false for a process that cannot be read.
func isAnotherShim(pid int) bool {
	memory, _ := procfs.ReadMemory(pid)
	return pid != os.Getpid() && memory.Name() == policy.ShimName
}

// readReapedUsage returns the CPU time and the highest RSS of the reaped processes.
func (c *childExits) readReapedUsage() (cpu procfs.CPUTime, maxRSS limits.Size) {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage)
	cpu.User = time.Duration(usage.Utime.Nano() - c.initialUsage.Utime.Nano() - c.hookUserTime.Load())
	cpu.System = time.Duration(usage.Stime.Nano() - c.initialUsage.Stime.Nano() - c.hookSystemTime.Load())
	return cpu, limits.Size(usage.Maxrss) * limits.KiB
}

// recordResourceUsage stores the result of readReapedUsage.
func (c *childExits) recordResourceUsage() {
	cpu, maxRSS := c.readReapedUsage()
	task := c.store.state
	task.CPU.UserSeconds = new(status.Seconds(cpu.User))
	task.CPU.SystemSeconds = new(status.Seconds(cpu.System))
	if task.ThresholdHook == nil { // otherwise it may be that of the command
		task.MaxRSS = maxRSS
	}
}
