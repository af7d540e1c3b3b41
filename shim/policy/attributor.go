package policy

import (
	"syscall"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	processScanInterval   = time.Second
	closeRankScanInterval = 50 * time.Millisecond
	// killAttributionWindow is how long after the kernel counts a kill its victim may exit.
	killAttributionWindow = 2 * time.Second
	// never is earlier than every window.
	never = -time.Hour
)

// Scanner reads the processes under a shared limit. Its readings are expensive, so an
// Attributor requests them only when they can change the attribution.
type Scanner interface {
	// ScanTask may understate the usage after forks and exits, unless exact is set, which is slower.
	ScanTask(exact bool) (TaskScan, error)
	// ScanCgroup reads every process under the limit.
	ScanCgroup() ([]CgroupProcess, error)
	ReadMemory(pid int) (process.Memory, error)
	// HasReachedLimit reports whether the cgroup's usage has ever reached its limit.
	HasReachedLimit() (bool, error)
}

// Attributor derives a task's samples from those of a cgroup that it may share with other
// consumers. The headroom is the cgroup's, and the largest consumer is responsible for it.
type Attributor struct {
	scanner Scanner
	limits  limits.ResolvedLimits
	scan    latestScan
	rank    consumerRank
	kills   killLedger
	// headroomDeadline is when a shim that has nothing to decide stops waiting for headroom.
	headroomDeadline time.Duration
}

// latestScan is the latest scan of the task's processes.
type latestScan struct {
	TaskScan
	cgroupUsage limits.Size
	at          time.Duration
	// beforeLoss is the usage of a non-leaking task before it lost most of that at lossAt, perhaps to a kill.
	beforeLoss limits.Sample
	lossAt     time.Duration
}

// killLedger matches the cgroup's OOM kills with the task's exits.
type killLedger struct {
	seen, unmatched, matched, oomEvents int64
	// exits counts the task's processes that SIGKILL killed since the last sample.
	exits    int64
	latestAt time.Duration
	// wasBelowLargest is the task's rank at the latest kill.
	wasBelowLargest bool
	// scanBefore preceded the unmatched kills, and searchAt is the earliest time for findSmallVictims.
	scanBefore TaskScan
	searchAt   time.Duration
}

// NewAttributor returns an Attributor for a cgroup that has counted initialKills so far.
func NewAttributor(scanner Scanner, l limits.ResolvedLimits, initialKills int64) *Attributor {
	a := &Attributor{scanner: scanner, scan: latestScan{lossAt: never}, kills: killLedger{seen: initialKills, latestAt: never}}
	a.SetLimits(l)
	return a
}

// SetLimits discards the rank, and makes the next Attribute scan the task. If l.Memory is below
// the cgroup's limit, the threshold keeps its distance from that limit, as in SelectNearerLimit.
func (a *Attributor) SetLimits(l limits.ResolvedLimits) {
	l.Threshold += max(0, l.Ancestor-l.Memory)
	a.limits, a.rank, a.scan.at = l, consumerRank{}, never
}

// SwitchCgroup notes that later samples are of another cgroup, which has counted initialKills so far.
func (a *Attributor) SwitchCgroup(initialKills int64) {
	a.kills.seen, a.rank, a.scan.at = initialKills, consumerRank{}, never
}

// RecordExit notes a process of the task that the shim has reaped.
func (a *Attributor) RecordExit(exit process.Exit) {
	if exit.KilledBy(syscall.SIGKILL) {
		a.kills.exits++
	}
}

