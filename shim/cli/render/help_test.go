package render

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestHelpKeepsEachFlagInItsGroupAtEveryWidth(t *testing.T) {
	cmd := &cobra.Command{Use: "run", Short: "Run", Long: "Runs a task.", Example: "  run"}
	flags := []Flag{
		{"Limits", "-m, --memory SIZE", "the hard limit"},
		{"", "    --enforce auto|cgroup|sampled", strings.Repeat("word ", 30) + "last"},
		{"Results", "-q, --quiet", "no report"},
	}
	for _, columns := range []int{0, minWidth, 30, 60, 200} {
		help := FormatHelp(cmd, flags, Terminal{columns: columns})
		_, actual, _ := strings.Cut(strings.Join(strings.Fields(help), " "), "Runs a task. ")
		expected := "Limits: -m, --memory SIZE the hard limit --enforce auto|cgroup|sampled " + flags[1].Description + " Results: -q, --quiet no report"
		if actual != expected {
			t.Errorf("at %d columns:\n%s", columns, help)
		}
	}
}
