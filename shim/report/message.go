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
	"github.com/oomshim/oomshim/signals/process"
)

const parentCgroup = "its parent cgroup (the job, service or container)"

func formatMessage(s *state.State) string {
	sentences := []string{formatCause(s), formatHeapHint(s), formatThresholdHook(s)}
	if s.Cause == state.CauseTimeout || s.Cause == state.CauseStop {
		sentences = append(sentences, formatMemoryWait(s))
	}
	if s.TermSent {
		sentences = append(sentences, formatTermination(s))
	}
	if !s.Cause.IsOOM() { // otherwise it is in the advice
		sentences = append(sentences, formatGraceEvidence(s))
	}
	if used := getGraceMemoryUsed(s); used > 0 {
		sentences = append(sentences, fmt.Sprintf("It used %s of grace memory above the limit.", used))
	}
	if s.Sample.KilledByOOMD && s.Cause != state.CauseKernel {
		sentences = append(sentences, "systemd-oomd killed it meanwhile.")
	} else if s.Sample.OOMKills > 0 && s.Cause != state.CauseKernel {
		sentences = append(sentences, fmt.Sprintf("The OOM killer killed %s meanwhile.", formatProcessCount(s.Sample.OOMKills)))
	}
	if s.VictimCount > 0 {
		sentences = append(sentences, formatVictims(s))
	}
	if s.SupervisorExited && s.Cause != state.CauseSupervisorExit {
		sentences = append(sentences, "oomshim itself was killed meanwhile.")
	}
	if left := s.LeftBehindBytes; left != nil && limits.Size(*left) >= limits.MiB {
		sentences = append(sentences, fmt.Sprintf("It left %s of files on tmpfs, which use memory until they are removed.", limits.Size(*left)))
	}
	sentences = slices.DeleteFunc(sentences, func(sentence string) bool { return sentence == "" })
	return strings.Join(append(sentences, s.Problems...), " ")
}

func formatCause(s *state.State) string {
	switch {
	case s.Cause.IsOOM():
		return formatOOMCause(s) + formatBreakdown(s) + "."
	case s.MainExit != nil && (s.Cause == state.CauseLeftovers || s.Cause == state.CauseTimeout && s.LeftoverLoss != state.LossNone):
		return formatExit(*s.MainExit) + " " + formatLeftovers(s)
	case s.Cause == state.CauseTimeout:
		return fmt.Sprintf("Ran past its timeout of %s.", s.Task.Timeout)
	case s.Cause == state.CauseStop:
		return "Was asked to stop."
	case s.Cause == state.CauseSupervisorExit:
		return "oomshim itself was killed, so the task was terminated and its exit code is unknown."
	case s.MainExit == nil:
		return fmt.Sprintf("Running, and uses %s.", s.Sample.TaskUsage)
	}
	return formatExit(*s.MainExit)
}

func formatExit(exit process.Exit) string {
	switch exit.Signal {
	case 0:
		return fmt.Sprintf("Exited with code %d.", exit.Code)
	case syscall.SIGKILL:
		return "Was killed by SIGKILL, which oomshim did not send; no OOM kill was counted."
	default:
		return fmt.Sprintf("Was killed by %s, which oomshim did not send.", describeSignal(exit))
	}
}

