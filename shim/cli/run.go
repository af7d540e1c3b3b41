package cli

import (
	"cmp"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/shim"
	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
)

func newRunCommand(stderr *render.Console) *cobra.Command {
	source := &config.Source{}
	cmd := &cobra.Command{
		Use:   "run [flags] [--] COMMAND [ARG...]",
		Short: "Run one task under a memory limit",
		Long: `Runs COMMAND and its descendants as one task. When its unreclaimable memory usage reaches the threshold, slightly below the limit, the task gets SIGTERM, and after the grace period SIGKILL. Flag parsing stops at the first argument that is not a flag.

Sizes are binary: 512M, 512MB and 512Mi are equal. Durations are written as 500ms, 1m30s, 2d, HH:MM:SS or a number of seconds.

The exit code is the command's own, or 137 for an OOM termination, 124 for the timeout, 125 for an error in oomshim, 126 if the command is not executable and 127 if it is not found.`,
		Example: `  # Run a task in 256 MiB, and record its result
  oomshim run -m 256M -s status.json -- java -jar app.jar

  # Measure the limit that a task needs
  oomshim run -m unlimited -v -- make -j4

  # Send SIGTERM earlier, and allow a longer graceful shutdown
  oomshim run -m 4G --term-at 80% --grace 30s -- python3 train.py

  # Dump a JVM's heap at the threshold, before it gets SIGTERM
  oomshim run -m 1G --on-threshold \
    'jcmd $OOMSHIM_PID GC.heap_dump heap.hprof' -- java -Xmx1g -jar app.jar

  # Read the settings from a file, and apply changes to its limits
  oomshim run --spec task.json --watch`,
		ValidArgsFunction: completeProgram,
		RunE: func(_ *cobra.Command, args []string) error {
			source.Command = args
			return runTask(source, nil, stderr)
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return runTask(source, wrapUsageError(cmd, err), stderr) })
	source.AddFlags(cmd.Flags())
	return cmd
}

// runTask runs the task of source. For a parseErr or invalid settings it reports a TASK_ERROR status instead.
func runTask(source *config.Source, parseErr error, stderr *render.Console) error {
	task, loadErr := source.Load()
	stderr.Quiet, stderr.Verbose = task.Quiet, task.Verbose
	if task.HasExplicitID {
		stderr.TaskID = task.ID
	}
	if err := cmp.Or(parseErr, loadErr); err != nil {
		return reportOutcome(shim.ReportInvalidConfig(task, err, stderr), stderr)
	}
	outcome := shim.Run(task, source, stderr)
	code := reportOutcome(outcome, stderr)
	propagateOOM(task.PropagateOOM, outcome.Status, stderr)
	return code
}

// reportOutcome prints outcome, and returns the shim's exit code.
func reportOutcome(outcome shim.Outcome, stderr *render.Console) exitCode {
	code := *outcome.Status.ExitCode
	stderr.PrintResult(outcome.Status)
	if outcome.WriteErr != nil {
		stderr.PrintMessage(outcome.WriteErr.Error() + "; the status follows")
		stderr.PrintRaw(string(outcome.Status.MarshalLine()))
		code = cmp.Or(code, status.ExitShim)
	}
	if outcome.Interrupted { // a shell aborts a loop only if its child was killed by SIGINT
		stderr.Flush()
		signals.RaiseWithDefaultAction(syscall.SIGINT)
	}
	return exitCode(code)
}

func newWatchdogCommand(stderr *render.Console) *cobra.Command {
	return &cobra.Command{Use: shim.WatchdogCommand, Hidden: true, RunE: func(*cobra.Command, []string) error {
		stderr.Plain = true // the shell is showing its prompt again
		outcome, recovered, err := shim.RunWatchdog(func(task state.Task) shim.Logger {
			stderr.Quiet, stderr.Verbose = task.Quiet, task.Verbose
			if task.HasExplicitID {
				stderr.TaskID = task.ID
			}
			return stderr
		})
		if !recovered {
			return err
		}
		_ = reportOutcome(outcome, stderr) // the task's exit code is not the watchdog's
		return nil
	}}
}