// RecordSample notes a sample of the cgroup, and reports whether the shim must wait
// before it allocates, as reading /proc does. An allocation at a full limit is retried
// until the victim has almost exited, and then kills the next largest process. After a
// second kill, systemd kills a whole service, including the shim.
func (a *Attributor) RecordSample(now time.Duration, cgroup limits.Sample) (mustWait bool) {
	k := &a.kills
	// A shim that has waited for the CPU throughout the window has still to look for the victim.
	if now-k.latestAt > killAttributionWindow && k.searchAt > k.latestAt+victimSearchInterval {
		k.unmatched = 0
	}
	if cgroup.OOMKills > k.seen {
		k.unmatched += cgroup.OOMKills - k.seen
		k.seen, k.latestAt, k.wasBelowLargest = cgroup.OOMKills, now, a.rank.belowLargest
	}
	if k.unmatched == 0 { // only now is it known that no kill happened during that scan
		k.scanBefore = a.scan.TaskScan
	}
	a.rank.recordUsage(cgroup.UnreclaimableUsage, a.isAboveThreshold(cgroup))
	nearLimit := cgroup.IsNearLimit(a.limits.Ancestor)
	// The shim would let the limit fill, and already knows which consumer is responsible.
	idle := nearLimit && (a.rank.margin > 0 || !a.limits.ThresholdEnabled() && (a.rank.isLargest || a.isAboveThreshold(cgroup) && a.isDominant(cgroup)))
	if !idle {
		a.headroomDeadline = now + VictimExitTimeout
	}
	return nearLimit && now-k.latestAt < VictimExitTimeout || idle && now < a.headroomDeadline
}

// Attribute returns the task's sample, given the one that was last passed to RecordSample.
func (a *Attributor) Attribute(now time.Duration, cgroup limits.Sample) (limits.Sample, error) {
	killed, err := a.attributeOOMKills(now, cgroup)
	dominant := a.isDominant(cgroup)
	if err == nil {
		err = a.updateAttribution(now, cgroup)
	}
	s, task := cgroup, a.scan.Sample
	s.TaskUsage = min(task.TaskUsage, s.UnreclaimableUsage)
	if dominant {
		s.TaskUsage = min(task.TaskUsage+s.UnreclaimableUsage-a.scan.cgroupUsage, s.UnreclaimableUsage)
	}
	if others := a.rank.others; a.rank.isLargest && others.UnreclaimableUsage > 0 { // this includes the task's tmpfs files, which no scan shows
		s.TaskUsage = max(s.TaskUsage, s.UnreclaimableUsage-others.UnreclaimableUsage)
		s.Anon, s.Shmem = max(0, s.Anon-others.Anon), max(0, s.Shmem-others.Shmem)
	}
	s.OtherConsumerLarger = !a.rank.isLargest && (a.isAboveThreshold(s) || 2*task.TaskUsage < s.UnreclaimableUsage)
	s.OtherTaskLarger = a.rank.largestIsOtherTask
	if (killed || a.kills.unmatched > 0) && now-a.scan.lossAt < killAttributionWindow { // a victim's memory is freed before its exit is seen
		task = a.scan.beforeLoss
		s.TaskUsage = max(s.TaskUsage, task.TaskUsage)
	}
	if killed && err == nil {
		err = a.reconstructAtKill(&s)
	}
	if s.OtherConsumerLarger { // the cgroup's breakdown is mostly another consumer's
		s.Anon, s.Shmem, s.Swap = task.Anon, task.Shmem, task.Swap
	}
	s.OOMKills, s.ParentOOMs = a.kills.matched, a.kills.oomEvents
	return s, err
}

// RecordCost bounds the CPU time of comparisons, given the start and end of the last Attribute.
func (a *Attributor) RecordCost(start, end time.Duration) {
	if a.rank.compareAt == start {
		a.rank.compareAt = end + 4*(end-start)
	}
}

func (a *Attributor) isAboveThreshold(cgroup limits.Sample) bool {
	return cgroup.UnreclaimableUsage >= a.limits.Threshold
}

// isDominant reports whether the task uses most of the limit. It is then the largest
// consumer whoever uses the rest, and scanning it would leave the leak unobserved.
func (a *Attributor) isDominant(cgroup limits.Sample) bool {
	return a.scan.Sample.TaskUsage > a.limits.Ancestor/2+cgroup.Swap/2 && cgroup.UnreclaimableUsage >= a.scan.cgroupUsage
}

