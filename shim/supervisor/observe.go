package supervisor

import (
	"cmp"
	"slices"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/signals/process"
)

// collectObservation reads the counters last, so that they explain any exit that it sees.
func (s *Supervisor) collectObservation(watched policy.ThreadID) (o policy.Observation) {
	o.StopRequested = s.Exits.ForwardSignals()
	o.Signals = s.Exits.GetSignals()
	o.MainExit = s.Exits.Reap()
	if policy.IsOOMExit(o.MainExit) {
		if totals, err := s.Backend.ReadTotals(); !s.reportError(err) && totals.Peak != nil {
			o.KernelPeak = *totals.Peak
		}
	}
	if victim := s.State.Victim; victim.PID != 0 {
		alive, err := s.Backend.IsAlive(victim)
		o.VictimExited = !s.reportError(err) && !alive
	}
	if o.MainExit != nil || s.State.MainExit != nil || s.State.SupervisorExited {
		pids, err := s.Backend.ListPIDs()
		o.Empty = !s.reportError(err) && len(pids) == 0
	}
	if o.Empty { // a process that has exited since may be the OOM killer's victim
		s.Exits.Reap()
	}
	s.observeDiagnostics(&o)
	if !o.Empty || policy.IsOOMExit(o.MainExit) {
		s.followAncestor(o.Signals)
	}
	sample, err := s.Backend.Sample()
	if s.reportError(err) {
		sample = s.State.Sample
	}
	if s.policy.MayTriggerOOM(sample) { // the limit may have changed during the sample
		s.followAncestor(o.Signals)
	}
	o.Sample = sample
	if o.Empty {
		o.StopRequested = s.Exits.ForwardSignals()
	}
	if s.policy.NeedsHeadroom(s.Clock.Now(), sample) {
		if headroom, err := s.Backend.ReadHeadroom(); !s.reportError(err) {
			o.Headroom = &headroom
		}
	}
	if watched.TID != 0 {
		thread, err := s.Backend.ReadThread(watched.PID, watched.TID)
		o.WatchedThreadRunning = !s.reportError(err) && thread.Running
	}
	return o
}

func (s *Supervisor) inspect(inspection policy.Inspection) (snapshot policy.Snapshot) {
	start := s.Clock.Now()
	if inspection == (policy.Inspection{FirstHandler: true}) {
		if likely := s.inspectLikelyHandlers(); slices.Contains(likely.Dispositions, process.DispositionHandled) {
			return likely
		}
	}
	var listErr, memoryErr, threadsErr, pipesErr, dispositionErr, sampleErr error
	snapshot.PIDs, listErr = s.listPIDs()
	if inspection.Memory {
		snapshot.Memory, memoryErr = readEach(snapshot.PIDs, s.Backend.ReadMemory)
	}
	var activityErr, ioErr error
	if inspection.Activity {
		snapshot.Activity, activityErr = readEach(snapshot.PIDs, s.Backend.ReadActivity)
	}
	if inspection.IO {
		snapshot.IO, ioErr = s.Backend.ReadIO(snapshot.PIDs)
	}
	if inspection.PipeReaders && len(snapshot.PIDs) > 1 {
		snapshot.PipeReaders, pipesErr = s.Backend.FindPipeReaders(snapshot.PIDs)
	}
	if inspection.Dispositions || inspection.FirstHandler {
		snapshot.Dispositions, dispositionErr = s.readDispositions(snapshot.PIDs, !inspection.Dispositions)
	}
	if inspection.Threads {
		snapshot.Threads, threadsErr = s.readThreads(snapshot.PIDs, inspection.ThreadHistory)
	}
	var demandsErr error
	if inspection.Demands {
		snapshot.Demands, demandsErr = s.readDemands()
	}
	if inspection.Freeze {
		snapshot.Sample, sampleErr = s.Backend.Sample()
	}
	snapshot.Failed = s.reportError(cmp.Or(listErr, memoryErr, activityErr, ioErr, pipesErr, dispositionErr, threadsErr, demandsErr, sampleErr))
	snapshot.Cost = s.Clock.Now() - start
	return snapshot
}

// readEach returns one reading for each of pids, and the first error.
// readThreads reads the threads of pids. For hundreds of processes that takes long enough for
// a leak to use the whole reserve, so a task that grows meanwhile is frozen. Only a cgroup of
// the task's own is cheap enough to sample between batches.
func (s *Supervisor) readThreads(pids []int, includeHistory bool) (threads []process.Thread, err error) {
	const batchSize, maxGrowth = 16, limits.MiB
	for batch := range slices.Chunk(pids, batchSize) {
		if len(threads) > 0 && !s.frozen && s.State.Backend.Enforcement.HasOwnCgroup() {
			if sample, err := s.Backend.Sample(); !s.reportError(err) && sample.UnreclaimableUsage > s.State.Sample.UnreclaimableUsage+maxGrowth {
				s.freeze()
			}
		}
		readings, err := s.Backend.ReadThreads(batch, includeHistory)
		if err != nil {
			return nil, err
		}
		threads = append(threads, readings...)
	}
	return threads, nil
}

func readEach[T any](pids []int, read func(pid int) (T, error)) (readings []T, first error) {
	for _, pid := range pids {
		reading, err := read(pid)
		readings, first = append(readings, reading), cmp.Or(first, err)
	}
	return readings, first
}

// inspectLikelyHandlers reads only the main and the largest processes, because a leak is
// not observed while a large task is listed. The full inspection reports any error.
func (s *Supervisor) inspectLikelyHandlers() (snapshot policy.Snapshot) {
	snapshot.PIDs = s.listLikelyHandlers()
	snapshot.Dispositions, _ = s.readDispositions(snapshot.PIDs, true)
	return snapshot
}

func (s *Supervisor) listLikelyHandlers() (pids []int) {
	if s.State.MainExit == nil {
		pids = append(pids, s.State.Main.PID)
	}
	for _, p := range s.State.Largest {
		pids = append(pids, p.PID)
	}
	return pids
}

func (s *Supervisor) readDispositions(pids []int, stopAtHandler bool) (dispositions []process.Disposition, err error) {
	for _, pid := range pids {
		disposition, err := s.Backend.ReadSignalDisposition(pid, s.State.Task.TermSignal)
		dispositions = append(dispositions, disposition)
		if err != nil || stopAtHandler && disposition == process.DispositionHandled {
			return dispositions, err
		}
	}
	return dispositions, nil
}

// listPIDs includes the main process even if it has left the cgroup.
func (s *Supervisor) listPIDs() ([]int, error) {
	pids, err := s.Backend.ListPIDs()
	if !s.State.SupervisorExited && s.State.MainExit == nil && !slices.Contains(pids, s.State.Main.PID) {
		pids = append(pids, s.State.Main.PID)
	}
	return pids, err
}
