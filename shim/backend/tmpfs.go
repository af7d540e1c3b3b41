package backend

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/tmpfs"
	"github.com/oomshim/oomshim/signals/process"
	"github.com/oomshim/oomshim/signals/procfs"
)

const (
	// minShmemChange is the change of the host's shared memory that may be the task's doing.
	minShmemChange = 256 * limits.KiB
	// tmpfsCheckInterval applies while that total is constant, as it is if another process frees what the task writes.
	tmpfsCheckInterval = time.Second
	// tmpfsScanCostFactor bounds the scans to a tenth of a core.
	tmpfsScanCostFactor = 10
)

// tmpfsUsage adds a task's tmpfs files, which are in no process's RSS, to the sum of its processes.
// Finding them is slow and allocates, so it does so only after they may have changed.
type tmpfsUsage struct {
	tracker *tmpfs.Tracker
	// unmapped is what the last addTo added.
	unmapped limits.Size
	pids     []int // reused to avoid heap allocations

	// The next three were read at checkedAt.
	hostShmem, mapped limits.Size
	progress          process.Progress
	checkedAt         time.Time

	isScanPending bool
	nextScan      time.Time
}

// addTo returns s, a sum of processes, with their files. Before the result first reaches
// threshold, the files are scanned again.
func (u *tmpfsUsage) addTo(s limits.Sample, processes []process.ID, threshold limits.Size, wasAboveThreshold bool) (limits.Sample, error) {
	u.pids = u.pids[:0]
	for _, id := range processes {
		u.pids = append(u.pids, id.PID)
	}
	changed, err := u.checkForChange(s.Shmem)
	if changed {
		u.isScanPending = true
		u.tracker.Remeasure()
	}
	// The mapped pages may all be of these files, so only the excess is certain not to count twice.
	getUnmapped := func() limits.Size { return max(0, u.tracker.GetGrowth()-s.Shmem) }
	isDecisive := !wasAboveThreshold && getUnmapped() > 0 && s.TaskUsage+getUnmapped() >= threshold
	if start := time.Now(); err == nil && (isDecisive || u.isScanPending && start.After(u.nextScan)) {
		err = u.tracker.Scan(u.pids)
		u.isScanPending, u.nextScan = err != nil, start.Add(tmpfsScanCostFactor*time.Since(start))
	}
	u.unmapped = getUnmapped()
	s.Shmem += u.unmapped
	s.TaskUsage += u.unmapped
	s.UnreclaimableUsage, s.ChargedUsage = s.TaskUsage, s.TaskUsage
	return s, err
}

// checkForChange reports whether the files may have changed. It makes no heap allocation.
func (u *tmpfsUsage) checkForChange(mapped limits.Size) (changed bool, err error) {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host)
	hostShmem := limits.Size(host.Sharedram) * limits.Size(host.Unit)
	grew, shrank := hostShmem >= u.hostShmem+minShmemChange, hostShmem <= u.hostShmem-minShmemChange
	isDue := time.Since(u.checkedAt) >= tmpfsCheckInterval
	if !grew && !shrank && !isDue {
		return false, nil
	}
	progress, err := procfs.ReadProgress(u.pids)
	hasRun := progress != u.progress || mapped != u.mapped
	changed = grew && hasRun || shrank && u.tracker.GetGrowth() > 0 || progress.Written >= u.progress.Written+minShmemChange
	if changed || isDue || shrank {
		u.hostShmem, u.mapped, u.progress, u.checkedAt = hostShmem, mapped, progress, time.Now()
	}
	return changed, err
}
