package render

import (
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/width"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

// EscapeControlChars replaces each non-graphic character with its Go escape sequence.
func EscapeControlChars(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}

// escapeLines is EscapeControlChars, except that it keeps newlines.
func escapeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = EscapeControlChars(line)
	}
	return strings.Join(lines, "\n")
}

// displayWidth returns the number of terminal columns that escaped text occupies.
func displayWidth(text string) (columns int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me): // combining marks have no width
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			columns += 2
		default:
			columns++
		}
	}
	return columns
}

// splitAtWidth splits text after the longest prefix that fits in columns.
func splitAtWidth(text string, columns int) (prefix, rest string) {
	for i, r := range text {
		columns -= displayWidth(string(r))
		if columns < 0 {
			return text[:i], text[i:]
		}
	}
	return text, ""
}

// truncateText escapes text, and ends it with "..." if it does not fit in columns.
func truncateText(text string, columns int) string {
	text = EscapeControlChars(text)
	if displayWidth(text) <= columns {
		return text
	}
	prefix, _ := splitAtWidth(text, columns-3)
	return prefix + "..."
}

func padRight(text string, columns int) string {
	return text + strings.Repeat(" ", max(columns-displayWidth(text), 0))
}

// wrapText breaks escaped text between words, and inside a word that is wider than columns.
func wrapText(text string, columns int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && displayWidth(lines[last]+" "+word) <= columns {
			lines[last] += " " + word
			continue
		}
		for word != "" {
			line, rest := splitAtWidth(word, max(columns, 2)) // a character is at most 2 wide
			lines = append(lines, line)
			word = rest
		}
	}
	return lines
}

func formatSize(bytes int64) string { return limits.Size(bytes).String() }

// formatSeconds clamps seconds, which may come from any file, to the range of a Duration.
func formatSeconds(seconds float64) string {
	const century = 100 * 365 * 24 * 3600
	return status.FormatDuration(time.Duration(min(max(seconds, 0), century) * float64(time.Second)).Round(time.Millisecond))
}

// formatCommand joins the arguments of command, in shell quotes where they are ambiguous.
func formatCommand(command []string) string {
	words := slices.Clone(command)
	for i, arg := range command {
		if arg == "" || strings.ContainsAny(arg, " \t\n'\"\\$`|&;<>()*?") {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
