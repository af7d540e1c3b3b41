package cli

import (
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/config"
)

func TestEveryCommandHasDescriptionAndExample(t *testing.T) {
	root := newRootCommand(nil)
	addOtherCommands(root, nil)
	for _, cmd := range append(root.Commands(), root) {
		if !cmd.Hidden && (cmd.Long == "" || !strings.Contains(cmd.Example, cmd.CommandPath())) {
			t.Errorf("%s has no description or no example", cmd.CommandPath())
		}
	}
}

func TestDescribeFlagsListsEachSettingInItsGroup(t *testing.T) {
	flags := describeFlags(newRunCommand(nil))
	if len(flags) != len(config.Settings) {
		t.Fatalf("%d flags, expected %d", len(flags), len(config.Settings))
	}
	var group string
	for i, flag := range flags {
		setting := config.Settings[i]
		if flag.StartsGroup != "" {
			group = flag.StartsGroup
		}
		if group != string(setting.Group) || !strings.HasSuffix(flag.Syntax, strings.TrimSpace("--"+setting.Name+" "+setting.Arg)) {
			t.Errorf("%q is in group %q, expected --%s in %q", flag.Syntax, group, setting.Name, setting.Group)
		}
	}
}

func TestUsageErrorsGiveAHintOnOneLine(t *testing.T) {
	for commandLine, expected := range map[string]string{
		"-m 64M true":       "--memory is a flag of the run command; use oomshim run -m SIZE -- COMMAND",
		"--grace=1s -- cat": "--grace is a flag of the run command",
		"stats":             `unknown command "stats"; the nearest is status`,
		"python3 job.py":    "to run a program, use oomshim run",
		"--verison":         "the nearest is --version; see oomshim --help",
		"doctor --memory 1": "unknown flag: --memory; the nearest is",
	} {
		root := newRootCommand(nil)
		addOtherCommands(root, nil)
		root.SetArgs(strings.Fields(commandLine))
		err := root.Execute()
		if err == nil || !strings.Contains(err.Error(), expected) || strings.ContainsAny(err.Error(), "\t\n") {
			t.Errorf("oomshim %s: error %q, expected one line with %q", commandLine, err, expected)
		}
	}
}
