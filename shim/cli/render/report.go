package render

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

// FormatReport returns the full report of s. The status may come from any file, so
// every field may be nil or out of range.
func FormatReport(s status.Status, terminal Terminal) string {
	r := &renderer{Terminal: terminal}
	r.writeHeading(s)
	r.writeChart(s)
	r.writeMemory(s.Memory)
	r.writeList("Time", listTimes(s))
	r.writePressure(s.Memory.Pressure, s.State == status.Running)
	if s.OOM != nil {
		r.writeBreakdown(s.OOM.Breakdown)
		r.writeLargestProcesses(s.OOM.Largest)
		r.writeThreads(s.OOM.Threads)
		r.writeFiles(s.OOM.Files)
	}
	r.writeVictims(s.Victims, s.VictimCount)
	if s.Termination != nil {
		r.writeTimeline(*s.Termination, s.Payload)
	}
	r.writeResults(s)
	r.sectionLabel = "Try next"
	r.writeEntry(span{}, formatAdvice(s))
	return r.out.String()
}

// formatAdvice returns the advice after an OOM termination, or else the sufficient limit, or else "".
func formatAdvice(s status.Status) string {
	switch m := s.Memory; {
	case s.OOM != nil:
		return s.OOM.Advice
	case m.SufficientLimitBytes != nil && m.PeakUnreclaimableBytes != nil:
		return fmt.Sprintf("Peak unreclaimable usage was %s; --memory %s leaves headroom for a rerun and its file pages.",
			formatSize(*m.PeakUnreclaimableBytes), limits.Size(*m.SufficientLimitBytes).FormatFlag())
	}
	return ""
}

// outcomeTitles is indexed by a status's reason or state.
var outcomeTitles = map[string]span{
	string(status.LimitReached):       {red, "Out of memory"},
	string(status.RequestExceeded):    {red, "Killed above its request"},
	string(status.OutsidePressure):    {red, "Killed by outside pressure"},
	string(status.TimedOut):           {red, "Timed out"},
	string(status.Invalid):            {red, "Invalid settings"},
	string(status.LaunchFailed):       {red, "Launch failed"},
	string(status.ExecutorTerminated): {red, "Shim killed"},
	string(status.Running):            {cyan, "Running"},
	string(status.Finished):           {green, "Finished"},
	string(status.Killed):             {yellow, "Stopped"},
}

func formatOutcome(s status.Status) span {
	title := cmp.Or(outcomeTitles[string(s.State)], span{red, "Failed"})
	if s.Reason != nil {
		return cmp.Or(outcomeTitles[string(*s.Reason)], title)
	}
	return title
}

func (r *renderer) writeHeading(s status.Status) {
	outcome := formatOutcome(s)
	title := span{bold + ";" + outcome.style, r.selectGlyph("● ", "* ") + outcome.text}
	var details []string
	if s.ExitCode != nil {
		details = append(details, fmt.Sprintf("exit %d", *s.ExitCode))
	}
	if s.StartedAt != nil && s.FinishedAt != nil {
		details = append(details, "ran "+formatSeconds(s.FinishedAt.Sub(s.StartedAt.Time).Seconds()))
	}
	if s.ID != "" {
		details = append(details, "task "+truncateText(s.ID, 40))
	}
	if text := strings.Join(details, ", "); displayWidth(title.text+indent+text) <= r.textWidth() {
		r.writeLine(title, span{faint, strings.TrimRight(indent+text, " ")})
	} else {
		r.writeClippedLine(title)
		r.writeParagraph(faint, text)
	}
	if len(s.Command) > 0 {
		r.writeLine(span{faint, truncateText(indent+"$ "+formatCommand(s.Command), r.textWidth())})
	}
	paragraphs := []string{s.Message}
	if s.StartedAt == nil { // a launch failure lists one suggestion a line
		paragraphs = strings.Split(s.Message, "\n")
	}
	for _, paragraph := range paragraphs {
		r.writeParagraph(plain, paragraph)
	}
}

// metric is a named value, which is nil if unknown.
type metric struct {
	name  string
	value *int64
}

func (r *renderer) writeMemory(m status.Memory) {
	var items []string
	for _, size := range []metric{{"now", m.UsageBytes}, {"peak", m.PeakUnreclaimableBytes}, {"threshold", m.TermAtBytes}, {"limit", m.EffectiveLimitBytes()}} {
		if size.value != nil {
			items = append(items, size.name+" "+formatSize(*size.value))
		}
	}
	if bytes := valueOrZero(m.GraceMemoryBytes); bytes > 0 {
		items = append(items, "grace memory "+formatSize(bytes))
	}
	r.writeList("Memory", items)
}

func (r *renderer) writePressure(p status.Pressure, includeZeros bool) {
	var items []string
	if p.StallSeconds != nil && (*p.StallSeconds > 0 || includeZeros) {
		items = append(items, "stalled for "+formatSeconds(*p.StallSeconds))
	}
	for _, count := range []metric{{"low", p.Low}, {"medium", p.Medium}, {"critical", p.Critical}} {
		if count.value != nil && (*count.value > 0 || includeZeros) {
			items = append(items, fmt.Sprintf("%d %s", *count.value, count.name))
		}
	}
	r.writeList("Pressure", items)
}

