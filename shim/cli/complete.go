package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/oomshim/oomshim/shim/control"
)

// addCompletions adds the completion command, and registers a completion for each flag's value.
func addCompletions(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if valueName, _ := pflag.UnquoteUsage(flag); valueName != "" {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, completeFlagValue(valueName)) // fails only for an unknown or repeated flag
			}
		})
	}
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Long = "Prints a script that completes commands, flags, their values and the ids of running tasks. The packages and make install already install these scripts."
	completion.Example = "  # Enable completion in this bash session\n  source <(oomshim completion bash)"
	exampleByShell := map[string]string{
		"bash": "source <(oomshim completion bash)", "fish": "oomshim completion fish | source",
		"zsh": "source <(oomshim completion zsh)", "powershell": "oomshim completion powershell | Out-String | Invoke-Expression",
	}
	for _, shell := range completion.Commands() {
		shell.Long = "Prints the completion script for " + shell.Name() + ". The shell's completion system must be loaded first."
		shell.Example = "  " + exampleByShell[shell.Name()]
	}
}

// completeFlagValue returns the completion for a value that the help calls valueName.
func completeFlagValue(valueName string) cobra.CompletionFunc {
	switch valueName {
	case "FILE", "FILE|-":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case "DIR":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	choices, ok := map[string]string{
		"SIZE": "128M|256M|512M|1G|2G|4G|8G|unlimited", "SIZE|N%|off": "70%|80%|90%|off", "N%": "25%|50%|75%|off",
		"D": "5s|30s|1m|10m|1h", "SIG": "TERM|INT|HUP|QUIT|USR1|USR2",
	}[valueName]
	if !ok && valueName == strings.ToLower(valueName) { // an enumeration, such as auto|cgroup|sampled
		choices = valueName
	}
	return cobra.FixedCompletions(strings.FieldsFunc(choices, func(r rune) bool { return r == '|' }), cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveKeepOrder)
}

// completeTask completes the ids of running tasks, or else a status path.
func completeTask(cmd *cobra.Command, args []string, prefix string) (ids []string, _ cobra.ShellCompDirective) {
	allUsers, _ := cmd.Flags().GetBool("all-users") // every command that takes a task has the flag
	registry, err := control.ReadRegistry(allUsers)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	tasks, _ := registry.List() // an unresponsive shim has no id to offer
	for _, task := range tasks {
		if id := task.Status.ID; strings.HasPrefix(id, prefix) && isShellSafe(id) && !slices.Contains(args, id) {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	slices.Sort(ids)
	return slices.Compact(ids), cobra.ShellCompDirectiveNoFileComp
}

// isShellSafe reports whether id needs no quoting. Cobra's completion scripts expand
// their candidates, so any other id could execute as shell code.
func isShellSafe(id string) bool {
	return !strings.HasPrefix(id, "-") && !strings.ContainsFunc(id, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.+,:@", r)
	})
}

// completeProgram completes the first argument from PATH, and the others as files.
func completeProgram(_ *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 || prefix == "" || strings.Contains(prefix, "/") {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for _, directory := range filepath.SplitList(os.Getenv("PATH")) {
		entries, _ := os.ReadDir(directory) // PATH may name missing directories
		for _, entry := range entries {
			if !entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
				names = append(names, entry.Name())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveDefault
}
