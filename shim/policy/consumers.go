package policy

import (
	"maps"
	"slices"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

// TaskConsumer is the CgroupProcess.Consumer of the task's own processes.
const TaskConsumer = 0

// CgroupProcess is one process under a shared limit.
type CgroupProcess struct {
	process.Memory
	// Consumer groups processes: it is TaskConsumer, the pid of another task's shim, or the process's own pid.
	Consumer int
	// Unrelated is false for the task, its shim and watchdog, and the shim's ancestors.
	Unrelated bool
	// InOtherTask is set if Consumer is another shim, and IsOwnShim for the task's shim and watchdog.
	InOtherTask, IsOwnShim bool
	// Written is an upper bound of what it has written to tmpfs.
	Written limits.Size
}

// consumerRank is the task's rank among the consumers of a limit, while that is above its threshold.
type consumerRank struct {
	// At most one of these is set. With neither, the rank is unknown.
	isLargest, belowLargest bool
	// largestIsOtherTask is set if another shim is about to terminate the largest consumer.
	largestIsOtherTask bool
	// margin is how much the cgroup's usage must change before the task could be the largest.
	margin, lastUsage limits.Size
	// compareAt is the earliest time for the next comparison.
	compareAt time.Duration
	// others is the usage of all other consumers when the task was found to be the largest, if they were scanned.
	others limits.Sample
}

func (r *consumerRank) recordUsage(usage limits.Size, aboveThreshold bool) {
	r.margin -= getDistance(usage, r.lastUsage)
	r.lastUsage = usage
	if !aboveThreshold {
		r.isLargest, r.belowLargest, r.largestIsOtherTask, r.margin = false, false, false, 0
	}
}

func getDistance(a, b limits.Size) limits.Size { return max(a-b, b-a) }

// compare determines whether the task, which uses taskUsage, is the largest consumer.
func (r *consumerRank) compare(now time.Duration, scanner Scanner, cgroup limits.Sample, taskUsage limits.Size) error {
	total := cgroup.GetUsageWithSwap() // as the processes' usage is
	*r = consumerRank{lastUsage: r.lastUsage, compareAt: now, isLargest: 2*taskUsage > total}
	if r.isLargest {
		return nil
	}
	processes, err := scanner.ScanCgroup()
	if err != nil {
		return err
	}
	usage, written := map[int]limits.Size{TaskConsumer: taskUsage}, map[int]limits.Size{}
	unmappedShmem, unownedAnon, unexplained, hasUnrelated := cgroup.Shmem, cgroup.Anon, total-taskUsage, false
	for _, p := range processes {
		unmappedShmem, unownedAnon, hasUnrelated = unmappedShmem-p.Shmem, unownedAnon-p.RSS(), hasUnrelated || p.Unrelated
		written[p.Consumer] += p.Written
		if p.Consumer != TaskConsumer {
			usage[p.Consumer] += p.UnreclaimableBytes()
			unexplained -= p.UnreclaimableBytes()
			r.others.Anon, r.others.Shmem = r.others.Anon+p.Anon, r.others.Shmem+p.Shmem
		}
	}
	for consumer, size := range written { // tmpfs files belong to no process, but one wrote them
		size = min(size, max(0, unmappedShmem))
		usage[consumer] += size
		unexplained -= size
	}
	// Usage that no process explains may be an unrelated process's. One that is exiting
	// leaves cgroup.procs before its heap is freed, and shows only as unowned anonymous memory.
	unexplained = max(0, unexplained)
	if !hasUnrelated && unownedAnon <= taskUsage {
		usage[TaskConsumer], unexplained = usage[TaskConsumer]+unexplained, 0
	}
	r.others.UnreclaimableUsage = total - usage[TaskConsumer]
	discountOtherTasks(usage, processes, taskUsage)
	largest := slices.Max(slices.Collect(maps.Values(usage)))
	gap := max(0, largest-usage[TaskConsumer]-unexplained)
	r.isLargest, r.belowLargest, r.margin = max(largest, unexplained) <= usage[TaskConsumer], gap > 0, gap/2
	r.largestIsOtherTask = !r.isLargest && slices.ContainsFunc(processes, func(p CgroupProcess) bool { return p.InOtherTask && usage[p.Consumer] == largest })
	return nil
}

// discountOtherTasks makes the comparison between two shims symmetric, so that one of them
// finds its task the largest. Another task's usage includes its shim, and shared pages for
// each process; taskUsage does not.
func discountOtherTasks(usage map[int]limits.Size, processes []CgroupProcess, taskUsage limits.Size) {
	discount, otherTasks := -taskUsage, map[int]bool{}
	for _, p := range processes {
		if p.Consumer == TaskConsumer || p.IsOwnShim {
			discount += p.UnreclaimableBytes()
		}
		otherTasks[p.Consumer] = p.InOtherTask
	}
	for consumer, isOtherTask := range otherTasks {
		if isOtherTask {
			usage[consumer] -= discount
		}
	}
}
