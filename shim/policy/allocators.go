package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	// maxCandidates bounds the threads that are suspended initially, as each must wait for a time
	// slice. A thread that has allocated less than this fraction of the task's usage is small.
	maxCandidates     = 32
	faultsPerHugePage = 512
	// hugePageSliceBytes is one huge page in flight, and two more before the shim detects it.
	hugePageSliceBytes = 6 * limits.MiB
)

// collectorNamePrefixes identify the threads of HotSpot, OpenJ9 and .NET that touch new pages
// on behalf of the application, or without which its shutdown hooks cannot start.
var collectorNamePrefixes = []string{
	"VM Thread", "GC Thread#", "G1 ", "ZWorker", "ZDriver", "XWorker", "XDriver", "Shenandoah", "C1 Compiler", "C2 Compiler",
	"GC Worker", ".NET Server GC", ".NET BGC",
}

// role is how a thread causes growth.
type role int

const (
	// roleDirect causes only what it allocates itself.
	roleDirect role = iota
	// roleCollector allocates for the mutators of its process, and must finish before any cleanup can run.
	roleCollector
	// roleMutator fills a garbage-collected heap, and so causes the collections.
	roleMutator
	// roleSpawner starts the short-lived threads or processes that allocate.
	roleSpawner
	// roleSpawned was started by a spawner.
	roleSpawned
)

type threadState struct {
	process.Thread
	role                                    role
	bytesBeforeThrottle, bytesSinceThrottle limits.Size
	// minBytesPerSlice is what it allocates in even the shortest time slice; 0 with small pages.
	minBytesPerSlice limits.Size
	suspended        bool
}

func newThreadState(reading process.Thread) *threadState {
	thread := &threadState{Thread: process.Thread{PID: reading.PID, TID: reading.TID}}
	if slices.ContainsFunc(collectorNamePrefixes, func(prefix string) bool { return strings.HasPrefix(reading.Name, prefix) }) {
		thread.role = roleCollector
	}
	return thread
}

func (s *threadState) setSuspended(suspended bool) ThreadChange {
	s.suspended = suspended
	return ThreadChange{ThreadID{s.PID, s.TID}, suspended}
}

// allocators attributes a task's memory to the threads that cause it.
type allocators struct {
	threads map[int]*threadState // by tid
	// maxThreadBytes is the most that one thread caused before the throttle.
	maxThreadBytes limits.Size
	hasSpawner     bool
	// medianSpawnedBytes is what a spawned thread allocated before the throttle.
	medianSpawnedBytes limits.Size
	// sample is the one at which growth was last attributed.
	sample limits.Sample
	// usageAfterCollection is the usage at which a collector was last seen to allocate.
	usageAfterCollection limits.Size
}

// newAllocators attributes all that the task has allocated so far.
func newAllocators(sample limits.Sample, readings []process.Thread) allocators {
	a := allocators{threads: map[int]*threadState{}, sample: sample}
	byPID := map[int][]*threadState{}
	unattributed, systemTicks := sample.TaskUsage, int64(0)
	for _, reading := range readings {
		thread := newThreadState(reading)
		thread.Thread, thread.bytesBeforeThrottle = reading, countAllocatedBytes(process.Thread{}, reading, sample.Shmem > sample.Anon)
		a.threads[reading.TID], byPID[reading.PID] = thread, append(byPID[reading.PID], thread)
		unattributed -= thread.bytesBeforeThrottle + reading.ExitedFaulted
		systemTicks += reading.SystemTicks
	}
	for _, thread := range a.threads {
		// Huge pages, or kernel buffers: few faults, but much time in the kernel.
		if unattributed > sample.TaskUsage/2 && thread.SystemTicks > 0 {
			thread.bytesBeforeThrottle += unattributed.Multiply(float64(thread.SystemTicks) / float64(systemTicks))
			if sample.Anon > sample.Kernel {
				thread.minBytesPerSlice = hugePageSliceBytes
			}
		}
		a.maxThreadBytes = max(a.maxThreadBytes, thread.bytesBeforeThrottle)
	}
	a.findSpawners(byPID)
	for _, threads := range byPID {
		a.findMutators(threads)
	}
	return a
}

// findSpawners handles a task whose memory is mostly from small or exited threads. In the
// process that contains them or is their parent, the spawners have most of the CPU time.
func (a *allocators) findSpawners(byPID map[int][]*threadState) {
	usage, spawnedBytes := a.sample.TaskUsage, map[int]limits.Size{}
	if a.maxThreadBytes > usage/4 { // a few threads are the leak
		return
	}
	for _, thread := range a.threads {
		spawnedBytes[thread.PID] += thread.ExitedFaulted
		if thread.bytesBeforeThrottle < usage/maxCandidates {
			spawnedBytes[thread.PID] += thread.bytesBeforeThrottle
			spawnedBytes[thread.ParentPID] += thread.bytesBeforeThrottle
		}
	}
	hasSpawner := map[int]bool{}
	for pid, threads := range byPID {
		var maxRunTime, totalRunTime time.Duration
		for _, thread := range threads {
			maxRunTime, totalRunTime = max(maxRunTime, thread.RunTime), totalRunTime+thread.RunTime
		}
		// In a pool of equal workers, no thread stands out.
		standsOut := len(threads) < maxCandidates || maxRunTime > 4*totalRunTime/time.Duration(len(threads))
		for _, thread := range threads {
			if spawnedBytes[pid] > usage/2 && standsOut && thread.role == roleDirect && thread.RunTime > maxRunTime/2 {
				thread.role, hasSpawner[pid] = roleSpawner, true
				a.hasSpawner, a.maxThreadBytes = true, spawnedBytes[pid]
			}
		}
	}
	var sizes []limits.Size
	for _, thread := range a.threads {
		if thread.role == roleDirect && (hasSpawner[thread.ParentPID] || hasSpawner[thread.PID] && thread.RunTime == 0) {
			thread.role, sizes = roleSpawned, append(sizes, thread.Faulted)
		}
	}
	if slices.Sort(sizes); len(sizes) > 0 {
		a.medianSpawnedBytes = sizes[len(sizes)/2]
	}
}

