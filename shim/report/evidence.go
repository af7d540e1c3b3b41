package report

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
)

// minStallDivisor ignores a stall of less than this fraction of the task's duration.
const minStallDivisor = 10

// formatGraceEvidence says what a task with a handler was doing when its grace period ended, or returns "".
func formatGraceEvidence(s *state.State) string {
	if !s.KillSent || !s.HasHandler || s.Sample.OOMKills > 0 {
		return ""
	}
	switch s.GraceActivity {
	case state.ActivityWriting:
		return "It was still writing when the grace period ended; lengthen --grace."
	case state.ActivityComputing:
		return "It was still computing when the grace period ended; lengthen --grace."
	case state.ActivityIdle:
		return fmt.Sprintf("It was idle when the grace period ended; its handler of %s must exit.", signals.Name(s.Task.TermSignal))
	default:
		return ""
	}
}

// formatMemoryWait says that a task was slow for lack of memory, or returns "".
func formatMemoryWait(s *state.State) string {
	const remedy = "raise its memory limit."
	if stall := s.Totals.Stall; stall != nil && *stall > s.SampledAt/minStallDivisor {
		return fmt.Sprintf("It waited for memory for %s; %s", status.FormatDuration(*stall), remedy)
	}
	if policy.IsShortOfCache(s) {
		return fmt.Sprintf("It waited for memory: it reread %s of file pages that did not fit in its %s limit; %s", s.Totals.Refaulted, s.Limits.EffectiveLimit(), remedy)
	}
	return ""
}

// formatHeapHint recognizes a runtime that has failed at its own heap limit, or returns "". That
// limit is by default a fraction of the memory limit, so the peak must be at least a quarter of it.
func formatHeapHint(s *state.State) string {
	if s.MainExit == nil || s.Cause != state.CauseNone || len(s.Largest) == 0 {
		return ""
	}
	_, peak := policy.ComputePeaks(s)
	limit, name := s.Limits.EffectiveLimit(), s.Largest[0].Name
	isNode := name == "node" || strings.HasSuffix(name, "MainThread") // its name since Node.js 24
	switch {
	case isNode && s.MainExit.KilledBy(syscall.SIGABRT) && peak >= min(limit/4, limits.GiB):
		return fmt.Sprintf("Node.js aborted after using %s, as it does at its own heap limit; if its log says \"heap out of memory\", set --max-old-space-size. %s", peak, status.RuntimesReference)
	case name == "java" && isJavaErrorExit(s.MainExit.Code) && peak >= limit/4 && !setsJavaHeap(s.Task):
		return fmt.Sprintf("The JVM failed after using %s, and its default heap limit is a quarter of the memory limit; if its log says OutOfMemoryError, set -Xmx or -XX:MaxRAMPercentage. %s", peak, status.RuntimesReference)
	}
	return ""
}

// isJavaErrorExit recognizes an uncaught error, and -XX:+ExitOnOutOfMemoryError.
func isJavaErrorExit(code int) bool { return code == 1 || code == 3 }

func setsJavaHeap(task state.Task) bool {
	return slices.ContainsFunc(slices.Concat(task.Command, task.Env), func(text string) bool {
		return strings.Contains(text, "-Xmx") || strings.Contains(text, "-XX:MaxRAM")
	})
}

// formatThresholdHook reports an --on-threshold command that did not succeed, or returns "".
func formatThresholdHook(s *state.State) string {
	switch hook := s.ThresholdHook; {
	case hook == nil:
	case hook.TimedOut:
		return fmt.Sprintf("The --on-threshold command timed out after %s.", status.FormatDuration(s.Task.ThresholdHookTimeout))
	case hook.ExitCode != nil && *hook.ExitCode != 0:
		return fmt.Sprintf("The --on-threshold command exited with code %d.", *hook.ExitCode)
	}
	return ""
}

// FormatWarning returns the line of --warn-at.
func FormatWarning(s *state.State) string {
	text := fmt.Sprintf("warning: usage has reached %s", s.Sample.UnreclaimableUsage)
	if limit := s.Limits.EffectiveLimit(); limit != limits.Unlimited {
		text += fmt.Sprintf(" of the %s limit", limit)
	}
	return text + " (--warn-at)"
}
