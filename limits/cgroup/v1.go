package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// The library's v1 controllers operate on ROOT/CONTROLLER/PATH. With this PATH, any
// directory can be ROOT, however the hierarchy is mounted.
const libraryPath = ".."

// v1Controller is a hierarchy, besides memory, in which a v1 task may have a cgroup.
type v1Controller struct {
	hierarchy string
	dir       func(*Paths) *string
	// flag names the setting that requires the controller.
	flag  string
	usage func(limits.ResolvedLimits, CreateOptions) (required, optional bool)
}

var v1Controllers = [...]v1Controller{
	{"freezer", func(p *Paths) *string { return &p.Freezer }, "",
		func(limits.ResolvedLimits, CreateOptions) (bool, bool) { return false, true }},
	{"cpu", func(p *Paths) *string { return &p.CPU }, cpuFlags,
		func(l limits.ResolvedLimits, o CreateOptions) (bool, bool) {
			return l.CPUs+l.CPURequest > 0, o.Resizable
		}},
	{"pids", func(p *Paths) *string { return &p.Pids }, "--pids",
		func(l limits.ResolvedLimits, o CreateOptions) (bool, bool) { return l.Pids > 0, o.Resizable }},
	{unified, func(p *Paths) *string { return &p.Unified }, "--term-stall",
		func(_ limits.ResolvedLimits, o CreateOptions) (bool, bool) { return o.Stall, false }},
}

type v1 struct {
	*MemoryReader
	paths       Paths
	notifier    v1Notifier
	psi         psiReader
	cpuThrottle cpuThrottleReader
	migrations  []threadMigration
	limits      limits.ResolvedLimits
	started     bool
}

// threadMigration is a cgroup that the forking thread joins, and the one that it returns to.
type threadMigration struct{ to, from string }

func (p *Parent) createV1(m *Manager, l limits.ResolvedLimits, ancestors AncestorLimits, options CreateOptions) error {
	if err := m.createMemoryDir(p.Dir); err != nil {
		return err
	}
	own, _ := p.memory.resolve(p.own["memory"])
	migrations := []threadMigration{{m.Memory, own}}
	for _, controller := range v1Controllers {
		required, optional := controller.usage(l, options)
		if !required && !optional {
			continue
		}
		parent, own, err := p.dirInHierarchy(controller.hierarchy)
		dir := path.Join(parent, path.Base(m.Memory))
		if err == nil {
			err = os.Mkdir(dir, 0o755)
		}
		switch {
		case err == nil || errors.Is(err, os.ErrExist): // controllers may share a hierarchy
			*controller.dir(&m.Paths) = dir
			if controller.hierarchy != unified {
				migrations = append(migrations, threadMigration{dir, own})
			}
		case required:
			return &UnsupportedError{Flag: controller.flag, Cause: err}
		}
	}
	memory, err := OpenMemoryReader(m.Memory, false)
	if err != nil {
		return err
	}
	v := openV1(m.Paths, memory, ancestors)
	v.migrations, m.version = migrations, v
	if m.CPU != "" {
		m.mirrorQuota(openQuotaMirror(path.Dir(m.CPU), false))
	}
	if options.Stall && v.psi.readTotal() == nil {
		return cmp.Or[error](v.takeError(), errNoPSI)
	}
	return v.notifier.subscribeToOOM()
}

func openV1(paths Paths, memory *MemoryReader, ancestors AncestorLimits) *v1 {
	v := &v1{MemoryReader: memory, paths: paths, notifier: v1Notifier{dir: paths.Memory, ancestors: ancestors}}
	if paths.Unified != "" {
		v.psi.file = v.openOptional(paths.Unified, "memory.pressure")
	}
	return v
}

// Apply records each limit that it may have changed, so that after an error, applying
// the old limits restores all of them.
func (v *v1) Apply(l limits.ResolvedLimits) error {
	if err := v.setMemoryLimit(l); err != nil {
		return err
	}
	v.limits.Memory = l.Memory
	if l.CPUs != v.limits.CPUs || l.CPURequest != v.limits.CPURequest {
		if v.paths.CPU == "" {
			return newNoControllerError(cpuFlags, "cpu", v.dir)
		}
		v.limits.CPUs, v.limits.CPURequest = l.CPUs, l.CPURequest
		cpu := &specs.LinuxCPU{Shares: new(computeCPUWeight(l, 1024, 2, 262144)), Period: new(uint64(cpuPeriodMicros)), Quota: cmp.Or(computeCPUQuota(l), new(int64(-1)))}
		if err := cgroup1.NewCpu(v.paths.CPU).Update(libraryPath, &specs.LinuxResources{CPU: cpu}); err != nil {
			return fmt.Errorf("set the CPU limit, which may not exceed an ancestor's: %w", err)
		}
	}
	if l.Pids != v.limits.Pids {
		if err := v.setPidsLimit(l.Pids); err != nil {
			return err
		}
	}
	v.limits, v.swapLimit = l, l.Swap
	v.notifier.cancelUsageThresholds()
	return nil
}

