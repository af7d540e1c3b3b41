package report

import (
	"strings"
	"testing"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
)

func TestAdviceAfterAnOOMDKillDependsOnTheUsage(t *testing.T) {
	for _, c := range []struct {
		usage, charged limits.Size
		advice         string
	}{
		{20, 20, "within its memory request"},
		{60, 60, "Raise --memory-request"},
		{20, 99, "working set does not fit"},
	} {
		before := limits.Sample{TaskUsage: c.usage * limits.MiB, UnreclaimableUsage: c.usage * limits.MiB, Anon: c.usage * limits.MiB, ChargedUsage: c.charged * limits.MiB}
		message, advice := buildMessage(state.Task{}, before, limits.Sample{OOMKills: 1, KilledByOOMD: true})
		if !strings.HasPrefix(message, "Was killed by systemd-oomd") || !strings.Contains(advice, c.advice) || strings.Contains(advice, "OOM killer") {
			t.Errorf("%d MiB used, %d MiB charged: message %q, advice %q; expected %q", c.usage, c.charged, message, advice, c.advice)
		}
	}
}
