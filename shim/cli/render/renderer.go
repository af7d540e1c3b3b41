// Package render formats reports, help and messages for terminals and logs. It
// escapes the control characters of all text that it writes.
package render

import "strings"

// style is the parameter of an SGR escape sequence.
type style string

const (
	plain   style = ""
	bold    style = "1"
	faint   style = "2"
	red     style = "31"
	green   style = "32"
	yellow  style = "33"
	magenta style = "35"
	cyan    style = "36"
)

const (
	indent = "  "
	// labelWidth is the width of the longest section label plus a gap.
	labelWidth = 10
)

// span is text in one style.
type span struct {
	style style
	text  string
}

// renderer lays out text for a Terminal. All text passes through writeLine.
type renderer struct {
	Terminal
	out strings.Builder
	// sectionLabel is written with the next row, so an empty section is omitted.
	sectionLabel string
}

// writeLine escapes spans, and writes them as one line.
func (r *renderer) writeLine(spans ...span) {
	for _, s := range spans {
		text := EscapeControlChars(s.text)
		if r.color && s.style != plain && strings.TrimSpace(text) != "" {
			text = "\x1b[" + string(s.style) + "m" + text + "\x1b[0m"
		}
		r.out.WriteString(text)
	}
	if r.raw {
		r.out.WriteByte('\r')
	}
	r.out.WriteByte('\n')
}

// writeClippedLine is writeLine without the text that exceeds a terminal's textWidth.
func (r *renderer) writeClippedLine(spans ...span) {
	remaining := r.textWidth()
	for i := 0; i < len(spans) && r.isInteractive(); i++ {
		spans[i].text, _ = splitAtWidth(EscapeControlChars(spans[i].text), remaining)
		remaining -= displayWidth(spans[i].text)
	}
	r.writeLine(spans...)
}

// wrapOnTerminal keeps text on one line in a file or a pipe, so that grep can match it.
func (r *renderer) wrapOnTerminal(text string, width int) []string {
	if !r.isInteractive() {
		return []string{text}
	}
	return wrapText(EscapeControlChars(text), width)
}

func (r *renderer) writeParagraph(s style, text string) {
	for _, line := range r.wrapOnTerminal(text, r.textWidth()-len(indent)) {
		r.writeLine(span{s, indent + line})
	}
}

// rowWidth is the width available to the spans of writeRow.
func (r *renderer) rowWidth() int {
	if r.isNarrow() {
		return r.textWidth() - 2*len(indent)
	}
	return r.textWidth() - len(indent) - labelWidth
}

// writeRow writes one line of the current section.
func (r *renderer) writeRow(spans ...span) {
	if r.sectionLabel != "" {
		r.writeLine()
	}
	if r.sectionLabel != "" && r.isNarrow() {
		r.writeLine(span{bold, indent + r.sectionLabel})
		r.sectionLabel = ""
	}
	prefix := padRight(indent+r.sectionLabel, r.textWidth()-r.rowWidth())
	r.sectionLabel = ""
	r.writeClippedLine(append([]span{{bold, prefix}}, spans...)...)
}

// writeEntry writes rows in which text wraps beside key. It writes nothing for an empty text.
func (r *renderer) writeEntry(key span, text string) {
	if text == "" {
		return
	}
	for _, line := range r.wrapOnTerminal(text, r.rowWidth()-displayWidth(key.text)) {
		r.writeRow(key, span{plain, line})
		key.text = padRight("", displayWidth(key.text))
	}
}