// updateAttribution rescans the task, and compares it with the other consumers, where either is stale.
func (a *Attributor) updateAttribution(now time.Duration, cgroup limits.Sample) error {
	usage := cgroup.UnreclaimableUsage
	isClose := a.rank.largestIsOtherTask && a.rank.margin < usage/100 // each shim may have read the other task later, and larger
	stale := now-a.scan.at > processScanInterval || isClose && now-a.scan.at > closeRankScanInterval
	compare := a.isAboveThreshold(cgroup) && !a.rank.isLargest && now >= a.rank.compareAt && (a.rank.margin <= 0 || stale)
	changed := getDistance(usage, a.scan.cgroupUsage) > max(usage/8, limits.MiB)
	if stale || (compare || changed) && !a.isDominant(cgroup) {
		if err := a.rescanProcesses(now, cgroup); err != nil {
			return err
		}
	}
	if !compare {
		return nil
	}
	return a.rank.compare(now, a.scanner, cgroup, a.scan.Sample.TaskUsage)
}

func (a *Attributor) rescanProcesses(now time.Duration, cgroup limits.Sample) error {
	task, err := a.scanner.ScanTask(false)
	if err != nil {
		return err
	}
	scan, usage := &a.scan, cgroup.UnreclaimableUsage
	if task.Sample.TaskUsage < scan.Sample.TaskUsage/2 {
		// An exiting process reports no memory shortly before the cgroup's usage falls.
		if usage >= scan.cgroupUsage && a.isAboveThreshold(cgroup) && now-scan.at < killAttributionWindow {
			return nil
		}
		if !a.rank.isLargest && 2*scan.Sample.TaskUsage < max(usage, scan.cgroupUsage) && (a.kills.unmatched > 0 || a.isAboveThreshold(cgroup)) {
			scan.beforeLoss, scan.lossAt = scan.Sample, now
		}
	}
	scan.TaskScan, scan.cgroupUsage, scan.at = task, usage, now
	return nil
}

// attributeOOMKills reports whether more of the cgroup's kills have proved to be the task's.
func (a *Attributor) attributeOOMKills(now time.Duration, cgroup limits.Sample) (bool, error) {
	k := &a.kills
	// A worker that its parent reaps causes no exit here. It counts if it was the likely
	// victim before the kill, and has no memory now.
	likely := a.scan.at < k.latestAt && a.scan.Largest.UnreclaimableBytes() > max(a.scan.cgroupUsage/2, a.limits.Ancestor/4)
	if k.unmatched > 0 && k.exits == 0 && likely {
		memory, err := a.scanner.ReadMemory(a.scan.Largest.PID)
		if err != nil {
			return false, err
		}
		if memory.UnreclaimableBytes() == 0 {
			k.exits, a.scan.Largest = 1, process.Memory{}
		}
	}
	if k.unmatched > k.exits {
		if found, err := a.findSmallVictims(now, cgroup); err != nil {
			return false, err
		} else if found {
			k.exits = k.unmatched
		}
	}
	count := min(k.unmatched, k.exits)
	k.unmatched, k.matched, k.exits = k.unmatched-count, k.matched+count, 0
	return count > 0, nil
}

// reconstructAtKill sets s to the task's usage when the kernel killed: the limit was
// full, and the other consumers still use what they used then.
func (a *Attributor) reconstructAtKill(s *limits.Sample) error {
	reached, err := a.scanner.HasReachedLimit()
	if !reached {
		return err
	}
	a.kills.oomEvents++
	if a.kills.unmatched > 0 || a.kills.wasBelowLargest { // another victim's memory has been freed too
		return nil
	}
	processes, err := a.scanner.ScanCgroup()
	limit := a.limits.Ancestor
	usage := limit - s.Shmem - s.Kernel
	for _, p := range processes {
		if p.Consumer != TaskConsumer {
			usage -= p.Anon
		}
	}
	if usage > limit/2 && err == nil {
		s.TaskUsage, s.UnreclaimableUsage, s.Anon, s.OtherConsumerLarger = usage, limit, limit-s.Shmem-s.Kernel, false
	}
	return err
}
