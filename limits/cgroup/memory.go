package cgroup

import (
	"bytes"
	"cmp"
	"os"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// MemoryReader reads the memory usage of one cgroup without heap allocations. The
// library's Stat opens 18 files for each reading, and lacks shmem.
type MemoryReader struct {
	fileSet
	dir       string
	v2        bool
	swapLimit limits.Size
	peakUsage limits.Size // as last read from peak
	// leafDir is the cgroup that contains the task. swapFiles are opened once it could swap.
	leafDir   string
	swapFiles *swapFiles
	hugeTLB   hugeTLBEstimator
	// fileTotals holds the totals that come from samples.
	fileTotals limits.Totals
	// minUnaccounted is the least that memory.stat has been below the usage since the descendants were last read.
	minUnaccounted limits.Size

	stat, usage, events *kernfs.File
	directory, peak     *kernfs.File // opened at first use
	kernel              *kernfs.File // v1 only
	swap                *kernfs.File // v2 only
}

// OpenMemoryReader opens the memory files of the cgroup at dir.
func OpenMemoryReader(dir string, v2 bool) (*MemoryReader, error) {
	stat, err := kernfs.Open(dir + "/memory.stat")
	if err != nil {
		return nil, err
	}
	r := &MemoryReader{fileSet: fileSet{opened: []*kernfs.File{stat}}, dir: dir, leafDir: dir, v2: v2, stat: stat}
	if v2 {
		r.usage = r.openOptional(dir, "memory.current")
		r.events = r.openOptional(dir, "memory.events")
		r.swap = r.openOptional(dir, "memory.swap.current")
	} else {
		r.usage = r.openOptional(dir, "memory.usage_in_bytes")
		r.events = r.openOptional(dir, "memory.oom_control")
		r.kernel = r.openOptional(dir, "memory.kmem.usage_in_bytes")
	}
	return r, r.takeError()
}

// Close releases the reader's descriptors.
func (r *MemoryReader) Close() { r.close() }

// Sample reads the cgroup's current usage.
func (r *MemoryReader) Sample() (limits.Sample, error) {
	stat, usage := r.readStat()
	s := limits.Sample{ChargedUsage: usage, Shmem: stat.shmem, Cache: stat.file}
	r.recordFilePages(stat)
	s.OOMKills = kernfs.ParseField(r.read(r.events), "oom_kill ")
	s.HugeTLB = stat.hugeTLB
	if r.v2 && !stat.hasHugeTLB {
		s.HugeTLB = r.hugeTLB.estimate(&r.fileSet, usage-stat.getTotal())
	}
	unreclaimable := stat.swappable + stat.locked + s.HugeTLB
	s.Anon = max(0, unreclaimable-stat.shmem)
	if r.v2 {
		s.Kernel, s.Swap = stat.kernel, r.readSize(r.swap)
		unreclaimable += stat.kernel
	} else {
		s.ChargedKernel, s.Swap = r.readSize(r.kernel), stat.swap
		s.OOMKills += r.countDescendantOOMKills()
	}
	// memory.stat lags, and ChargedUsage does not.
	s.UnreclaimableUsage = max(0, min(unreclaimable, s.ChargedUsage)-min(r.readSwapHeadroom(stat, s.Swap), stat.swappable))
	s.TaskUsage = s.UnreclaimableUsage
	return s, r.takeError()
}

// readStat returns memory.stat and the charged usage. If the payload is in a descendant cgroup,
// the kernel can stop updating the reader's memory.stat for 2 s, or until that descendant's is read.
func (r *MemoryReader) readStat() (stat memoryStat, usage limits.Size) {
	const maxLag = limits.MiB
	stat, usage = parseMemoryStat(r.read(r.stat), r.v2), r.readSize(r.usage)
	unaccounted := usage - stat.getTotal()
	if unaccounted > r.minUnaccounted+maxLag {
		r.minUnaccounted = unaccounted
		r.readDescendants("memory.stat", func([]byte) {})
	}
	r.minUnaccounted = min(r.minUnaccounted, unaccounted)
	return stat, usage
}

func (r *MemoryReader) recordFilePages(stat memoryStat) {
	t := &r.fileTotals
	t.PeakMapped = max(t.PeakMapped, min(stat.mapped-stat.shmem, stat.file)) // mapped includes shared memory
	t.PeakActiveFile = max(t.PeakActiveFile, stat.activeFile)
	t.Refaulted = max(t.Refaulted, stat.refaulted)
}

// HasReachedLimit reports whether the cgroup's usage has ever reached limit.
func (r *MemoryReader) HasReachedLimit(limit limits.Size) (bool, error) {
	if r.v2 {
		return kernfs.ParseField(r.read(r.events), "oom ") > 0, r.takeError()
	}
	peak := r.readPeak()
	return peak != nil && *peak > limit-limits.MiB, r.takeError()
}

// readPeak returns nil if the kernel records no peak, as on v2 before Linux 5.19.
func (r *MemoryReader) readPeak() *limits.Size {
	if r.peak == nil && r.v2 {
		r.peak = r.openOptional(r.dir, "memory.peak")
	} else if r.peak == nil {
		r.peak = r.openOptional(r.dir, "memory.max_usage_in_bytes")
	}
	r.peakUsage = r.readSize(r.peak)
	if r.peakUsage == 0 {
		return nil
	}
	return &r.peakUsage
}

// countDescendantOOMKills is needed because v1 counts a kill only in the victim's cgroup.
func (r *MemoryReader) countDescendantOOMKills() (count int64) {
	r.readDescendants("memory.oom_control", func(text []byte) { count += kernfs.ParseField(text, "oom_kill ") })
	return count
}

// readDescendants passes the named file of each descendant cgroup to visit. That of another user may be unreadable, and is then empty.
func (r *MemoryReader) readDescendants(name string, visit func(text []byte)) {
	if r.directory == nil {
		r.directory = r.openOptional(r.dir, ".")
	}
	var st unix.Stat_t
	if r.directory == nil || unix.Fstat(r.directory.FD, &st) != nil || st.Nlink == 2 {
		return
	}
	err := walk(r.dir, func(dir string) error {
		if dir == r.dir {
			return nil
		}
		text, err := kernfs.Read(dir+"/"+name, nil)
		visit(text)
		return ignorePermissionError(err)
	})
	r.err = cmp.Or(r.err, err)
}

type memoryStat struct {
	swappable, locked, shmem, file, kernel, reclaimableSlab, swap, hugeTLB limits.Size
	activeFile, mapped, refaulted                                          limits.Size
	// memoryLimit and memswLimit are v1's lowest limits of the cgroup and its ancestors, and Unlimited on v2.
	memoryLimit, memswLimit limits.Size
	// hasHugeTLB is set if the kernel reports hugeTLB.
	hasHugeTLB bool
}

// getTotal returns the part of the cgroup's charge that s explains.
func (s memoryStat) getTotal() limits.Size {
	return s.swappable + s.locked + s.file + s.kernel + s.reclaimableSlab + s.hugeTLB
}

// parseMemoryStat uses the LRU lists, which group tmpfs with the heap and MADV_FREE
// pages with the page cache, as reclaim does.
func parseMemoryStat(text []byte, v2 bool) (stat memoryStat) {
	// Only the kernel total includes pipe buffers, but before Linux 5.18 there are only the parts.
	var kernelParts, kernelTotal limits.Size
	stat.memoryLimit, stat.memswLimit = limits.Unlimited, limits.Unlimited
	for line := range bytes.Lines(text) {
		key, value, _ := bytes.Cut(line, []byte(" "))
		key, hierarchical := bytes.CutPrefix(key, []byte("total_"))
		if !v2 && !hierarchical && !bytes.HasPrefix(key, []byte("hierarchical_")) {
			continue
		}
		size := limits.Size(kernfs.ParseInt(value))
		switch string(key) {
		case "active_anon", "inactive_anon":
			stat.swappable += size
		case "unevictable":
			stat.locked = size
		case "shmem":
			stat.shmem = size
		case "active_file":
			stat.file += size
			stat.activeFile = size
		case "inactive_file":
			stat.file += size
		case "mapped_file", "file_mapped":
			stat.mapped = size
		case "workingset_refault_file", "workingset_refault": // the second before Linux 5.9
			stat.refaulted = size * limits.Size(os.Getpagesize())
		case "slab_unreclaimable", "kernel_stack", "pagetables", "percpu", "vmalloc":
			kernelParts += size
		case "kernel":
			kernelTotal = size
		case "slab_reclaimable":
			stat.reclaimableSlab = size
		case "hugetlb":
			stat.hugeTLB, stat.hasHugeTLB = size, true
		case "hierarchical_memory_limit":
			stat.memoryLimit = toLimit(int64(size))
		case "hierarchical_memsw_limit":
			stat.memswLimit = toLimit(int64(size))
		case "sock":
			stat.kernel = size
		case "swap":
			stat.swap = size
		}
	}
	stat.kernel += max(kernelParts, kernelTotal-stat.reclaimableSlab)
	return stat
}
