package shim

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/policy"
)

const escapeProblem = "A process left the task's cgroup, and its limits no longer applied. " +
	"Do not start a scope or a login session from the task; under systemd on cgroup v1, run oomshim in a unit with Delegate=yes."

// recordEscape notes whether a process of a task that has exited ran outside the task's
// cgroup. It must follow recordResourceUsage.
func (c *childExits) recordEscape() {
	task, backend := c.store.state, c.store.backend
	task.LeftCgroup = backend.HasMainProcessEscaped()
	if !task.LeftCgroup && policy.MayHaveExceededLimit(task) {
		var usage unix.Rusage
		_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage)
		var err error
		task.LeftCgroup, err = backend.HasUncountedFaults(usage.Minflt - c.initialUsage.Minflt)
		if err != nil {
			task.AddProblem(fmt.Sprintf("Whether the task stayed in its cgroup is unknown: %v.", err))
		}
	}
	if task.LeftCgroup {
		task.AddProblem(escapeProblem)
	}
}
