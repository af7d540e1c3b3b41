package render

import (
	"encoding/csv"
	"strconv"
	"strings"
	"time"

	"github.com/oomshim/oomshim/shim/batch"
	"github.com/oomshim/oomshim/shim/status"
)

// csvField is one cell, with the name of its column.
type csvField struct{ name, value string }

// FormatCSV returns a header and one record for each entry. A null is an empty cell.
func FormatCSV(entries []batch.Entry, now time.Time) string {
	var out strings.Builder
	writer := csv.NewWriter(&out)
	var record []string
	for _, field := range listCSVFields(batch.Entry{}, now) {
		record = append(record, field.name)
	}
	_ = writer.Write(record) // a strings.Builder cannot fail
	for _, entry := range entries {
		for i, field := range listCSVFields(entry, now) {
			record[i] = field.value
		}
		_ = writer.Write(record)
	}
	writer.Flush()
	return out.String()
}

// listCSVFields names each column after its status key. Add new columns at the end only.
func listCSVFields(entry batch.Entry, now time.Time) []csvField {
	s, oom := entry.Status, valueOrZero(entry.Status.OOM)
	graceful := ""
	if s.OOM != nil {
		graceful = strconv.FormatBool(oom.Graceful)
	}
	return []csvField{
		{"id", formatCSVText(s.ID)},
		{"state", formatCSVText(s.State)},
		{"reason", formatCSVText(valueOrZero(s.Reason))},
		{"exit_code", formatInteger(s.ExitCode)},
		{"started_at", formatTime(s.StartedAt)},
		{"finished_at", formatTime(s.FinishedAt)},
		{"duration_seconds", formatFloat(computeDurationSeconds(s, now))},
		{"enforcement", formatCSVText(valueOrZero(s.Enforcement))},
		{"memory.limit_bytes", formatInteger(s.Memory.LimitBytes)},
		{"memory.use_bytes", formatInteger(s.Memory.UsageBytes)},
		{"memory.peak_bytes", formatInteger(s.Memory.PeakBytes)},
		{"memory.peak_unreclaimable_bytes", formatInteger(s.Memory.PeakUnreclaimableBytes)},
		{"memory.sufficient_limit_bytes", formatInteger(s.Memory.SufficientLimitBytes)},
		{"oom.trigger", formatCSVText(oom.Trigger)},
		{"oom.cause", formatCSVText(oom.Cause)},
		{"oom.graceful", graceful},
		{"cpu.user_seconds", formatFloat(s.CPU.UserSeconds)},
		{"cpu.system_seconds", formatFloat(s.CPU.SystemSeconds)},
		{"command", formatCSVText(formatCommand(s.Command))},
		{"message", formatCSVText(s.Message)},
		{"status_path", formatCSVText(entry.Path)},
		{"oom_victim_count", formatInteger(&s.VictimCount)},
	}
}

// formatCSVText escapes control characters, and prefixes an apostrophe to text that
// a spreadsheet would evaluate as a formula.
func formatCSVText[T ~string](text T) string {
	escaped := escapeLines(string(text))
	if strings.IndexAny(strings.TrimSpace(escaped), "=+-@＝＋－＠") == 0 {
		return "'" + escaped
	}
	return escaped
}

func formatInteger[T int | int64](value *T) string {
	if value == nil {
		return ""
	}
	return strconv.FormatInt(int64(*value), 10)
}

func formatFloat(value *float64) string {
	if value == nil {
		return ""
	}
	return strconv.FormatFloat(*value, 'f', -1, 64)
}

func formatTime(value *status.Time) string {
	if value == nil {
		return ""
	}
	quoted, _ := value.MarshalJSON() // it cannot fail
	return strings.Trim(string(quoted), `"`)
}
