package supervisor

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/signals"
)

func (s *Supervisor) applyDecision(d policy.Decision) {
	s.Backend.CompletePendingDetaches()
	if d.KillThresholdHook {
		s.reportError(s.ThresholdHook.Kill())
	}
	if d.StartWatchdog {
		s.Store.StartWatchdog()
	}
	if d.Inspection.Freeze {
		s.freeze()
	}
	s.applyGraceMemory(d.GraceMemory)
	warns := d.Warns
	var snapshot policy.Snapshot
	if d.Inspection != (policy.Inspection{}) {
		snapshot = s.inspect(d.Inspection)
		d = s.policy.Refine(s.Clock.Now(), snapshot)
		s.applyGraceMemory(d.GraceMemory)
	}
	if d.Checkpoint && d.StartsGrace {
		s.Store.Flush()
	} else if d.Checkpoint {
		s.Store.Save()
	}
	s.applyThreadChanges(d.ThreadChanges, d.UntracedPIDs)
	if d.CollectsDetails {
		s.collectDetails(snapshot.PIDs)
	}
	if d.StartsThresholdHook { // before the thaw, because a leak is not observed during the fork
		s.startThresholdHook(d.LargestPID)
	}
	if len(d.TermPIDs) > 0 {
		s.reportError(s.Backend.Signal(s.State.Task.TermSignal, d.TermPIDs...))
		s.reportError(s.Backend.Continue(d.TermPIDs))
	}
	if d.KillPID != 0 {
		s.reportError(s.Backend.Signal(unix.SIGKILL, d.KillPID))
	}
	if d.NewLimits != nil {
		s.applyLimits(*d.NewLimits)
	}
	s.thaw()
	if warns {
		s.warn()
	}
	if d.StartsGrace {
		s.State.TermDelivered = true
		s.Store.Save()
		s.logDebug("sent %s to %d processes at %s (%s)", signals.Name(s.State.Task.TermSignal), len(d.TermPIDs), s.State.Sample.UnreclaimableUsage, s.State.Cause)
		s.Logger.TerminationStarted(s.State.Task.TermSignal, s.State.Task.Grace)
	}
	if d.Notice.Kind != policy.NoticeNone && !s.State.Task.Quiet {
		s.Logger.Warn(report.FormatNotice(s.State, d.Notice))
	}
	if d.Kill {
		s.kill()
	}
}

// freeze lasts until the end of the iteration. If it fails, the kernel's limit still holds.
func (s *Supervisor) freeze() {
	if !s.frozen {
		s.frozen = true
		s.reportError(s.Backend.Freeze())
	}
}

func (s *Supervisor) thaw() {
	if s.frozen {
		s.frozen = s.reportError(s.Backend.Thaw())
		s.policy.RecordThaw(s.Clock.Now())
	}
}

func (s *Supervisor) applyGraceMemory(size limits.Size) {
	if size > 0 && !s.reportError(s.Backend.SetGraceMemory(size)) {
		s.State.GraceMemoryGranted = size
		s.logDebug("raised the kernel's limit by %s of grace memory", size)
	}
}

// applyThreadChanges freezes the task first, because moving a thread can take 10 ms.
func (s *Supervisor) applyThreadChanges(changes []policy.ThreadChange, untracedPIDs []int) {
	for _, change := range changes {
		s.freeze()
		switch {
		case change.Suspend && slices.Contains(untracedPIDs, change.PID):
			s.reportError(s.Backend.SuspendUntraced(change.PID, change.TID))
		case change.Suspend:
			s.reportError(s.Backend.Suspend(change.PID, change.TID))
		default:
			s.reportError(s.Backend.Resume(change.PID, change.TID))
		}
	}
}

// kill freezes the task first, so that it cannot fork faster than it is killed.
func (s *Supervisor) kill() {
	s.reportError(s.Backend.Kill())
	s.reportError(s.Backend.Freeze())
	pids, err := s.listPIDs()
	s.reportError(err)
	s.reportError(s.Backend.Signal(unix.SIGKILL, pids...))
	s.reportError(s.Backend.ResumeAll())
	if s.State.KillSentAt == s.State.SampledAt {
		s.logDebug("sent SIGKILL to %d processes", len(pids))
		s.Store.Save()
	}
}

func (s *Supervisor) applyLimits(l limits.ResolvedLimits) {
	err := s.Backend.Apply(l)
	if err == nil {
		s.policy.RecordResize(l)
		s.logDebug("%s, request %s", l, l.Request)
		s.Store.Save()
		return
	}
	s.reportError(s.Backend.Apply(s.State.Limits)) // some of the new limits may have been set
	// EBUSY means that page cache is still being written back.
	if s.policy.RecordResizeFailure(s.Clock.Now(), errors.Is(err, unix.EBUSY)) {
		s.Requests.completeResize(err)
	}
}
