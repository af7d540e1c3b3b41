package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/control"
)

// exitTerminated is the exit code of a forced update that terminated its task.
const exitTerminated exitCode = 1

func newUpdateCommand(stderr *render.Console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update [--force] [--all-users] TASK LIMIT-FLAG...",
		Short: "Change the limits of a running task",
		Long: `Changes the given limits of TASK, and keeps the others. It overrides the flags of run, and the latest update or --watch edit of a limit applies. ` + taskArgumentHelp + `

A memory limit that the task does not fit in is refused. With --force, the task has its grace period to shrink, and is otherwise terminated.

The exit code is 0 once the kernel has the new limits, 1 if --force terminated the task, and 125 on an error.`,
		Example: `  # Raise the memory limit of a task
  oomshim update render-42 -m 2G

  # Lower it, even if that terminates the task
  oomshim update render-42 -m 256M --force`,
		Args:              validateArgs(cobra.ExactArgs(1)),
		ValidArgsFunction: completeTask,
	}
	source := &config.Source{}
	for _, setting := range config.Settings {
		if setting.Group == config.GroupLimits || setting.Name == "term-at" {
			// The defaults of run do not apply: an omitted flag keeps its current value.
			setting.Help, _, _ = strings.Cut(setting.Help, " (default:")
			setting.Default = ""
			setting.Group = config.GroupLimits
			source.AddFlag(cmd.Flags(), &setting)
		}
	}
	force := cmd.Flags().Bool("force", false, "apply a limit that the task does not fit in")
	allUsers := addAllUsersFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		changes, err := parseLimitChanges(cmd, source)
		if err != nil {
			return err
		}
		finder, err := newTaskFinder(*allUsers, stderr)
		if err != nil {
			return err
		}
		task, err := finder.findTask(args[0])
		if err == nil {
			err = task.UpdateLimits(changes, *force)
		}
		if err == nil {
			return nil
		}
		err = fmt.Errorf("update %.200q: %w", args[0], err)
		if errors.Is(err, control.ErrTerminated) {
			stderr.Warn(err.Error())
			return exitTerminated
		}
		return err
	}
	return cmd
}

// parseLimitChanges returns the limits whose flags were given.
func parseLimitChanges(cmd *cobra.Command, source *config.Source) (limits.Changes, error) {
	parsed, err := source.ParseLimits(nil)
	changes := limits.Changes{
		Memory:     keepIfChanged(cmd, "memory", parsed.Memory),
		Request:    keepIfChanged(cmd, "memory-request", parsed.Request),
		Swap:       keepIfChanged(cmd, "swap", parsed.Swap),
		TermAt:     keepIfChanged(cmd, "term-at", parsed.TermAt),
		CPUs:       keepIfChanged(cmd, "cpus", parsed.CPUs),
		CPURequest: keepIfChanged(cmd, "cpu-request", parsed.CPURequest),
		Pids:       keepIfChanged(cmd, "pids", parsed.Pids),
	}
	if err == nil && changes == (limits.Changes{}) {
		err = wrapUsageError(cmd, errors.New("no limit to change; give one, as in: oomshim update TASK -m 1G"))
	}
	return changes, err
}

func keepIfChanged[T any](cmd *cobra.Command, flagName string, value T) *T {
	if !cmd.Flags().Changed(flagName) {
		return nil
	}
	return &value
}
