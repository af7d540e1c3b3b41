package render

import (
	"fmt"
	"strings"

	"github.com/oomshim/oomshim/shim/status"
)

// listTimes returns the times that time(1) would print, as far as they are known.
func listTimes(s status.Status) (items []string) {
	names := []string{"wall", "user", "system"}
	for index, seconds := range []*float64{s.DurationSeconds, s.CPU.UserSeconds, s.CPU.SystemSeconds} {
		if seconds != nil {
			items = append(items, fmt.Sprintf("%s %.3f s", names[index], *seconds))
		}
	}
	return items
}

// formatResourceUsage returns the times and the peak in one line.
func formatResourceUsage(s status.Status) string {
	items := listTimes(s)
	if peak := s.Memory.PeakUnreclaimableBytes; peak != nil {
		items = append(items, "peak "+formatSize(*peak))
	}
	return strings.Join(items, ", ")
}

// writeCommand writes the row below a process's name.
func (r *renderer) writeCommand(p status.Process) {
	if p.Command == nil {
		return
	}
	text := fmt.Sprintf("%8s  parent %d: %s", "", valueOrZero(p.ParentPID), *p.Command)
	r.writeRow(span{faint, truncateText(text, r.rowWidth())})
}

func (r *renderer) writeThreads(threads []status.Thread) {
	r.sectionLabel = "Threads"
	for _, thread := range threads {
		r.writeEntry(span{}, fmt.Sprintf("%s, tid %d of pid %d", thread.Name, thread.TID, thread.PID))
	}
}

func (r *renderer) writeFiles(files []status.File) {
	r.sectionLabel = "Files"
	for _, file := range files {
		r.writeEntry(span{plain, fmt.Sprintf("%8s  ", formatSize(file.SizeBytes))}, file.Path)
	}
}
