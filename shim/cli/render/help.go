package render

import (
	"strings"

	"github.com/spf13/cobra"
)

// Flag is the documentation of one flag. StartsGroup is the heading that precedes it, if any.
type Flag struct{ StartsGroup, Syntax, Description string }

// FormatHelp returns the help of cmd, with the examples first. It is wrapped for a pager too.
func FormatHelp(cmd *cobra.Command, flags []Flag, terminal Terminal) string {
	r := &renderer{Terminal: terminal}
	r.writeDefinition("", cmd.Short+".", 0)
	r.writeCodeSection("Examples", cmd.Example)
	if cmd.HasAvailableSubCommands() {
		r.writeCodeSection("Usage", indent+cmd.CommandPath()+" COMMAND")
	} else {
		r.writeCodeSection("Usage", indent+cmd.UseLine())
	}
	for paragraph := range strings.SplitSeq(strings.TrimSpace(cmd.Long), "\n\n") {
		r.writeLine()
		r.writeDefinition("", paragraph, 0)
	}
	if cmd.HasAvailableSubCommands() {
		r.writeTitle("Commands")
	}
	for _, subcommand := range cmd.Commands() {
		if subcommand.IsAvailableCommand() {
			r.writeDefinition(indent+subcommand.Name(), subcommand.Short, 14)
		}
	}
	for _, flag := range flags {
		if flag.StartsGroup != "" {
			r.writeTitle(flag.StartsGroup)
		}
		r.writeDefinition(indent+flag.Syntax, flag.Description, 29)
	}
	return r.out.String()
}

func (r *renderer) writeTitle(title string) {
	r.writeLine()
	r.writeLine(span{bold, title + ":"})
}

// writeCodeSection does not wrap code, so that it can be copied. It omits an empty section.
func (r *renderer) writeCodeSection(title, code string) {
	if code != "" {
		r.writeTitle(title)
	}
	for line := range strings.Lines(code) {
		lineStyle := plain
		if strings.HasPrefix(line, indent+"#") {
			lineStyle = faint
		}
		r.writeLine(span{lineStyle, strings.TrimSuffix(line, "\n")})
	}
}

// writeDefinition wraps description from column on: beside term if that fits, or else below it.
func (r *renderer) writeDefinition(term, description string, column int) {
	if r.isNarrow() && term != "" {
		term = indent + strings.TrimSpace(term)
		column = 3 * len(indent)
	}
	if term != "" && displayWidth(term+indent) > column {
		r.writeLine(span{plain, term})
		term = ""
	}
	for _, line := range wrapText(description, r.textWidth()-column) {
		r.writeLine(span{plain, padRight(term, column) + line})
		term = ""
	}
}
