package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/config"
)

const runSyntax = "oomshim run -m SIZE -- COMMAND"

func printHelp(cmd *cobra.Command, _ []string) {
	cmd.DisableFlagsInUseLine = true
	fmt.Print(render.FormatHelp(cmd, describeFlags(cmd), render.DetectTerminal(syscall.Stdout)))
}

// describeFlags returns the documentation of cmd's flags, in declaration order.
func describeFlags(cmd *cobra.Command) (flags []render.Flag) {
	var previousGroup config.Group
	cmd.Flags().SortFlags = false
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		valueName, description := pflag.UnquoteUsage(flag)
		prefix := "    --"
		if flag.Shorthand != "" {
			prefix = "-" + flag.Shorthand + ", --"
		}
		setting := &config.Setting{Group: "General"}
		if value, ok := flag.Value.(config.FlagValue); ok {
			setting = value.Setting
		}
		entry := render.Flag{Syntax: strings.TrimRight(prefix+flag.Name+" "+valueName, " "), Description: description}
		if setting.Default != "" {
			entry.Description += " (default: " + setting.Default + ")"
		}
		if setting.Group != previousGroup {
			entry.StartsGroup = string(setting.Group)
		}
		previousGroup = setting.Group
		flags = append(flags, entry)
	})
	return flags
}

// NewManualCommand returns the root command, with each command's flags as Markdown in
// its Long text. Cobra's own list of flags has neither groups nor value names.
func NewManualCommand() *cobra.Command {
	root := newRootCommand(nil)
	addOtherCommands(root, nil)
	moveFlagsToLongText(root)
	return root
}

func moveFlagsToLongText(cmd *cobra.Command) {
	cmd.InitDefaultHelpFlag()
	cmd.DisableFlagsInUseLine = true
	cmd.Long += "\n\n# OPTIONS\n"
	for _, flag := range describeFlags(cmd) {
		if flag.StartsGroup != "" && cmd.Name() == "run" {
			cmd.Long += "\n### " + flag.StartsGroup + "\n"
		}
		cmd.Long += fmt.Sprintf("\n**%s**\n: %s\n", strings.TrimSpace(flag.Syntax), flag.Description)
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	for _, subcommand := range cmd.Commands() {
		moveFlagsToLongText(subcommand)
	}
}

// rejectUnknownCommand validates the arguments of the root command, which takes none.
func rejectUnknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			names = append(names, cmd.Name())
		}
	}
	return fmt.Errorf("unknown command %.80q; the nearest is %s; to run a program, use %s", args[0], config.FindNearest(args[0], names), runSyntax)
}

// wrapFlagError is wrapUsageError, with a hint for a flag of run that lacks its command.
func wrapFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && !cmd.HasParent() {
		for _, setting := range config.Settings {
			if name := unknown.GetSpecifiedName(); name == setting.Name || name == setting.Short {
				return fmt.Errorf("--%s is a flag of the run command; use %s", setting.Name, runSyntax)
			}
		}
	}
	return wrapUsageError(cmd, err)
}

// wrapUsageError adds a reference to cmd's help to err, and the nearest flag if err
// is about an unknown one. It returns nil for nil.
func wrapUsageError(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		name := cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()) // "-timeout" parses as shorthands
		err = fmt.Errorf("%w; the nearest is --%s", err, config.FindNearest(name, names))
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}
