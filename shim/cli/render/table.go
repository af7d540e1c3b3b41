package render

import (
	"slices"
	"strings"
)

const (
	columnGap = "  "
	// minTextWidth is the width to which a text column shrinks before columns are dropped.
	minTextWidth = 10
	// maxPaddedWidth keeps one long cell from widening every row of a file or a pipe.
	maxPaddedWidth = 48
	unknownCell    = "-"
)

type columnKind int

const (
	numberColumn columnKind = iota // aligned right, and never truncated
	textColumn                     // truncated at the end
	pathColumn                     // truncated at the start, to keep the file name
)

type column struct {
	header string
	kind   columnKind
}

// writeTable writes a header and rows. On a terminal it truncates text, and then drops
// columns from the right, until each row fits on one line. Elsewhere it omits nothing.
func (r *renderer) writeTable(columns []column, rows [][]span) {
	header := make([]span, len(columns))
	for i, c := range columns {
		header[i] = span{bold, c.header}
	}
	rows = append([][]span{header}, rows...)
	widths := make([]int, len(columns))
	for _, row := range rows {
		for i := range row {
			row[i].text = EscapeControlChars(row[i].text)
			widths[i] = max(widths[i], displayWidth(row[i].text))
		}
	}
	if r.isInteractive() {
		widths = fitColumnWidths(columns, widths, r.columns-1)
	}
	for _, row := range rows {
		spans := make([]span, 0, 2*len(widths))
		for i, width := range widths {
			spans = append(spans, span{row[i].style, r.formatTableCell(row[i].text, columns[i].kind, width)}, span{plain, columnGap})
		}
		for len(spans) > 1 && strings.TrimSpace(spans[len(spans)-1].text) == "" {
			spans = spans[:len(spans)-1]
		}
		last := &spans[len(spans)-1]
		last.text = strings.TrimRight(last.text, " ")
		r.writeLine(spans...)
	}
}

func (r *renderer) formatTableCell(text string, kind columnKind, width int) string {
	switch {
	case kind == numberColumn:
		return padRight("", width-displayWidth(text)) + text
	case !r.isInteractive():
		return padRight(text, min(width, maxPaddedWidth))
	case kind == pathColumn && displayWidth(text) > width:
		// One extra column is removed, in case the split falls inside a wide character.
		_, suffix := splitAtWidth(text, displayWidth(text)-width+len("...")+1)
		text = "..." + suffix
	}
	return padRight(truncateText(text, width), width)
}

// fitColumnWidths returns the widths of as many leading columns as fit in available.
func fitColumnWidths(columns []column, naturalWidths []int, available int) (widths []int) {
	available += len(columnGap) // the last column has no gap
	for i, width := range naturalWidths {
		if columns[i].kind != numberColumn {
			width = min(width, minTextWidth)
		}
		if width+len(columnGap) > available {
			break
		}
		available -= width + len(columnGap)
		widths = append(widths, width)
	}
	// The truncated columns share the remaining width equally.
	for available > 0 && !slices.Equal(widths, naturalWidths[:len(widths)]) {
		for i := range widths {
			if available > 0 && widths[i] < naturalWidths[i] {
				widths[i]++
				available--
			}
		}
	}
	return widths
}

func formatSizeCell(bytes *int64) span {
	if bytes == nil {
		return span{faint, unknownCell}
	}
	return span{plain, formatSize(*bytes)}
}

func formatSecondsCell(seconds *float64) span {
	if seconds == nil {
		return span{faint, unknownCell}
	}
	return span{plain, formatSeconds(*seconds)}
}
