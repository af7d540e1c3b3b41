package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/shim"
	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/status"
)

func newWaitCommand(stderr *render.Console) *cobra.Command {
	var timeoutText string
	cmd := &cobra.Command{
		Use:   "wait [--timeout D] FILE...",
		Short: "Wait for tasks to finish",
		Long: `Blocks until each FILE contains a status. A task need not have started yet, and a provisional status does not count. If a task's shim has died, this terminates the task and writes its status.

The exit code is the first nonzero exit code of the tasks, in argument order; 124 on the timeout; and 125 on an error.`,
		Example: `  # Wait up to ten minutes for two tasks
  oomshim wait --timeout 10m a.json b.json`,
		Args: validateArgs(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, paths []string) error {
			var deadline <-chan time.Time
			if cmd.Flags().Changed("timeout") {
				timeout, err := config.ParseDuration(timeoutText)
				if err != nil {
					return fmt.Errorf("--timeout %q: %w", timeoutText, err)
				}
				deadline = time.After(timeout)
			}
			stderr.Plain = true // one countdown cannot represent several tasks
			codeByPath, err := shim.Wait(paths, deadline, stderr)
			if errors.Is(err, shim.ErrWaitTimeout) {
				stderr.PrintMessage(err.Error())
				return exitCode(status.ExitTimeout)
			}
			for _, path := range paths {
				if err == nil && codeByPath[path] != 0 {
					return exitCode(codeByPath[path])
				}
			}
			return err
		},
	}
	cmd.Flags().StringVar(&timeoutText, "timeout", "", "exit with code 124 after `D`")
	return cmd
}

func newRecoverCommand(stderr *render.Console) *cobra.Command {
	var parent string
	cmd := &cobra.Command{
		Use:   "recover [--parent CGROUP]",
		Short: "Terminate the tasks of dead shims, and remove their cgroups",
		Long: `Finds the cgroups of dead shims, terminates their tasks, writes their statuses and removes the cgroups. It never affects a task whose shim is alive.

The exit code is 125 if a task could not be recovered.`,
		Example: `  # Recover every task that this user may
  oomshim recover

  # Search below one cgroup only
  oomshim recover --parent /batch`,
		Args:              validateArgs(cobra.NoArgs),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			stderr.Plain = true // one countdown cannot represent several tasks
			var code exitCode
			err := shim.Recover(parent, stderr, func(task shim.Recovered) {
				switch {
				case task.Err != nil:
					stderr.Warn(fmt.Sprintf("recover %s: %v", task.Cgroup, task.Err))
					code = status.ExitShim
				case task.StatusPath != "":
					fmt.Println(render.EscapeControlChars("removed " + task.Cgroup + ", and wrote " + task.StatusPath))
				default:
					fmt.Println(render.EscapeControlChars("removed " + task.Cgroup))
				}
			})
			return cmp.Or[error](err, code)
		},
	}
	cmd.Flags().StringVar(&parent, "parent", "", "search only below `CGROUP` (default: all cgroups)")
	return cmd
}
