package shim

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/hook"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
	"github.com/oomshim/oomshim/signals/process"
	"github.com/oomshim/oomshim/signals/procfs"
)

// thresholdHook is the supervisor.ThresholdHook of a task that this process started.
type thresholdHook struct {
	store *store
	// pid is 0 unless the command is running. unreapedPID outlasts it after Kill.
	pid, unreapedPID int
	exit             *process.Exit
	// tree holds its processes, if they share the task's limit.
	tree *procfs.Tree
}

func (h *thresholdHook) Start(largestPID int) error {
	task := h.store.state
	h.exit, h.tree = nil, nil
	pid, err := hook.StartOnThreshold(task, report.BuildRunningStatus(*task, task.SampledAt), largestPID)
	if err != nil {
		return fmt.Errorf("start the --on-threshold command: %w", err)
	}
	h.pid, h.unreapedPID = pid, pid
	task.ThresholdHookProcess, err = procfs.Identify(pid)
	if task.Backend.Enforcement == status.Inherited {
		h.tree = procfs.NewTree([]process.ID{task.ThresholdHookProcess})
	}
	if taskTree := h.store.backend.Tree; taskTree != nil {
		err = cmp.Or(err, taskTree.Exclude(pid))
	}
	return err
}

func (h *thresholdHook) Observe() (o policy.HookObservation, err error) {
	o.Ended, o.Exit = h.pid == 0, h.exit
	if o.Ended || h.tree == nil {
		return o, nil
	}
	err = h.tree.Refresh()
	for _, id := range h.tree.Known {
		memory, readErr := procfs.ReadMemory(id.PID)
		o.Usage += memory.UnreclaimableBytes()
		err = cmp.Or(err, readErr)
	}
	return o, err
}

// Kill kills the command's process group, and leaves the reaping to childExits.
func (h *thresholdHook) Kill() error {
	pid := h.pid
	h.pid, h.store.state.ThresholdHookProcess = 0, process.ID{}
	if pid == 0 {
		return nil
	}
	return signals.Send(unix.SIGKILL, -pid)
}

// recordExit is called when the command's shell has been reaped.
func (h *thresholdHook) recordExit(exit process.Exit) {
	h.exit, h.unreapedPID = &exit, 0
	if err := h.Kill(); err != nil {
		h.store.logger.Warn(err.Error())
	}
}
