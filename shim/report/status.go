// Package report converts a task's state to its status, with a message and advice for a
// reader who does not know cgroups. It does no I/O.
package report

import (
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
)

// BuildStatus returns the status of a task that has exited, or else its running status.
func BuildStatus(s *state.State) status.Status {
	out := status.Status{
		Version: status.Version, ID: s.Task.ID, State: status.Running, Command: s.Task.Command, Truncated: s.Truncated,
		StartedAt: status.NewTime(s.StartedAt), Enforcement: &s.Backend.Enforcement,
		Payload: buildPayload(s), Memory: buildMemory(s), CPU: s.CPU, Problems: s.Problems,
		Victims: s.Victims, VictimCount: s.VictimCount, ThresholdHook: s.ThresholdHook,
	}
	out.CPU.ThrottledSeconds = toOptionalSeconds(s.Totals.Throttled)
	if s.TermSent {
		out.Termination = buildTermination(s)
	}
	if s.Cause.IsOOM() {
		out.OOM = buildOOM(s)
	}
	out.Message = formatMessage(s)
	if s.Phase != state.PhaseExited {
		out.Memory.UsageBytes = new(int64(s.Sample.TaskUsage))
		return out
	}
	result := policy.ComputeResult(s)
	out.State, out.ExitCode, out.FinishedAt = result.State, &result.ExitCode, status.NewTime(s.StartedAt.Add(s.ExitedAt))
	if result.Reason != "" {
		out.Reason = &result.Reason
	}
	out.DurationSeconds = toOptionalSeconds(&s.ExitedAt)
	out.Memory.SufficientLimitBytes = toOptionalBytes(policy.ComputeSufficientLimit(s))
	return out
}

// BuildRunningStatus returns a status without a result, even if only the task's hook still runs.
func BuildRunningStatus(s state.State, now time.Duration) status.Status {
	s.History.Add(now, s.History.Latest)
	out := BuildStatus(&s)
	out.State, out.Reason, out.ExitCode, out.FinishedAt = status.Running, nil, nil, nil
	out.DurationSeconds = toOptionalSeconds(&now)
	return out
}

// BuildProvisionalStatus returns the status that is to remain if the OOM killer kills the shim with its task.
func BuildProvisionalStatus(s state.State) status.Status {
	const groupKill = "If the task is no longer running, oomshim was killed before it wrote the result, " +
		"probably together with the task by the OOM killer (memory.oom.group is set)."
	s.Phase = state.PhaseRunning
	out := BuildStatus(&s)
	out.Provisional, out.State, out.Memory.UsageBytes = true, status.Failed, nil
	out.Reason, out.ExitCode, out.Message = new(status.ExecutorTerminated), new(status.ExitShim), groupKill
	if s.Cause.IsOOM() {
		out.Reason, out.ExitCode, out.Message = &s.Reason, new(status.ExitOOM), formatCause(&s)+" "+groupKill
		out.OOM.Graceful = false
	}
	return out
}

func buildPayload(s *state.State) status.Payload {
	p := status.Payload{LeftoverProcesses: s.LeftoverCount}
	if s.Main.PID != 0 {
		p.PID = &s.Main.PID
	}
	if s.MainExit != nil && s.MainExit.Signal != 0 {
		p.Signal = new(signals.Name(s.MainExit.Signal))
	} else if s.MainExit != nil {
		p.ExitCode = &s.MainExit.Code
	}
	return p
}

func buildMemory(s *state.State) status.Memory {
	l := s.Limits
	l.Threshold = s.GetThreshold()
	if s.Cause == state.CauseResize { // the limits that the task did not fit in
		l = *s.PendingLimits
	}
	peak, unreclaimable := policy.ComputePeaks(s)
	m := status.Memory{
		LimitBytes: toOptionalBytes(l.Memory), ParentLimitBytes: toOptionalBytes(l.Ancestor), RequestBytes: toOptionalBytes(l.Request),
		PeakBytes: toOptionalBytes(peak), PeakUnreclaimableBytes: toOptionalBytes(unreclaimable), LeftBehindBytes: s.LeftBehindBytes,
		Pressure: status.Pressure{Low: s.Totals.Low, Medium: s.Totals.Medium, Critical: s.Totals.Critical, StallSeconds: toOptionalSeconds(s.Totals.Stall)},
	}
	if l.ThresholdEnabled() {
		m.TermAtBytes = toOptionalBytes(l.Threshold)
	}
	m.GraceMemoryBytes = toOptionalBytes(s.Task.GraceMemory.Resolve(l.Memory))
	if s.History.Length > 0 {
		m.History = &status.History{IntervalSeconds: status.Seconds(s.History.Interval)}
		for _, size := range s.History.Peaks[:s.History.Length] {
			m.History.Bytes = append(m.History.Bytes, int64(size))
		}
	}
	return m
}

func buildTermination(s *state.State) *status.Termination {
	t := &status.Termination{Signal: signals.Name(s.Task.TermSignal), GraceSeconds: status.Seconds(s.Task.Grace), SignalSeconds: status.Seconds(s.TermSentAt)}
	t.GraceMemoryUsedBytes, t.ThrottledSeconds = int64(getGraceMemoryUsed(s)), status.Seconds(s.ThrottledDuration)
	if s.KillSent {
		t.KillSeconds = toOptionalSeconds(&s.KillSentAt)
	}
	if s.Phase == state.PhaseExited && !s.KillTimedOut {
		t.ExitSeconds = toOptionalSeconds(&s.ExitedAt)
	}
	return t
}

func getGraceMemoryUsed(s *state.State) limits.Size {
	return min(max(0, s.PeakUsage-s.Limits.Memory), s.GraceMemoryGranted)
}

func buildOOM(s *state.State) *status.OOM {
	oom := &status.OOM{
		Trigger: status.Trigger(s.Cause), Origin: s.Origin, Cause: policy.FindLargestPart(s), Graceful: policy.IsGraceful(s),
		KernelKills: s.Sample.OOMKills, Largest: s.Largest, Threads: s.Threads, Files: s.Files, Advice: formatAdvice(s),
	}
	if oom.Cause == status.CauseUnknown && s.Cause == state.CauseKernel { // it was killed before a sample showed why
		return oom
	}
	trigger := s.Trigger
	oom.UsageBytes = toOptionalBytes(trigger.TaskUsage)
	if trigger.ChargedUsage == 0 && oom.Cause == status.CauseUnknown { // only the kernel's peak is known
		return oom
	}
	oom.Breakdown = status.Breakdown{AnonBytes: new(int64(trigger.Anon)), ShmemBytes: new(int64(trigger.Shmem)), SwapBytes: new(int64(trigger.Swap))}
	if s.Backend.Enforcement != status.Sampled && !trigger.OtherConsumerLarger { // only a cgroup counts these
		oom.Breakdown.CacheBytes, oom.Breakdown.KernelBytes = new(int64(trigger.Cache)), new(int64(trigger.Kernel))
	}
	return oom
}

// toOptionalBytes returns nil for a limit that is not set, and for a value that was never read.
func toOptionalBytes(size limits.Size) *int64 {
	if size <= 0 || size == limits.Unlimited {
		return nil
	}
	return new(int64(size))
}

func toOptionalSeconds(d *time.Duration) *float64 {
	if d == nil {
		return nil
	}
	return new(status.Seconds(*d))
}
