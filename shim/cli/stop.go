package cli

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/control"
)

func newStopCommand(stderr *render.Console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop [--all-users] TASK...",
		Short: "Terminate running tasks gracefully",
		Long: `Terminates each TASK as SIGTERM to its shim does: it gets its termination signal, and SIGKILL after its grace period. ` + taskArgumentHelp + `

The exit code is 0 once every task has finished and its status is written, and 125 on an error. An error for one task does not affect the others.`,
		Example: `  # Stop a task by its id, and another by its status path
  oomshim stop render-42 results/7.json`,
		Args:              validateArgs(cobra.MinimumNArgs(1)),
		ValidArgsFunction: completeTask,
	}
	allUsers := addAllUsersFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, names []string) error {
		finder, err := newTaskFinder(*allUsers, stderr)
		if err != nil {
			return err
		}
		stderr.Plain = true // one countdown cannot represent several tasks
		return printPartialOutput("", stopTasks(finder, slices.Compact(slices.Sorted(slices.Values(names)))), stderr)
	}
	return cmd
}

// stopTasks stops the named tasks concurrently, so that their grace periods overlap. It finds
// all of them first, because the load of many terminations would make the lookups time out.
func stopTasks(finder taskFinder, names []string) []error {
	tasks, errs := make([]control.Task, len(names)), make([]error, len(names))
	var lookups errgroup.Group
	lookups.SetLimit(control.MaxConcurrentQueries)
	for i, name := range names {
		lookups.Go(func() error {
			tasks[i], errs[i] = finder.findTask(name)
			return nil
		})
	}
	_ = lookups.Wait() // the errors are in errs
	var stops sync.WaitGroup
	for i, task := range tasks {
		if errs[i] == nil {
			stops.Go(func() { errs[i] = task.Stop() })
		}
	}
	stops.Wait()
	var failures []error
	for i, err := range errs {
		if err != nil && !errors.Is(err, errTaskFinished) {
			failures = append(failures, fmt.Errorf("stop %.200q: %w", names[i], err))
		}
	}
	return failures
}
