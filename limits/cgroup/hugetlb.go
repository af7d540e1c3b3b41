package cgroup

import (
	"bytes"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// minHugeTLBEstimate is the usual size of a huge page. Less than that is the lag of memory.stat.
const minHugeTLBEstimate = 2 * limits.MiB

// hugeTLBEstimator finds the HugeTLB pages of a v2 cgroup on a kernel before Linux 6.13. If cgroupfs
// is mounted with memory_hugetlb_accounting, that charges them but omits them from memory.stat.
type hugeTLBEstimator struct {
	hasReadMounts bool
	// meminfo is nil without that mount option.
	meminfo *kernfs.File
}

// estimate returns the part of unaccounted, the charge that memory.stat does not explain,
// that the host's pool of huge pages can hold.
func (e *hugeTLBEstimator) estimate(files *fileSet, unaccounted limits.Size) limits.Size {
	if unaccounted < minHugeTLBEstimate {
		return 0
	}
	if !e.hasReadMounts {
		mounts := files.readPath("/proc/self/mounts")
		e.hasReadMounts = len(mounts) > 0
		if bytes.Contains(mounts, []byte(",memory_hugetlb_accounting")) {
			e.meminfo = files.openOptional("/proc", "meminfo")
		}
	}
	return min(unaccounted, limits.Size(kernfs.ParseField(files.read(e.meminfo), "Hugetlb:"))*limits.KiB)
}
