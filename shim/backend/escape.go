package backend

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/procfs"
)

// The interval between two checks is half the task's age, within these bounds.
const (
	minEscapeCheckInterval = 20 * time.Millisecond
	maxEscapeCheckInterval = 2 * time.Second
)

// escapeDetector notices that the main process has moved, or was moved, out of the task's cgroup.
type escapeDetector struct {
	paths  cgroup.Paths
	limits limits.ResolvedLimits
	// pid is 0 for a recovered task, and once there is nothing more to detect.
	pid        int
	startedAt  time.Time
	dueAt      time.Duration
	membership []byte
	hasEscaped bool
}

func (d *escapeDetector) start(pid int) {
	d.pid, d.startedAt, d.dueAt = pid, time.Now(), minEscapeCheckInterval
}

// check reports an escape as an error, once.
func (d *escapeDetector) check() (err error) {
	age := time.Since(d.startedAt)
	if d.pid == 0 || age < d.dueAt {
		return nil
	}
	d.dueAt = age + min(max(age/2, minEscapeCheckInterval), maxEscapeCheckInterval)
	d.membership, err = procfs.ReadCgroups(d.pid, d.membership)
	if err != nil || len(d.membership) == 0 {
		return err
	}
	dir, err := d.paths.FindExitedDir(d.pid, d.membership, d.limits)
	if dir == "" {
		return err
	}
	// An exiting process releases its memory before it leaves its cgroup, and its pid may then be reused.
	memory, memoryErr := procfs.ReadMemory(d.pid)
	parentPID, parentErr := procfs.ReadParentPID(d.pid)
	if err := cmp.Or(memoryErr, parentErr); err != nil {
		return err
	}
	d.pid, d.hasEscaped = 0, memory.RSS() > 0 && parentPID == os.Getpid()
	if !d.hasEscaped {
		return nil
	}
	return fmt.Errorf("the main process is no longer in %s", dir)
}

// HasMainProcessEscaped reports whether the main process was seen outside the task's own cgroup.
func (b *Instance) HasMainProcessEscaped() bool {
	own, ok := b.Sampler.(*ownCgroup)
	return ok && own.escape.hasEscaped
}

// HasUncountedFaults reports whether the task's own cgroup has counted fewer page faults than its
// processes have had, which is faultCount. That shows an escape after they have exited.
func (b *Instance) HasUncountedFaults(faultCount int64) (bool, error) {
	counted, isKnown, err := cgroup.Paths(b.State.Cgroup).ReadPageFaults()
	cpuStats, cpuErr := kernfs.Read("/proc/stat", nil) // the task may run on CPUs that the shim may not
	cpuCount := max(1, int64(bytes.Count(cpuStats, []byte("\ncpu"))))
	err = cmp.Or(err, cpuErr)
	return err == nil && isKnown && faultCount > counted+cpuCount*cgroup.MaxPageFaultLagPerCPU, err
}
