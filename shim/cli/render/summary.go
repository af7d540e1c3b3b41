package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oomshim/oomshim/shim/batch"
	"github.com/oomshim/oomshim/shim/status"
)

// FormatSummary returns a table with one row for each entry, and their totals.
func FormatSummary(entries []batch.Entry, now time.Time, terminal Terminal) string {
	columns := []column{
		{"ID", textColumn}, {"OUTCOME", textColumn}, {"DURATION", numberColumn},
		{"PEAK", numberColumn}, {"LIMIT", numberColumn}, {"SUFFICIENT", numberColumn}, {"FILE", pathColumn},
	}
	var rows [][]span
	totals := totals{countByOutcome: map[string]int{}}
	for _, entry := range entries {
		s := entry.Status
		outcome := formatOutcome(s)
		if s.State == status.Failed && s.Reason == nil {
			outcome.text += " (" + formatInteger(s.ExitCode) + ")"
		}
		rows = append(rows, []span{
			{plain, s.ID}, outcome, formatSecondsCell(computeDurationSeconds(s, now)), formatSizeCell(s.Memory.PeakUnreclaimableBytes),
			formatSizeCell(s.Memory.EffectiveLimitBytes()), formatSizeCell(s.Memory.SufficientLimitBytes), {faint, entry.Path},
		})
		totals.add(s, now)
	}
	r := &renderer{Terminal: terminal}
	r.writeTable(columns, rows)
	r.writeLine()
	for _, text := range []string{totals.formatCounts(len(entries)), totals.formatUsage()} {
		for _, line := range r.wrapOnTerminal(text, r.textWidth()) {
			r.writeLine(span{plain, line})
		}
	}
	return r.out.String()
}

// FormatReports returns the report of each entry, below its path.
func FormatReports(entries []batch.Entry, terminal Terminal) string {
	r := &renderer{Terminal: terminal}
	for i, entry := range entries {
		if i > 0 {
			r.writeLine()
		}
		r.writeLine(span{bold, entry.Path + ":"})
		r.out.WriteString(FormatReport(entry.Status, terminal))
	}
	return r.out.String()
}

// computeDurationSeconds returns the age of a running task, and nil for one that never started.
func computeDurationSeconds(s status.Status, now time.Time) *float64 {
	if s.StartedAt == nil {
		return nil
	}
	if s.FinishedAt != nil {
		now = s.FinishedAt.Time
	}
	return new(status.Seconds(max(now.Sub(s.StartedAt.Time), 0)))
}

type totals struct {
	countByOutcome                        map[string]int
	durationSeconds                       float64
	maxPeakBytes, maxSufficientLimitBytes int64
}

func (t *totals) add(s status.Status, now time.Time) {
	t.countByOutcome[strings.ToLower(formatOutcome(s).text)]++
	t.durationSeconds += valueOrZero(computeDurationSeconds(s, now))
	t.maxPeakBytes = max(t.maxPeakBytes, valueOrZero(s.Memory.PeakUnreclaimableBytes))
	t.maxSufficientLimitBytes = max(t.maxSufficientLimitBytes, valueOrZero(s.Memory.SufficientLimitBytes))
}

// formatCounts lists the outcomes, the most frequent first.
func (t *totals) formatCounts(taskCount int) string {
	outcomes := slices.SortedFunc(maps.Keys(t.countByOutcome), func(a, b string) int {
		return cmp.Or(cmp.Compare(t.countByOutcome[b], t.countByOutcome[a]), cmp.Compare(a, b))
	})
	for i, outcome := range outcomes {
		outcomes[i] = fmt.Sprintf("%d %s", t.countByOutcome[outcome], outcome)
	}
	if taskCount == 1 {
		return "1 task: " + outcomes[0]
	}
	return fmt.Sprintf("%d tasks: %s", taskCount, strings.Join(outcomes, ", "))
}

func (t *totals) formatUsage() string {
	text := "Total duration " + formatSeconds(t.durationSeconds)
	if t.maxPeakBytes > 0 {
		text += ", highest peak " + formatSize(t.maxPeakBytes)
	}
	if t.maxSufficientLimitBytes > 0 {
		text += ", highest sufficient limit " + formatSize(t.maxSufficientLimitBytes)
	}
	return text
}

func valueOrZero[T any](pointer *T) T { return *cmp.Or(pointer, new(T)) }
