package limits

import "time"

// Sample is one reading of a task's memory. Its counters never decrease.
type Sample struct {
	// UnreclaimableUsage is what the kernel can only free by killing. It is compared
	// with the threshold, so under a shared limit it covers the whole cgroup.
	UnreclaimableUsage Size `json:"unreclaimable_usage"`
	// TaskUsage is the task's part of UnreclaimableUsage.
	TaskUsage Size `json:"task_usage"`
	// OtherConsumerLarger is set if the task is not the largest under a shared limit.
	OtherConsumerLarger bool `json:"other_consumer_larger"`
	// OtherTaskLarger is set if that limit is above its threshold, and the largest is another shim's task.
	OtherTaskLarger bool `json:"other_task_larger"`
	// ChargedUsage is everything that is charged to the cgroup, including page cache.
	ChargedUsage Size `json:"charged_usage"`

	Anon   Size `json:"anon"`
	Shmem  Size `json:"shmem"`
	Cache  Size `json:"cache"`
	Kernel Size `json:"kernel"`
	Swap   Size `json:"swap"`
	// HugeTLB is the part of Anon that is in HugeTLB pages, where the cgroup is charged for those.
	HugeTLB Size `json:"hugetlb,omitzero"`
	// ChargedKernel is set on cgroup v1, whose total of kernel memory includes reclaimable
	// dentries. Kernel is the unreclaimable part.
	ChargedKernel Size `json:"charged_kernel"`

	// OOMKills counts the task's processes that the OOM killer has killed.
	OOMKills int64 `json:"oom_kills"`
	// KilledByOOMD is set once systemd-oomd has killed in the task's cgroup. OOMKills counts that too.
	KilledByOOMD bool `json:"killed_by_oomd,omitzero"`
	// OwnOOMs and ParentOOMs count OOM events at the task's limit and at an ancestor's.
	OwnOOMs    int64 `json:"own_ooms"`
	ParentOOMs int64 `json:"parent_ooms"`
	// Stall is the total time that the task has waited for memory.
	Stall time.Duration `json:"stall"`
}

// IsNearLimit reports whether less than half of limit's reserve is free.
func (s Sample) IsNearLimit(limit Size) bool { return s.ChargedUsage-s.Cache > limit-Reserve(limit)/2 }

// GetUsageWithSwap returns UnreclaimableUsage as it would be if no swap were allowed.
func (s Sample) GetUsageWithSwap() Size {
	return max(s.UnreclaimableUsage, s.Anon+s.Shmem+s.Kernel+s.Swap)
}

// Totals holds the kernel's counters for a task's lifetime. Nil means unknown. To
// avoid heap allocations the fields point into their reader, whose next read changes them.
type Totals struct {
	Peak      *Size          `json:"peak"`
	Low       *int64         `json:"low"`
	Medium    *int64         `json:"medium"`
	Critical  *int64         `json:"critical"`
	Stall     *time.Duration `json:"stall"`
	Throttled *time.Duration `json:"throttled"`

	// PeakMapped and PeakActiveFile are the most file pages that any sample found mapped, and
	// in repeated use. Refaulted is how many were read again after reclaim. 0 means unknown.
	PeakMapped     Size `json:"peak_mapped"`
	PeakActiveFile Size `json:"peak_active_file"`
	Refaulted      Size `json:"refaulted"`
}
