package cgroup

import (
	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// swapFiles are the settings that bound how much of a cgroup the kernel swaps out.
type swapFiles struct {
	swappiness *kernfs.File
	levels     []swapLevel
}

// swapLevel is one cgroup on the path from the task's processes to the root.
type swapLevel struct {
	dir string
	// usage is opened once limit is finite. It is memory.swap.current on v2, and memory.stat on v1.
	limit, usage *kernfs.File
}

// CountInheritedSwap makes Sample allow for all the swap that the cgroup at leafDir, which
// contains the task, may use. That cgroup is the reader's or a descendant of it.
func (r *MemoryReader) CountInheritedSwap(leafDir string) {
	r.leafDir, r.swapLimit = leafDir, limits.Unlimited
}

func readHostSwap() (total, free limits.Size) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	return limits.Size(info.Totalswap) * limits.Size(info.Unit), limits.Size(info.Freeswap) * limits.Size(info.Unit)
}

// readSwapHeadroom returns how much more can be swapped out. It is negative if swapped
// exceeds the allowed swap, which v1 permits at the cost of as much memory.
func (r *MemoryReader) readSwapHeadroom(stat memoryStat, swapped limits.Size) limits.Size {
	if r.swapLimit <= swapped {
		return r.swapLimit - swapped
	}
	total, free := readHostSwap()
	if total == 0 {
		return 0
	}
	return min(r.swapLimit-swapped, free, r.readAllowedSwap(stat, swapped))
}

// readAllowedSwap is readSwapHeadroom for the settings of the cgroups alone.
func (r *MemoryReader) readAllowedSwap(stat memoryStat, swapped limits.Size) limits.Size {
	if r.swapFiles == nil {
		r.openSwapFiles()
	}
	headroom := limits.Unlimited
	if swappiness := r.read(r.swapFiles.swappiness); len(swappiness) > 0 && kernfs.ParseInt(swappiness) == 0 {
		headroom = 0 // reclaim for a cgroup's limit then never swaps
	}
	// v1 limits the sum of memory and swap. This key covers the ancestors that a container hides.
	if stat.memswLimit != limits.Unlimited {
		headroom = min(headroom, stat.memswLimit-stat.memoryLimit-swapped)
	}
	for index := range r.swapFiles.levels {
		headroom = min(headroom, r.readLevelHeadroom(&r.swapFiles.levels[index], stat))
	}
	return headroom
}

func (r *MemoryReader) openSwapFiles() {
	r.swapFiles = &swapFiles{}
	limitName := "memory.swap.max"
	if r.v2 {
		r.swapFiles.swappiness = r.openOptional("/proc/sys/vm", "swappiness")
	} else {
		r.swapFiles.swappiness, limitName = r.openOptional(r.leafDir, "memory.swappiness"), "memory.memsw.limit_in_bytes"
	}
	for _, dir := range listDirsUpToMount(r.leafDir) {
		if r.v2 || dir != r.dir { // on v1, memory.stat has the reader's own limit
			r.swapFiles.levels = append(r.swapFiles.levels, swapLevel{dir: dir, limit: r.openOptional(dir, limitName)})
		}
	}
}

// readLevelHeadroom returns what level's limit leaves to the reader's cgroup, which has stat.
func (r *MemoryReader) readLevelHeadroom(level *swapLevel, stat memoryStat) limits.Size {
	text := r.read(level.limit)
	limit := limits.Size(kernfs.ParseInt(text))
	switch {
	case len(text) == 0 || limit > limits.MaxSize:
		return limits.Unlimited
	case level.usage == nil && r.v2:
		level.usage = r.openOptional(level.dir, "memory.swap.current")
	case level.usage == nil:
		level.usage = r.openOptional(level.dir, "memory.stat")
	}
	if r.v2 {
		return max(0, limit-r.readSize(level.usage))
	}
	total := parseMemoryStat(r.read(level.usage), false)
	others := total.swappable + total.locked + total.swap - stat.swappable - stat.locked - stat.swap
	return max(0, limit-others-stat.memoryLimit) - stat.swap
}
