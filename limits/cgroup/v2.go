package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strconv"
	"syscall"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

type v2 struct {
	*MemoryReader
	psi         psiReader
	cpuThrottle cpuThrottleReader
	// ancestorEvents holds memory.events.local of each limited ancestor.
	ancestorEvents []*kernfs.File
	debouncedFDs   []unix.PollFd
	limits         limits.ResolvedLimits
	// high is the current memory.high. Exceeding it wakes the shim, and makes the
	// kernel delay the task until the shim has sampled it.
	high limits.Size
	// graceMemory is how far memory.max is above limits.Memory.
	graceMemory limits.Size
}

func (p *Parent) createV2(m *Manager, l limits.ResolvedLimits, ancestors AncestorLimits, options CreateOptions) error {
	controllers := []string{"memory"}
	quota := openQuotaMirror(p.Dir, true)
	if l.CPUs > 0 || l.CPURequest > 0 || options.Resizable || quota != nil {
		controllers = append(controllers, "cpu")
	}
	if l.Pids > 0 || options.Resizable {
		controllers = append(controllers, "pids")
	}
	if p.explicit || isRoot(p.Dir, true) {
		if err := enableControllers(p.Dir, controllers); errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("%s contains processes, so its children cannot have limits; give --parent an empty cgroup", p.Dir)
		} else if err != nil {
			return err
		}
	} else {
		unlock, err := moveToLeaf(p.Dir, controllers)
		if err != nil {
			return err
		}
		defer unlock()
	}
	if err := m.createMemoryDir(p.Dir); err != nil {
		return err
	}
	m.Freezer = m.Memory
	memory, err := OpenMemoryReader(m.Memory, true)
	if err != nil {
		return err
	}
	v := openV2(memory, ancestors)
	m.version = v
	m.mirrorQuota(quota)
	if options.Stall && v.psi.readTotal() == nil {
		return cmp.Or[error](v.takeError(), errNoPSI)
	}
	return v.takeError()
}

func openV2(memory *MemoryReader, ancestors AncestorLimits) *v2 {
	v := &v2{MemoryReader: memory, high: limits.Unlimited}
	v.psi.file = v.openOptional(v.dir, "memory.pressure")
	for _, dir := range ancestors.limitedDirs {
		v.ancestorEvents = append(v.ancestorEvents, v.openOptional(dir, "memory.events.local"))
	}
	for _, f := range append([]*kernfs.File{v.events}, v.ancestorEvents...) {
		if f != nil {
			v.debouncedFDs = append(v.debouncedFDs, unix.PollFd{Fd: int32(f.FD), Events: unix.POLLPRI})
		}
	}
	return v
}

func (v *v2) Apply(l limits.ResolvedLimits) error {
	if l.Memory < v.limits.Memory { // memory.max kills if it cannot reclaim enough, and memory.high does not
		if err := v.setHigh(l.Threshold); err != nil {
			return err
		}
		if v.readSize(v.usage) > l.Memory {
			return fmt.Errorf("the page cache cannot be reclaimed yet: %w", unix.EBUSY)
		}
	}
	v.high = limits.Unlimited
	if l.ThresholdEnabled() {
		v.high = l.Threshold
	}
	// The kernel reads any huge number as "max", which the library cannot write.
	r := cgroup2.Resources{Memory: &cgroup2.Memory{Max: new(int64(l.Memory)), High: new(int64(v.high)), Low: new(int64(0))}}
	if l.Request != limits.Unlimited {
		r.Memory.Low = new(int64(l.Request))
	}
	if v.swap != nil {
		r.Memory.Swap = new(int64(l.Swap))
	} else if total, _ := readHostSwap(); total > 0 {
		return fmt.Errorf("the task could exceed its limit by swapping: %w", errNoSwapAccounting)
	}
	if l.CPUs != v.limits.CPUs || l.CPURequest != v.limits.CPURequest {
		if !kernfs.Exists(v.dir + "/cpu.max") {
			return newNoControllerError(cpuFlags, "cpu", path.Dir(v.dir))
		}
		r.CPU = &cgroup2.CPU{Weight: new(computeCPUWeight(l, 100, 1, 10000)), Max: cgroup2.NewCPUMax(computeCPUQuota(l), new(uint64(cpuPeriodMicros)))}
	}
	if l.Pids != v.limits.Pids {
		if !kernfs.Exists(v.dir + "/pids.max") {
			return newNoControllerError("--pids", "pids", path.Dir(v.dir))
		}
		r.Pids = &cgroup2.Pids{Max: cmp.Or(l.Pids, -1)}
	}
	// After an error, applying the old limits must restore these too.
	v.limits.CPUs, v.limits.CPURequest, v.limits.Pids = l.CPUs, l.CPURequest, l.Pids
	manager, err := cgroup2.Load("/"+path.Base(v.dir), cgroup2.WithMountpoint(path.Dir(v.dir)))
	if err == nil {
		err = manager.Update(&r)
	}
	if err != nil {
		return fmt.Errorf("set the limits of %s: %w", v.dir, err)
	}
	v.limits, v.swapLimit = l, l.Swap
	return nil
}

