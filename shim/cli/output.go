package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/status"
)

type outputFormat string

const (
	reportFormat     outputFormat = "report"
	tableFormat      outputFormat = "table"
	jsonFormat       outputFormat = "json"
	csvFormat        outputFormat = "csv"
	prometheusFormat outputFormat = "prometheus"
)

// formatFlag is the pflag.Value of --format. selected is empty if the flag was not given.
type formatFlag struct {
	selected  outputFormat
	supported []outputFormat
}

func addFormatFlag(cmd *cobra.Command, help string, supported ...outputFormat) *formatFlag {
	flag := &formatFlag{supported: supported}
	cmd.Flags().Var(flag, "format", help)
	return flag
}

func (f *formatFlag) String() string { return string(f.selected) }

func (f *formatFlag) Type() string {
	names := make([]string, len(f.supported))
	for i, format := range f.supported {
		names[i] = string(format)
	}
	return strings.Join(names, "|")
}

func (f *formatFlag) Set(text string) error {
	if !slices.Contains(f.supported, outputFormat(text)) {
		return fmt.Errorf("expected one of %s", f.Type())
	}
	f.selected = outputFormat(text)
	return nil
}

// printPartialOutput writes output to stdout, and then each of errs to stderr.
func printPartialOutput(output string, errs []error, stderr *render.Console) error {
	if _, err := os.Stdout.WriteString(output); err != nil {
		errs = append(errs, err)
	}
	var code exitCode
	for _, err := range errs {
		stderr.Warn(err.Error())
		code = status.ExitShim
	}
	return code
}
