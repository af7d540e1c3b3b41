package policy

import (
	"cmp"
	"slices"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// MaxListedProcesses bounds each list of processes in a status.
const MaxListedProcesses = 5

// isRankingDue reports whether the task has grown by an eighth since its largest processes
// were recorded. A victim of the OOM killer exits before it can be measured.
func (p *Policy) isRankingDue() bool {
	usage := p.Sample.TaskUsage
	if usage < p.rankedUsage/2 {
		p.rankedUsage = 0
	}
	nearThreshold := p.Limits.ThresholdEnabled() && usage > p.Limits.Threshold-limits.Reserve(p.Limits.EffectiveLimit()) // no time for a scan
	return !p.Cause.IsOOM() && p.workerKills.unidentified == 0 && !nearThreshold && usage >= p.rankedUsage+max(p.rankedUsage/8, 4*limits.MiB)
}

// recordLargest sorts processes by descending RSS, and updates Largest unless the largest
// process has already lost its memory. atTrigger is set if an OOM cause was just set.
func (p *Policy) recordLargest(processes []process.Memory, atTrigger bool) {
	slices.SortStableFunc(processes, func(a, b process.Memory) int { return cmp.Compare(b.RSS(), a.RSS()) })
	var total limits.Size
	for _, m := range processes {
		total += m.RSS()
		p.PeakFileRSS = max(p.PeakFileRSS, m.File)
	}
	p.rankedUsage = p.Sample.TaskUsage
	switch {
	case atTrigger && p.Cause == state.CauseKernel:
		p.Largest = mergeRankings(p.Largest, processes, int(p.Sample.OOMKills))
	case atTrigger, !p.Cause.IsOOM() && p.workerKills.unidentified == 0 && total >= p.rankedUsage/2:
		p.Largest = mergeRankings(nil, processes, 0)
	}
}

// mergeRankings lists the largest of current, with up to killCount victims of the OOM killer
// from previous. Both are sorted by descending RSS. A victim has lost memory since previous,
// where it was of a size comparable to the largest that remains. It keeps that size.
func mergeRankings(previous []status.Process, current []process.Memory, killCount int) (merged []status.Process) {
	for _, candidate := range previous {
		size := limits.Size(candidate.RSSBytes)
		hasSurvived := slices.ContainsFunc(current, func(m process.Memory) bool { return m.PID == candidate.PID && m.RSS() >= size-size/8 })
		if !hasSurvived && len(merged) < killCount && (len(current) == 0 || size >= current[0].RSS()/2) {
			merged = append(merged, candidate)
		}
	}
	for _, m := range current {
		if m.RSS() > 0 && len(merged) < MaxListedProcesses && !slices.ContainsFunc(merged, func(p status.Process) bool { return p.PID == m.PID }) {
			merged = append(merged, describeProcess(m))
		}
	}
	slices.SortStableFunc(merged, func(a, b status.Process) int { return cmp.Compare(b.RSSBytes, a.RSSBytes) })
	return merged
}

func describeProcess(m process.Memory) status.Process {
	return status.Process{PID: m.PID, Name: m.Name(), RSSBytes: int64(m.RSS())}
}

func listProcessNames(processes []process.Memory) (names []string) {
	for _, m := range processes {
		if m.Name() != "" && len(names) < MaxListedProcesses && !slices.Contains(names, m.Name()) {
			names = append(names, m.Name())
		}
	}
	return names
}
