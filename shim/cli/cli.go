// Package cli defines the commands of oomshim. Package render formats their output.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/status"
)

// exitCode is the error of a command that has already printed its result. It may be 0.
type exitCode int

func (code exitCode) Error() string { return fmt.Sprintf("exit status %d", int(code)) }

// Main runs the command line args, and returns the exit code.
func Main(args []string) int {
	stderr := &render.Console{}
	defer stderr.Flush()
	root := newRootCommand(stderr)
	if len(args) > 0 && args[0] == "run" { // the other commands would only add to the launch time
		root.CompletionOptions.DisableDefaultCmd = true
	} else {
		addOtherCommands(root, stderr)
	}
	root.SetArgs(args)
	err := root.Execute()
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
		return int(code)
	}
	stderr.PrintMessage(err.Error())
	return status.ExitShim
}

func newRootCommand(stderr *render.Console) *cobra.Command {
	var showVersion bool
	root := &cobra.Command{
		Use:   "oomshim",
		Short: "Run a task under a memory limit, with a graceful shutdown before the OOM killer",
		Long: `At a memory limit, the kernel's OOM killer sends SIGKILL without warning. oomshim sends SIGTERM shortly before the limit, leaves the task time and memory for a graceful shutdown, and records the result in a JSON status file.

Each command has its own --help.`,
		Example: `  # Run a task in 256 MiB, and record its result
  oomshim run -m 256M -s status.json -- java -jar app.jar

  # Show its status, during or after the run
  oomshim status status.json

  # List the running tasks, and raise the limit of one
  oomshim list
  oomshim update render-42 -m 1G

  # Show which enforcement is available
  oomshim doctor`,
		Args:          validateArgs(rejectUnknownCommand),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !showVersion {
				return cmd.Help()
			}
			_, err := fmt.Println("oomshim", Version())
			return err
		},
	}
	// Cobra's Version field would make every launch read the build information.
	root.Flags().BoolVar(&showVersion, "version", false, "print the version")
	root.SetHelpFunc(printHelp)
	root.SetFlagErrorFunc(wrapFlagError)
	root.AddCommand(newRunCommand(stderr))
	return root
}

// addOtherCommands adds every command but run, and the completions.
func addOtherCommands(root *cobra.Command, stderr *render.Console) {
	root.AddCommand(newStatusCommand(stderr), newWaitCommand(stderr), newRecoverCommand(stderr),
		newListCommand(stderr), newStopCommand(stderr), newUpdateCommand(stderr), newDoctorCommand(), newWatchdogCommand(stderr), newVictimCommand())
	addCompletions(root)
}

// validateArgs makes the errors of validate usage errors.
func validateArgs(validate cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error { return wrapUsageError(cmd, validate(cmd, args)) }
}

// version is set by the linker in a release build.
var version string

// Version returns the release version, or else the one that go build recorded.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, info.Main.Version, "(devel)")
	}
	return cmp.Or(version, "(devel)")
}
