package cli

import (
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/control"
)

func newListCommand(stderr *render.Console) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [--format table|json|prometheus] [--all-users]",
		Aliases: []string{"ls", "ps"},
		Short:   "List the running tasks",
		Long: `Lists this user's running tasks, oldest first: id, age, unreclaimable memory usage, limit, CPU time and command. A task is listed once it is 200 ms old. No daemon and no flag at launch is needed.

The exit code is 125 if a shim did not respond within 1 s. The other tasks are still listed.`,
		Example: `  # List the running tasks
  oomshim list

  # Print the ids of those that use more than 1 GiB
  oomshim list --format json | jq -r 'select(.memory.use_bytes > 1073741824).id'

  # Export every user's tasks as metrics
  sudo oomshim list --all-users --format prometheus`,
		Args:              validateArgs(cobra.NoArgs),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	format := addFormatFlag(cmd, "output format; json is one running status a line (default: table)", tableFormat, jsonFormat, prometheusFormat)
	allUsers := addAllUsersFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		registry, err := control.ReadRegistry(*allUsers)
		if err != nil {
			return err
		}
		tasks, errs := registry.List()
		var output string
		switch format.selected {
		case jsonFormat:
			output = render.FormatTaskLines(tasks)
		case prometheusFormat:
			output = render.FormatMetrics(tasks, len(errs))
		default:
			output = render.FormatTaskTable(tasks, *allUsers, time.Now(), render.DetectTerminal(syscall.Stdout))
		}
		return printPartialOutput(output, errs, stderr)
	}
	return cmd
}

func addAllUsersFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("all-users", false, "include other users' tasks; requires root")
}