// writeList writes a section with all items in one row if they fit, and otherwise one a row.
func (r *renderer) writeList(label string, items []string) {
	r.sectionLabel = label
	if joined := strings.Join(items, ", "); displayWidth(joined) <= r.rowWidth() {
		items = []string{joined}
	}
	for _, item := range items {
		r.writeEntry(span{}, item)
	}
}

func (r *renderer) writeBreakdown(b status.Breakdown) {
	const labelWidth, maxBarWidth = 25, 24
	kinds := []metric{{"heap", b.AnonBytes}, {"tmpfs, shared", b.ShmemBytes}, {"file cache", b.CacheBytes}, {"kernel", b.KernelBytes}, {"swap", b.SwapBytes}}
	kinds = slices.DeleteFunc(kinds, func(kind metric) bool { return kind.value == nil || *kind.value <= 0 })
	slices.SortStableFunc(kinds, func(a, b metric) int { return cmp.Compare(*b.value, *a.value) })
	r.sectionLabel = "Usage"
	for _, kind := range kinds {
		label := fmt.Sprintf("%8s  %s", formatSize(*kind.value), kind.name)
		barWidth := int(math.Round(float64(min(r.rowWidth()-labelWidth, maxBarWidth)) * float64(*kind.value) / float64(*kinds[0].value)))
		if barWidth <= 0 || r.isNarrow() {
			r.writeRow(span{plain, label})
		} else {
			r.writeRow(span{plain, padRight(label, labelWidth)}, span{cyan, strings.Repeat(r.selectGlyph("■", "#"), barWidth)})
		}
	}
}

func (r *renderer) writeLargestProcesses(processes []status.Process) {
	r.sectionLabel = "Largest"
	for _, process := range processes {
		text := truncateText(fmt.Sprintf("%8s  %s", formatSize(process.RSSBytes), process.Name), r.rowWidth())
		pid := fmt.Sprintf("  pid %d", process.PID)
		if displayWidth(text+pid) > r.rowWidth() {
			pid = ""
		}
		r.writeRow(span{plain, text}, span{faint, pid})
		r.writeCommand(process)
	}
}

// writeVictims lists the last of the count processes that were terminated under --oom-policy process.
func (r *renderer) writeVictims(victims []status.Victim, count int64) {
	r.sectionLabel = "Victims"
	for _, victim := range victims {
		text := fmt.Sprintf("%s, pid %d, at %s", victim.Name, victim.PID, formatSize(victim.RSSBytes))
		if victim.Graceful {
			text += "; exited gracefully"
		}
		r.writeEntry(span{yellow, fmt.Sprintf("%8s  ", formatSeconds(victim.AtSeconds))}, text)
	}
	if unlistedCount := count - int64(len(victims)); unlistedCount > 0 {
		r.writeEntry(span{}, fmt.Sprintf("%d not listed, of %d in total", unlistedCount, count))
	}
}

func (r *renderer) writeTimeline(t status.Termination, main status.Payload) {
	writeEvent := func(s style, time, text string) { r.writeEntry(span{s, fmt.Sprintf("%8s  ", time)}, text) }
	r.sectionLabel = "Timeline"
	writeEvent(yellow, formatSeconds(t.SignalSeconds), fmt.Sprintf("%s, with %s to exit", t.Signal, formatSeconds(t.GraceSeconds)))
	if t.ThrottledSeconds > 0 {
		writeEvent(plain, "", "threads throttled for "+formatSeconds(t.ThrottledSeconds))
	}
	if t.GraceMemoryUsedBytes > 0 {
		writeEvent(plain, "", "used "+formatSize(t.GraceMemoryUsedBytes)+" of grace memory")
	}
	if t.KillSeconds != nil {
		writeEvent(red, "+"+formatSeconds(*t.KillSeconds-t.SignalSeconds), "SIGKILL")
	}
	exit := "all exited"
	if main.Signal != nil {
		exit += "; main process killed by " + *main.Signal
	} else if main.ExitCode != nil {
		exit += fmt.Sprintf("; main process exit code %d", *main.ExitCode)
	}
	if t.ExitSeconds != nil {
		writeEvent(plain, "+"+formatSeconds(*t.ExitSeconds-t.SignalSeconds), exit)
	}
}

func (r *renderer) writeResults(s status.Status) {
	r.sectionLabel = "Results"
	if s.Data != nil && s.Data.SizeBytes != nil {
		r.writeEntry(span{}, fmt.Sprintf("%s (%s)", s.Data.Path, formatSize(*s.Data.SizeBytes)))
	} else if s.Data != nil {
		r.writeEntry(span{}, s.Data.Path+" (no readable file)")
	}
	r.writeHookResult("the --on-threshold command", s.ThresholdHook)
	r.writeHookResult("the hook", s.Hook)
}

func (r *renderer) writeHookResult(name string, hook *status.Hook) {
	switch {
	case hook == nil:
	case hook.TimedOut:
		r.writeEntry(span{}, name+" timed out")
	case hook.ExitCode != nil:
		r.writeEntry(span{}, fmt.Sprintf("%s exited with %d", name, *hook.ExitCode))
	default:
		r.writeEntry(span{}, name+"'s result is unknown")
	}
}
