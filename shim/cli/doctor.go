package cli

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/backend"
	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/status"
)

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	var parent string
	cmd := &cobra.Command{
		Use:   "doctor [--json] [--parent CGROUP]",
		Short: "Show which enforcement is available, and how to improve it",
		Long:  "Shows the caller's cgroup, its inherited limit, what a graceful shutdown can rely on there, and the enforcement that run would select. If a better one is possible, it prints the command that enables it.",
		Example: `  # Show which enforcement is available
  oomshim doctor

  # Read it from a script
  oomshim doctor --json | jq -r .enforcement`,
		Args:              validateArgs(cobra.NoArgs),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			diagnosis := diagnoseEnvironment(backend.DetectEnvironment(parent))
			if asJSON {
				return json.MarshalEncode(jsontext.NewEncoder(os.Stdout, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true)), diagnosis)
			}
			_, err := fmt.Print(render.FormatDiagnosis(diagnosis))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the diagnosis as JSON")
	cmd.Flags().StringVar(&parent, "parent", "", "examine `CGROUP` instead of the caller's cgroup")
	return cmd
}

func diagnoseEnvironment(env *backend.Environment) render.Diagnosis {
	d := render.Diagnosis{Available: []status.Enforcement{status.Sampled}, NewScope: env.NeedsScope, Advice: env.ListSuggestions(limits.Unlimited)}
	d.RealTimePriority, d.MeasuresUnlimited = sched.CanUseRealTime(), env.CanMeasureWithoutCgroup()
	d.OOMGroup, d.FreeGraceMemoryBytes = env.ReadOOMGroup(), env.ReadFreeGraceMemory()
	if mode := env.SelectMode(limits.Unlimited); mode != "" {
		d.Enforcement = &mode
		d.Available = []status.Enforcement{mode, status.Sampled}
	}
	if env.Parent != nil {
		d.Cgroup = &env.Parent.Path
		d.CgroupVersion = new(1)
		if env.Parent.V2 {
			d.CgroupVersion = new(2)
		}
	}
	if env.Unit.Name != "" {
		d.Unit = &env.Unit.Name
	}
	if env.Ancestors.Limit != limits.Unlimited {
		d.InheritedLimitBytes = &env.Ancestors.Limit
	}
	if env.CgroupErr != nil {
		d.CgroupErr = new(env.CgroupErr.Error())
	}
	return d
}
