package cli

import (
	"testing"

	"github.com/spf13/pflag"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/config"
)

// A setting that joins the Limits group becomes a flag of update, and must not be ignored there.
func TestEveryLimitFlagOfUpdateChangesALimit(t *testing.T) {
	newUpdateCommand(nil).Flags().VisitAll(func(flag *pflag.Flag) {
		if _, isSetting := flag.Value.(config.FlagValue); !isSetting {
			return
		}
		cmd := newUpdateCommand(nil)
		cmd.Flag(flag.Name).Changed = true
		if changes, err := parseLimitChanges(cmd, &config.Source{}); err != nil || changes == (limits.Changes{}) {
			t.Errorf("--%s gives the changes %+v, error %v", flag.Name, changes, err)
		}
	})
}