// formatOOMCause says which limit was reached.
func formatOOMCause(s *state.State) string {
	l, usage, total := s.Limits, s.Trigger.TaskUsage, s.Trigger.UnreclaimableUsage
	limit := fmt.Sprintf("its %s limit", l.Memory)
	if s.Origin == status.FromParent {
		limit = fmt.Sprintf("the %s limit of %s", l.Ancestor, parentCgroup)
	}
	killed := "The OOM killer killed " + formatProcessCount(s.Sample.OOMKills)
	switch {
	case s.Cause == state.CauseKernel && s.Sample.KilledByOOMD:
		return fmt.Sprintf("Was killed by systemd-oomd for memory pressure or a lack of swap, when it used %s", usage)
	case s.Cause == state.CauseResize:
		return fmt.Sprintf("Its limit was lowered to %s, and %s later it still used %s", s.PendingLimits.Memory, s.Task.Grace, usage)
	case s.Cause == state.CauseStall:
		return fmt.Sprintf("Spent at least %.4g%% of %s waiting for memory, and used %s", 100*s.Task.StallFraction, s.Task.StallDuration, usage)
	case s.Cause == state.CauseThreshold && l.EffectiveLimit() == limits.Unlimited:
		return fmt.Sprintf("Reached its threshold of %s", l.Threshold)
	case s.Cause == state.CauseThreshold && total-usage > total/8 && s.Trigger.Shmem < s.Trigger.Anon:
		return fmt.Sprintf("Was the largest, at %s, when usage reached %s of %s", usage, total, limit)
	case s.Cause == state.CauseThreshold:
		return fmt.Sprintf("Reached %s of %s", total, limit)
	case s.Reason == status.LimitReached && l.Memory == limits.Unlimited && s.Origin == status.FromTask:
		return killed + " at a limit that the task had set itself"
	case s.Reason == status.LimitReached:
		return killed + " when the task filled " + limit
	}
	shortage := "memory ran out outside the task"
	switch s.Origin {
	case status.FromParent:
		shortage = parentCgroup + " ran out of memory"
	case status.FromHost:
		shortage = "the machine ran out of memory"
	case status.FromTask, status.FromUnknown:
	}
	text := fmt.Sprintf("%s because %s. The task used %s", killed, shortage, usage)
	switch {
	case s.Reason == status.RequestExceeded:
		return fmt.Sprintf("%s, above its request of %s", text, l.Request)
	case l.Request != limits.Unlimited:
		return fmt.Sprintf("%s, within its request of %s", text, l.Request)
	}
	return text
}

// formatBreakdown says what kind of memory the task used.
func formatBreakdown(s *state.State) string {
	trigger := s.Trigger
	total := trigger.Anon + trigger.Shmem + trigger.Swap
	if !trigger.OtherConsumerLarger {
		total = max(total, trigger.UnreclaimableUsage)
	}
	switch policy.FindLargestPart(s) {
	case status.CauseShmem:
		text := fmt.Sprintf(", %d%% of it files on tmpfs or shared memory", 100*trigger.Shmem/total)
		if len(s.Files) > 0 {
			text += fmt.Sprintf("; the largest was %.200s (%s)", s.Files[0].Path, limits.Size(s.Files[0].SizeBytes))
		}
		return text
	case status.CauseKernel:
		return ", most of it kernel memory for the task's processes, pipes, sockets and open files"
	case status.CauseAnon:
		text := fmt.Sprintf(", %d%% of it program memory (heap)", 100*(trigger.Anon+trigger.Swap)/total)
		if len(s.Largest) > 0 {
			text += "; the largest process was " + formatProcess(s.Largest[0])
		}
		return text
	case status.CauseUnknown:
	}
	return ""
}

func formatProcess(p status.Process) string {
	if p.Command == nil || *p.Command == p.Name {
		return p.Name
	}
	return fmt.Sprintf("%s (pid %d: %.100s)", p.Name, p.PID, *p.Command)
}

func formatTermination(s *state.State) string {
	signal, grace := signals.Name(s.Task.TermSignal), status.FormatDuration(s.Task.Grace)
	exitDelay := status.FormatDuration(s.ExitedAt - s.TermSentAt)
	switch {
	case s.KillSent && s.KillSentAt < s.TermSentAt+s.Task.Grace:
		return fmt.Sprintf("Exceeded the limit %s after %s, and was killed.", status.FormatDuration(s.KillSentAt-s.TermSentAt), signal)
	case s.KillSent:
		return fmt.Sprintf("Still ran %s after %s, and was killed.", grace, signal)
	case s.Phase != state.PhaseExited:
		return fmt.Sprintf("Was sent %s, and has %s to exit.", signal, grace)
	case s.Cause == state.CauseKernel:
		return fmt.Sprintf("The rest exited %s after %s.", exitDelay, signal)
	case s.Sample.OOMKills > 0:
		return fmt.Sprintf("Had no process left %s after %s.", exitDelay, signal)
	}
	return fmt.Sprintf("Exited %s after %s.", exitDelay, signal)
}

func formatProcessCount(count int64) string {
	if count == 1 {
		return "1 process"
	}
	return fmt.Sprintf("%d processes", count)
}