// isAboutToAllocate reports whether a spawned thread has most of its allocation still to do.
// A spawner outruns its children, so together they can owe more than the whole reserve.
func (a *allocators) isAboutToAllocate(thread *threadState) bool {
	return thread.role == roleSpawned && thread.Faulted <= a.medianSpawnedBytes*3/4
}

// findMutators marks the application threads of one process that has a collector and a large heap.
func (a *allocators) findMutators(threads []*threadState) {
	var total, maxBytes limits.Size
	hasCollector := false
	for _, thread := range threads {
		total += thread.bytesBeforeThrottle
		if thread.role == roleCollector {
			hasCollector = true
		} else {
			maxBytes = max(maxBytes, thread.bytesBeforeThrottle)
		}
	}
	for _, thread := range threads {
		if hasCollector && total > a.sample.TaskUsage/maxCandidates && thread.role != roleCollector && thread.bytesBeforeThrottle > maxBytes/4 {
			thread.role = roleMutator
		}
	}
}

// listCandidates returns the likely causes of the growth.
func (a *allocators) listCandidates(readings []process.Thread) (candidates []*threadState) {
	for _, reading := range readings {
		thread := a.threads[reading.TID]
		isLarge := thread.role == roleDirect && !a.isMinor(thread) && thread.bytesBeforeThrottle > a.sample.TaskUsage/maxCandidates
		if thread.role == roleMutator || a.isAboutToAllocate(thread) || len(readings) > 1 && len(candidates) < maxCandidates && (isLarge || thread.role == roleSpawner) {
			candidates = append(candidates, thread)
		}
	}
	return candidates
}

// isMinor reports whether thread had little part in filling the memory, and so may be the cleanup.
func (a *allocators) isMinor(thread *threadState) bool {
	return thread.role == roleDirect && thread.bytesBeforeThrottle < a.maxThreadBytes/4
}

func countAllocatedBytes(previous, current process.Thread, includeWrites bool) limits.Size {
	size := max(0, current.Faulted-previous.Faulted)
	if includeWrites {
		size += max(0, current.Written-previous.Written)
	}
	return size
}

// attributeGrowth returns the threads that have caused the growth since the last call, and
// how much of it the minor ones allocated.
func (a *allocators) attributeGrowth(sample limits.Sample, readings []process.Thread) (causes []*threadState, minorBytes limits.Size) {
	var sizes []limits.Size
	unattributed := sample.UnreclaimableUsage - a.sample.UnreclaimableUsage
	writesAllocate := sample.Shmem > a.sample.Shmem || sample.Kernel-a.sample.Kernel > unattributed/2 // tmpfs, pipes or sockets
	live, hasSpawned := make(map[int]*threadState, len(readings)), false
	for _, reading := range readings {
		thread := a.threads[reading.TID]
		if thread == nil {
			thread = newThreadState(reading)
			if a.hasSpawner && thread.role == roleDirect {
				thread.role, hasSpawned = roleSpawned, true
			}
		}
		size := countAllocatedBytes(thread.Thread, reading, writesAllocate)
		thread.Thread, live[reading.TID] = reading, thread
		if size > 0 || a.isAboutToAllocate(thread) {
			causes, sizes = append(causes, thread), append(sizes, size)
			unattributed -= size
		}
	}
	for i, thread := range causes {
		size := sizes[i]
		// Much growth with few faults means huge pages, unless it is from threads that have exited.
		if asHuge := size * faultsPerHugePage; !a.hasSpawner && unattributed >= hugePageSliceBytes/4 && asHuge <= 2*unattributed+hugePageSliceBytes {
			size, thread.minBytesPerSlice = min(asHuge, unattributed), hugePageSliceBytes
			thread.bytesBeforeThrottle = max(thread.bytesBeforeThrottle, sample.TaskUsage)
			a.maxThreadBytes = max(a.maxThreadBytes, thread.bytesBeforeThrottle)
		}
		thread.bytesSinceThrottle += size
		if thread.role == roleCollector {
			a.usageAfterCollection = sample.UnreclaimableUsage
		} else if a.isMinor(thread) {
			minorBytes += size
		}
	}
	for _, thread := range live {
		causedIndirectly := thread.role == roleSpawner && (hasSpawned || unattributed > 0) || thread.role == roleMutator && a.usageAfterCollection == sample.UnreclaimableUsage
		if causedIndirectly && !slices.Contains(causes, thread) {
			causes = append(causes, thread)
		}
	}
	a.threads, a.sample = live, sample
	return causes, minorBytes
}