func (v *v1) SetGraceMemory(size limits.Size) error {
	raised := v.limits
	raised.Memory += size
	return v.setMemoryLimit(raised)
}

func (v *v1) setMemoryLimit(l limits.ResolvedLimits) error {
	memory := specs.LinuxMemory{Limit: new(int64(l.Memory)), Reservation: new(int64(l.Request))}
	memsw := specs.LinuxMemory{Swap: new(int64(l.Memory + min(l.Swap, limits.Unlimited-l.Memory)))}
	updates := []specs.LinuxMemory{memory, memsw}
	switch hasSwapAccounting := kernfs.Exists(v.dir + "/memory.memsw.limit_in_bytes"); {
	case !hasSwapAccounting && l.Swap > 0:
		return &UnsupportedError{Flag: "--swap", Cause: errNoSwapAccounting}
	case !hasSwapAccounting:
		memory.Swappiness = new(uint64(0)) // otherwise the task could exceed the limit by swapping
		updates = []specs.LinuxMemory{memory}
	case v.limits.Memory > 0 && l.Memory > v.limits.Memory:
		// memsw may never be below the memory limit, and the library orders an increase wrongly.
		updates = []specs.LinuxMemory{memsw, memory}
	}
	for _, update := range updates {
		if err := cgroup1.NewMemory(v.dir).Update(libraryPath, &specs.LinuxResources{Memory: &update}); err != nil {
			return fmt.Errorf("set the memory limit to %s: %w", l.Memory, err)
		}
	}
	return nil
}

// setPidsLimit writes the file directly, because the library cannot remove a limit.
func (v *v1) setPidsLimit(maxPids int64) error {
	switch {
	case v.paths.Pids == "":
		return newNoControllerError("--pids", "pids", v.dir)
	case maxPids == 0:
		return kernfs.Write(v.paths.Pids+"/pids.max", "max")
	case !v.started:
		maxPids++ // for the forking thread
	}
	return kernfs.Write(v.paths.Pids+"/pids.max", strconv.FormatInt(maxPids, 10))
}

// Start forks from a thread that has joined the cgroups, because moving any other
// thread or process blocks for about 10 ms. The caller must be locked to the
// first thread, whose cgroup is charged for the whole shim.
func (v *v1) Start(fork Fork) (pid int, err error) {
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		pid, err = v.joinAndFork(fork)
		var migrateBackErr error
		for _, migration := range v.migrations {
			migrateBackErr = cmp.Or(migrateBackErr, kernfs.Write(migration.from+"/tasks", "0"))
		}
		close(done)
		if migrateBackErr == nil { // otherwise the thread exits with this goroutine
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return pid, err
}

func (v *v1) joinAndFork(fork Fork) (pid int, err error) {
	for _, migration := range v.migrations {
		if err := kernfs.Write(migration.to+"/tasks", "0"); err != nil {
			return 0, err
		}
	}
	if v.paths.Unified != "" {
		pid, err = forkInto(v.paths.Unified, fork)
	} else {
		pid, err = fork(&syscall.SysProcAttr{})
	}
	v.started = true
	if v.limits.Pids > 0 {
		v.err = v.setPidsLimit(v.limits.Pids) // the payload is running, so the next Sample reports this
	}
	return pid, err
}

func (v *v1) Sample() (limits.Sample, error) {
	s, err := v.MemoryReader.Sample()
	s.OwnOOMs, s.ParentOOMs = v.notifier.drainEvents()
	s.Stall = v.psi.getRecentTotal()
	return s, err
}

func (v *v1) SetUsageNotification(_ limits.Size, s limits.Sample, age time.Duration) bool {
	return v.notifier.updateUsageThresholds(v.limits, s, age)
}

func (v *v1) PollFDs() (immediate, debounced []unix.PollFd) { return v.notifier.getPollFDs() }

func (v *v1) ReadTotals() (limits.Totals, error) {
	t := v.fileTotals
	t.Peak, t.Stall = v.readPeak(), v.psi.readTotal()
	t.Low, t.Medium, t.Critical = v.notifier.readPressureCounts()
	if v.limits.CPUs > 0 {
		t.Throttled = v.cpuThrottle.readTotal(&v.fileSet, v.paths.CPU, "throttled_time ", time.Nanosecond)
	}
	return t, v.takeError()
}

func (v *v1) close() {
	v.fileSet.close()
	v.notifier.close()
}
