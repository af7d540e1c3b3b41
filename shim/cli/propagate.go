package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/propagate"
	"github.com/oomshim/oomshim/shim/status"
)

// propagateOOM is the last step of a run, because its OOM kill may kill this process too.
func propagateOOM(mode config.PropagateOOM, result status.Status, stderr *render.Console) {
	if mode == config.PropagateNever || !policy.IsHiddenOOM(result) {
		return
	}
	force := mode == config.PropagateAlways
	plan, err := propagate.NewPlan(force)
	if err == nil {
		stderr.Debug("causing an OOM kill in " + plan.Dir)
		stderr.Flush()
		err = plan.Run()
	}
	if err == nil {
		return
	}
	message := fmt.Sprintf("--propagate-oom %s caused no OOM kill: %v", mode, err)
	if force {
		stderr.Warn(message)
	} else {
		stderr.Debug(message)
	}
}

func newVictimCommand() *cobra.Command {
	return &cobra.Command{Use: propagate.VictimCommand, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
		return propagate.RunVictim(args[0])
	}}
}
