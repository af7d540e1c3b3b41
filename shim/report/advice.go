package report

import (
	"fmt"

	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
)

// formatAdvice names no new limit, because a terminated task has not shown what it needs.
func formatAdvice(s *state.State) string {
	text := formatRemedy(s)
	switch evidence := formatGraceEvidence(s); {
	case s.Cause == state.CauseKernel && s.Sample.KilledByOOMD:
		return text + " systemd-oomd sends no signal first: see journalctl -u systemd-oomd, and use --term-stall to act before it does."
	case evidence != "":
		return text + " " + evidence
	case s.Cause == state.CauseKernel && s.Reason == status.LimitReached && s.Limits.TermAt.Off:
		return text + " Omit --term-at off for the task to get a signal first."
	case s.Cause == state.CauseThreshold && hasExhaustedCleanupMemory(s):
		return text + " Its graceful shutdown ran out of memory. " + formatCleanupRemedy(s)
	case s.KillSent && s.KillSentAt >= s.TermSentAt+s.Task.Grace:
		return fmt.Sprintf("%s For a graceful shutdown, it must handle %s and exit within --grace.", text, signals.Name(s.Task.TermSignal))
	case s.Reason == status.LimitReached && !policy.IsGraceful(s):
		return text + " A lower --term-at leaves it more memory for a graceful shutdown."
	}
	return text
}

// hasExhaustedCleanupMemory reports whether a task with a handler was killed at its hard
// limit, or was still being throttled when its grace period ended.
func hasExhaustedCleanupMemory(s *state.State) bool {
	throttledToTheEnd := s.KillSent && (s.GraceActivity == state.ActivityThrottled || s.ThrottledDuration > (s.KillSentAt-s.TermSentAt)/2)
	return s.HasHandler && (s.Sample.OOMKills > 0 || throttledToTheEnd)
}

func formatCleanupRemedy(s *state.State) string {
	switch {
	case !s.Backend.Enforcement.HasOwnCgroup():
		return "A lower --term-at leaves it more; --grace-memory needs a cgroup of the task's own."
	case !s.Task.GraceMemory.IsEnabled():
		return "Add --grace-memory auto to let it clean up above the limit, or lower --term-at."
	}
	return "Raise --grace-memory, of which it gets at most a quarter of the free memory, or lower --term-at."
}

func formatRemedy(s *state.State) string {
	raise := "raise --memory"
	if s.Origin == status.FromParent {
		raise = "raise the limit of the parent cgroup, which is that of the job, service or container (a higher --memory will not help)"
	} else if s.Limits.TermAt.Bytes > 0 && s.Cause == state.CauseThreshold {
		raise = "raise --term-at"
	}
	switch part := policy.FindLargestPart(s); {
	case s.Reason == status.RequestExceeded && s.Sample.KilledByOOMD:
		return "It used more than its memory request. Raise --memory-request to its usage, or run it where more memory is free."
	case s.Reason == status.RequestExceeded:
		return "It used more than its memory request, so the OOM killer preferred it. Raise --memory-request to its usage, or run it where more memory is free."
	case s.Reason == status.OutsidePressure:
		return "The task was within its memory request, and a higher limit would not have helped. Run it again where more memory is free, or with fewer other tasks."
	case s.Cause == state.CauseResize:
		return "Lower the limit in smaller steps, give the task a longer --grace to shrink in, or restore the old limit."
	case s.Cause == state.CauseStall, s.Cause == state.CauseKernel && s.Sample.KilledByOOMD:
		return fmt.Sprintf("Its working set does not fit, so it rereads the same files and data. Have it work on less at a time, or %s.", raise)
	case part == status.CauseShmem:
		return fmt.Sprintf("Files on tmpfs (/dev/shm, and on some systems /tmp) count as memory, as does shared memory. Write them to a disk, or %s.", raise)
	case part == status.CauseKernel:
		return fmt.Sprintf("Look for a leak of processes, pipes, sockets or open files; --pids limits the processes. If it needs them all, %s.", raise)
	case s.Origin != status.FromParent:
		raise += "; a run with --memory unlimited --verbose measures how much"
	}
	return fmt.Sprintf("Look for a leak, or lower the program's heap size. If it needs more, %s.", raise)
}
