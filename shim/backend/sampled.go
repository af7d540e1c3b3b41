package backend

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/shim/tmpfs"
	"github.com/oomshim/oomshim/signals/process"
	"github.com/oomshim/oomshim/signals/procfs"
)

// sampled tracks a task that has no cgroup, and measures it by summing its processes.
type sampled struct {
	*procfs.Tree
	limits    limits.ResolvedLimits
	lastUsage limits.Size
	// peakFile is the most file pages that one process has had mapped.
	peakFile limits.Size
	// memory and pss are per process, and reused to avoid heap allocations.
	memory []process.Memory
	pss    []limits.Size

	// overlap is the part of the plain sum that counts shared pages more than once.
	overlap             limits.Size
	overlapProcessCount int
	overlapAt           time.Time
	overlapCost         time.Duration
	// aboveThreshold is set if the last scan confirmed that the task is above its threshold.
	aboveThreshold bool

	files tmpfsUsage
	// lastTotal is lastUsage with the files.
	lastTotal limits.Size
}

// Start returns as soon as the payload runs, because until then the shim has the payload's oom_score_adj.
func (b *sampled) Start(fork cgroup.Fork) (int, error) {
	b.files.tracker = tmpfs.NewTracker()
	return fork(&syscall.SysProcAttr{})
}

func (b *sampled) Apply(l limits.ResolvedLimits) error {
	err := rejectCgroupSettings(l, "--enforce sampled")
	if err == nil {
		b.limits = l
	}
	return err
}

func (b *sampled) Sample() (limits.Sample, error) {
	s, _, err := b.scan(b.limits.Threshold - b.files.unmapped)
	if err != nil {
		return s, err
	}
	return b.addFiles(s)
}

// addFiles adds the task's tmpfs files to s, the result of the last scan. Those of a recovered task are unknown.
func (b *sampled) addFiles(s limits.Sample) (_ limits.Sample, err error) {
	if b.files.tracker != nil {
		s, err = b.files.addTo(s, b.Known, b.limits.Threshold, b.lastTotal >= b.limits.Threshold)
		b.lastTotal = s.TaskUsage
	}
	return s, err
}

// scan sums the task's processes, and also returns the largest. Before the sum first
// reaches threshold, shared pages are measured again.
func (b *sampled) scan(threshold limits.Size) (s limits.Sample, largest process.Memory, err error) {
	if err := b.Refresh(); err != nil {
		return s, largest, err
	}
	b.memory = b.memory[:0]
	for _, id := range b.Known {
		m, err := procfs.ReadMemory(id.PID)
		if err != nil {
			return s, largest, err
		}
		b.memory = append(b.memory, m)
		b.peakFile = max(b.peakFile, m.File)
		s.Anon, s.Shmem, s.Swap = s.Anon+m.Anon, s.Shmem+m.Shmem, s.Swap+m.Swap
		if m.UnreclaimableBytes() > largest.UnreclaimableBytes() {
			largest = m
		}
	}
	sum := s.Anon + s.Shmem + s.Swap
	if len(b.memory) < 2 {
		b.overlap, b.overlapProcessCount = 0, len(b.memory)
	} else if b.isOverlapStale(sum, s.Shmem, threshold) {
		err = b.measureOverlap()
	}
	usage := sum - b.overlap
	if len(b.memory) != b.overlapProcessCount { // until it is measured, a new process may share all of its memory
		usage = min(usage, b.lastUsage)
	}
	usage = max(usage, largest.UnreclaimableBytes())
	b.lastUsage, b.aboveThreshold = usage, usage >= threshold
	s.UnreclaimableUsage, s.TaskUsage, s.ChargedUsage = usage, usage, usage
	if sum > 0 {
		fraction := float64(usage) / float64(sum)
		s.Anon, s.Shmem = s.Anon.Multiply(fraction), s.Shmem.Multiply(fraction)
	}
	return s, largest, err
}

func (b *sampled) measureOverlap() error {
	start := time.Now()
	b.pss = b.pss[:0]
	for _, m := range b.memory {
		pss, ok, err := procfs.ReadPSS(m.PID)
		if err != nil {
			return err
		}
		if !ok {
			pss = m.UnreclaimableBytes()
		}
		b.pss = append(b.pss, pss)
	}
	var overlap limits.Size
	for i, m := range b.memory {
		// A process that has since exited or called exec has left its pages to those read after it.
		current, err := procfs.ReadMemory(m.PID)
		if err != nil {
			return err
		}
		overlap += max(0, m.UnreclaimableBytes()-min(b.pss[i], current.UnreclaimableBytes()))
	}
	b.overlap, b.overlapProcessCount = overlap, len(b.memory)
	b.overlapAt, b.overlapCost = time.Now(), time.Since(start)
	return nil
}

// isOverlapStale bounds the cost of measuring shared pages: 10% of a core while the
// result matters, and 0.5% while it might.
func (b *sampled) isOverlapStale(sum, shmem, threshold limits.Size) bool {
	age, countChanged := time.Since(b.overlapAt), len(b.memory) != b.overlapProcessCount
	switch {
	case sum-b.overlap >= threshold:
		return countChanged || !b.aboveThreshold
	case countChanged, b.overlap > b.limits.Threshold/8: // copy-on-write does not change a process's RSS
		return age > 10*b.overlapCost
	}
	return b.overlap+shmem > sum/16 && age > 200*b.overlapCost
}

func (b *sampled) ReadTotals() (limits.Totals, error) {
	return limits.Totals{PeakMapped: b.peakFile}, nil
}

func (*sampled) SetUsageNotification(limits.Size, limits.Sample, time.Duration) bool { return false }
func (*sampled) PollFDs() (immediate, debounced []unix.PollFd)                       { return nil, nil }
func (*sampled) Kill() error                                                         { return nil }
func (*sampled) Remove() error                                                       { return nil }
