package policy

import (
	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
)

const (
	// A rerun's peak may be higher by peakVariation of the peak, plus minPeakVariation.
	peakVariation    = 0.04
	minPeakVariation = 2 * limits.MiB
	// maxStreamingCache is the page cache that readahead and writeback need, in a task that has used that much.
	maxStreamingCache = 16 * limits.MiB
	// maxTemporaryCache is enough readahead for an external sort that merges hundreds of runs.
	maxTemporaryCache = 256 * limits.MiB
	// maxShimRSS bounds the RSS that the payload has from the shim until its exec.
	maxShimRSS = 16 * limits.MiB
)

// ComputePeaks returns the task's highest usage with and without reclaimable memory. The kernel's
// high-water marks include a spike between two samples, but also file pages, which are subtracted.
func ComputePeaks(s *state.State) (total, unreclaimable limits.Size) {
	largestProcess := getPayloadMaxRSS(s) - max(s.PeakFileRSS, s.Totals.PeakMapped)
	switch {
	case !s.Backend.Enforcement.HasOwnCgroup():
		unreclaimable = max(s.PeakUsage, largestProcess)
		return unreclaimable, unreclaimable
	case s.Totals.Peak == nil:
		return s.PeakCharged, s.PeakUsage
	}
	total = *s.Totals.Peak
	wholeTask := min(total-s.PeakReclaimable, s.PeakUsage+s.MaxRSS) // only as far as some process's RSS explains it
	return total, max(s.PeakUsage, wholeTask, min(largestProcess, total))
}

// getPayloadMaxRSS returns 0 if MaxRSS may be the shim's.
func getPayloadMaxRSS(s *state.State) limits.Size {
	if s.MaxRSS <= maxShimRSS {
		return 0
	}
	return s.MaxRSS
}

// ComputeSufficientLimit returns a limit under which a rerun finishes at about the same
// speed, or 0 if the task has not shown what it needs.
func ComputeSufficientLimit(s *state.State) limits.Size {
	total, peak := ComputePeaks(s)
	if !hasRunToItsEnd(s) || peak == 0 {
		return 0
	}
	usage := peak + peak.Multiply(peakVariation) + minPeakVariation
	// File pages that another cgroup had cached were not charged to this run, but may be to the next.
	filePages := max(s.PeakFileRSS, s.Totals.PeakMapped, s.Totals.PeakActiveFile)
	cache := max(min(s.PeakReclaimable, maxStreamingCache), min(estimateTemporaryFiles(s, total, peak), maxTemporaryCache))
	workingSet := max(usage+filePages, getPayloadMaxRSS(s)) + cache
	if limit := s.Limits.EffectiveLimit(); IsShortOfCache(s) {
		workingSet = max(workingSet, limit+min(s.Totals.Refaulted/2, limit))
	} else if hasFilledItsLimit(s) { // it has shown that this limit is enough, and reclaim has inflated the estimates
		workingSet = min(workingSet, limit)
	}
	return max(limits.MinLimitFor(usage), (workingSet+limits.MiB-1)/limits.MiB*limits.MiB)
}

// estimateTemporaryFiles returns the page cache that the task freed by removing files. It has read
// those back, but only once, so they were never active.
func estimateTemporaryFiles(s *state.State, total, unreclaimable limits.Size) limits.Size {
	return max(s.PeakReclaimable, total-unreclaimable) - (s.Sample.ChargedUsage - s.Sample.UnreclaimableUsage)
}

func hasFilledItsLimit(s *state.State) bool {
	limit := s.Limits.EffectiveLimit()
	return s.PeakCharged > limit-limits.Reserve(limit)
}

// hasRunToItsEnd requires success of a task that had a limit, which may be why it failed.
func hasRunToItsEnd(s *state.State) bool {
	wasLeftAlone := s.Cause == state.CauseNone || s.Cause == state.CauseLeftovers && s.LeftoverLoss == state.LossNone
	if !wasLeftAlone || s.VictimCount > 0 || s.MainExit == nil || s.MainExit.Signal != 0 {
		return false
	}
	return s.MainExit.Code == 0 || s.Limits.Memory == limits.Unlimited
}

// IsShortOfCache reports whether the task has read more than its whole limit of file pages that it had lost to reclaim.
func IsShortOfCache(s *state.State) bool {
	return hasFilledItsLimit(s) && s.Totals.Refaulted > s.Limits.EffectiveLimit()
}