func (v *v2) SetGraceMemory(size limits.Size) error {
	v.graceMemory = size
	return kernfs.Write(v.dir+"/memory.max", strconv.FormatInt(int64(v.limits.Memory+size), 10))
}

func (v *v2) setHigh(high limits.Size) error {
	err := kernfs.Write(v.dir+"/memory.high", strconv.FormatInt(int64(high), 10))
	if err == nil {
		v.high = high
	}
	return err
}

func (v *v2) Start(fork Fork) (int, error) { return forkInto(v.dir, fork) }

// forkInto starts the payload in a cgroup of the unified hierarchy.
func forkInto(dir string, fork Fork) (int, error) {
	target, err := kernfs.Open(dir)
	if err != nil {
		return 0, err
	}
	defer target.Close()
	pid, err := fork(&syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: target.FD})
	if !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.E2BIG) {
		return pid, err
	}
	// Old kernels and some seccomp profiles reject clone3, so join the cgroup, fork and leave.
	current, err := FindParent("")
	if err != nil {
		return 0, err
	}
	own, _, err := current.dirInHierarchy(unified)
	if err == nil {
		err = kernfs.Write(dir+"/cgroup.procs", "0")
	}
	if err != nil {
		return 0, err
	}
	pid, err = fork(&syscall.SysProcAttr{})
	if migrateBackErr := kernfs.Write(own+"/cgroup.procs", "0"); migrateBackErr != nil && err == nil {
		_ = unix.Kill(pid, unix.SIGKILL) // freezing the task would freeze its shim
		return 0, migrateBackErr
	}
	return pid, err
}

func (v *v2) Sample() (limits.Sample, error) {
	s, err := v.MemoryReader.Sample()
	s.OwnOOMs = kernfs.ParseField(v.read(v.events), "oom ")
	for _, events := range v.ancestorEvents {
		s.ParentOOMs += kernfs.ParseField(v.read(events), "oom ")
	}
	s.Stall = v.psi.getRecentTotal()
	return s, cmp.Or(err, v.takeError())
}

// SetUsageNotification moves memory.high. That counts page cache too, so it is set
// above level by the reclaimable amount, to avoid reclaim in a healthy task. It stays
// well below the hard limit, because page cache can be freed without an event.
func (v *v2) SetUsageNotification(level limits.Size, s limits.Sample, _ time.Duration) bool {
	if level == limits.Unlimited {
		return true
	}
	gap := max(0, v.limits.EffectiveLimit()-level+v.graceMemory)
	high := level + min(max(0, s.ChargedUsage-s.UnreclaimableUsage), gap/2)
	tolerance := min(gap, level) / 64
	// Writing a value below the current usage would make the shim do the task's reclaim.
	if high > v.high+min(tolerance, limits.Unlimited-v.high) || high < v.high-tolerance && high > s.ChargedUsage {
		return v.setHigh(high) == nil
	}
	return true
}

func (v *v2) PollFDs() (immediate, debounced []unix.PollFd) { return nil, v.debouncedFDs }

func (v *v2) ReadTotals() (limits.Totals, error) {
	t := v.fileTotals
	t.Peak, t.Stall = v.readPeak(), v.psi.readTotal()
	if v.limits.CPUs > 0 {
		t.Throttled = v.cpuThrottle.readTotal(&v.fileSet, v.dir, "throttled_usec ", time.Microsecond)
	}
	return t, v.takeError()
}
