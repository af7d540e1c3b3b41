package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/shim"
	"github.com/oomshim/oomshim/shim/batch"
	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/status"
)

func newStatusCommand(stderr *render.Console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [--format report|table|json|csv] FILE|DIR...",
		Short: "Show the status of a task, or summarize a batch",
		Long: `For one FILE, prints the report of the task whose --status it is: its result or, while it runs, its memory usage and pressure. For several, prints a table with totals. A DIR stands for the statuses and running tasks in it. If a task's shim has died, this first terminates the task and writes its status.

The exit code is 0 whatever the tasks' results, and 125 if a status could not be read. The others are still printed.`,
		Example: `  # Show the report of a task
  oomshim status status.json

  # Summarize a batch, and export it for a spreadsheet
  oomshim status results/
  oomshim status --format csv results/ >results.csv

  # Read the usage of a running task from a script
  oomshim status --json status.json | jq .memory.use_bytes`,
		Args: validateArgs(cobra.MinimumNArgs(1)),
	}
	format := addFormatFlag(cmd, "output format; json is one status a line (default: report for one file, otherwise table)",
		reportFormat, tableFormat, jsonFormat, csvFormat)
	asJSON := cmd.Flags().Bool("json", false, "like --format json, but indented for one file")
	cmd.RunE = func(_ *cobra.Command, paths []string) error {
		if *asJSON && cmp.Or(format.selected, jsonFormat) != jsonFormat {
			return fmt.Errorf("--json conflicts with --format %s; omit one of them", format.selected)
		}
		isSingleFile := len(paths) == 1 && !batch.IsDirectory(paths[0])
		stderr.Plain = !isSingleFile // one countdown cannot represent several tasks
		entries, errs := batch.Read(paths, func(path string) (status.Status, error) { return readStatus(path, stderr) })
		stderr.Flush()
		terminal := render.DetectTerminal(syscall.Stdout)
		var output string
		switch {
		case len(entries) == 0 && len(errs) == 0:
			return fmt.Errorf("no status or running task in %q; name the directory of the --status files", strings.Join(paths, ", "))
		case len(entries) == 0:
		case isSingleFile && *asJSON && format.selected == "":
			output = string(entries[0].Status.MarshalIndent())
		case *asJSON:
			output = formatBatch(entries, jsonFormat, terminal)
		case isSingleFile && cmp.Or(format.selected, reportFormat) == reportFormat:
			output = render.FormatReport(entries[0].Status, terminal)
		default:
			output = formatBatch(entries, format.selected, terminal)
		}
		return printPartialOutput(output, errs, stderr)
	}
	return cmd
}

// readStatus returns the status or the running status at path, and recovers a stale task first.
func readStatus(path string, stderr *render.Console) (status.Status, error) {
	s, err := shim.ReadOrRecoverStatus(path, stderr)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("read status %q: no status and no running task; check the path, or use oomshim wait for a task that has not started", path)
	}
	return s, err
}

func formatBatch(entries []batch.Entry, format outputFormat, terminal render.Terminal) string {
	switch format {
	case reportFormat:
		return render.FormatReports(entries, terminal)
	case csvFormat:
		return render.FormatCSV(entries, time.Now())
	case jsonFormat:
		var lines strings.Builder
		for _, entry := range entries {
			lines.Write(entry.Status.MarshalLine())
		}
		return lines.String()
	default:
		return render.FormatSummary(entries, time.Now(), terminal)
	}
}
