package render

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/oomshim/oomshim/shim/status"
)

const (
	chartRows      = 8
	axisLabelWidth = len("1023 MiB")
)

// gridline is a labelled level of the chart. The one for the peak has no name and is not drawn.
type gridline struct {
	name   string
	bytes  int64
	stroke span
}

// listGridlines returns the gridlines for the limits that are set, highest first.
func (r *renderer) listGridlines(s status.Status) (gridlines []gridline) {
	m := s.Memory
	add := func(name string, bytes *int64, stroke span) {
		if bytes != nil && *bytes > 0 {
			gridlines = append(gridlines, gridline{name, *bytes, stroke})
		}
	}
	if valueOrZero(s.Termination).GraceMemoryUsedBytes > 0 && m.LimitBytes != nil && m.GraceMemoryBytes != nil {
		add("+ grace", new(*m.LimitBytes+*m.GraceMemoryBytes), span{magenta, r.selectGlyph("┄", "~")})
	}
	add("limit", m.EffectiveLimitBytes(), span{red, r.selectGlyph("━", "=")})
	add("threshold", m.TermAtBytes, span{yellow, r.selectGlyph("╌", "-")})
	return gridlines
}

// writeChart draws unreclaimable usage over time.
func (r *renderer) writeChart(s status.Status) {
	m := s.Memory
	if m.History == nil || len(m.History.Bytes) < 2 || slices.Max(m.History.Bytes) <= 0 {
		return
	}
	gridlines := r.listGridlines(s)
	peak := slices.Max(m.History.Bytes)
	top := peak
	var legend []span
	for _, line := range gridlines {
		top = max(top, line.bytes)
		legend = append(legend, span{line.stroke.style, indent + strings.Repeat(line.stroke.text, 2) + " " + line.name})
	}
	// A gridline runs through the middle of its row, so top maps to the middle of the last row.
	toHeight := func(bytes int64) float64 { return float64(bytes) / float64(top) * (chartRows - 0.5) }
	var gridlineByRow [chartRows]gridline
	gridlineByRow[int(toHeight(peak))].bytes = peak
	for _, line := range gridlines {
		row := int(toHeight(line.bytes))
		for row > 0 && gridlineByRow[row].name != "" { // close gridlines take adjacent rows
			row--
		}
		gridlineByRow[row] = line
	}
	plotWidth := r.textWidth() - len(indent) - axisLabelWidth - len(" |")
	if !r.isNarrow() {
		plotWidth -= len(" threshold")
	}
	r.writeLine()
	for row, line := range slices.Backward(gridlineByRow[:]) {
		spans := r.formatAxis(line)
		for _, bytes := range resampleMax(m.History.Bytes, plotWidth) {
			spans = appendSpan(spans, r.formatCell(bytes, toHeight(bytes)-float64(row), line))
		}
		if last := &spans[len(spans)-1]; line.name == "" {
			last.text = strings.TrimRight(last.text, " ")
		} else if !r.isNarrow() {
			spans = append(spans, span{line.stroke.style, " " + line.name})
		}
		r.writeLine(spans...)
	}
	duration := formatSeconds(m.History.IntervalSeconds * float64(len(m.History.Bytes)))
	r.writeLine(span{faint, fmt.Sprintf("%s%*s %s%s", indent, axisLabelWidth, "0", r.selectGlyph("└", "+"), strings.Repeat(r.selectGlyph("─", "-"), plotWidth))})
	r.writeClippedLine(span{faint, fmt.Sprintf("%s%*s 0%*s", indent, axisLabelWidth, "", plotWidth, duration)})
	if r.isNarrow() {
		for entries := range slices.Chunk(legend, 2) {
			r.writeClippedLine(entries...)
		}
	}
}

// formatAxis returns the label and the tick at the start of a row.
func (r *renderer) formatAxis(line gridline) []span {
	label, tick := "", r.selectGlyph(" │", " |")
	if line.bytes > 0 {
		label, tick = formatSize(line.bytes), r.selectGlyph(" ┤", " +")
	}
	return []span{{line.stroke.style, fmt.Sprintf("%s%*.*s", indent, axisLabelWidth, axisLabelWidth, label)}, {faint, tick}}
}

// formatCell returns the part of a bar that fills the fraction filled of a cell, or else
// the row's gridline. A bar below the gridline hides it only if it fills half the cell.
func (r *renderer) formatCell(bytes int64, filled float64, line gridline) span {
	switch {
	case line.name != "" && (filled <= 0 || bytes < line.bytes && filled < 0.5):
		return line.stroke
	case filled > 0:
		eighths := int(math.Ceil(8 * min(filled, 1)))
		return span{cyan, string([]rune(r.selectGlyph("▁▂▃▄▅▆▇█", "...:::##"))[eighths-1])}
	}
	return span{plain, " "}
}

// appendSpan merges adjacent spans of one style, to save escape sequences.
func appendSpan(spans []span, next span) []span {
	if last := &spans[len(spans)-1]; last.style == next.style {
		last.text += next.text
		return spans
	}
	return append(spans, next)
}

// resampleMax scales samples to count values, each the maximum of the samples that it covers.
func resampleMax(samples []int64, count int) []int64 {
	values := make([]int64, count)
	for i := range values {
		start := i * len(samples) / count
		values[i] = slices.Max(samples[start:max((i+1)*len(samples)/count, start+1)])
	}
	return values
}
