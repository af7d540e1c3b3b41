package cgroup

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

const (
	namePrefix = "oomshim-"
	nameDigits = 16
	// statusPathXattr is the extended attribute of a cgroup that holds its task's status path.
	statusPathXattr = "user.oomshim.status"
)

// Paths holds the directories of a task's cgroup. On v1 each controller has its
// own, and those of unused controllers are empty.
type Paths struct {
	V2                                  bool
	Memory, Freezer, CPU, Pids, Unified string
}

// CreateOptions are the requirements of a cgroup besides its limits.
type CreateOptions struct {
	// Stall requires pressure stall information.
	Stall bool
	// Resizable enables every controller that a later limit update could need.
	Resizable bool
	// StatusPath is the path of the task's status file, if it has one.
	StatusPath string
	// Transient is set if the Parent is removed when this process exits, and needs no restoring.
	Transient bool
}

// Fork starts the payload with the given attributes and returns its pid.
type Fork func(*syscall.SysProcAttr) (int, error)

// version holds the operations that differ between v1 and v2.
type version interface {
	// Apply sets the limits.
	Apply(limits.ResolvedLimits) error
	// SetGraceMemory sets the kernel's memory limit to size above the applied one.
	SetGraceMemory(size limits.Size) error
	// Start forks the payload inside the cgroup.
	Start(Fork) (pid int, err error)
	// Sample reads the memory usage, and clears the events of PollFDs.
	Sample() (limits.Sample, error)
	// SetUsageNotification requests an event when usage exceeds level, given the latest
	// sample and the task's age. It reports whether the event can be relied on yet.
	SetUsageNotification(level limits.Size, s limits.Sample, age time.Duration) bool
	// PollFDs returns descriptors that become ready when a new sample is needed.
	// The debounced ones may be ready continuously.
	PollFDs() (immediate, debounced []unix.PollFd)
	// ReadTotals reads the counters for the task's lifetime.
	ReadTotals() (limits.Totals, error)
	close()
}

// Manager manages one task's cgroup.
type Manager struct {
	Paths
	version
	// Lock is an flock on the memory directory; while it is held, the task is
	// supervised. It is nil in a Manager that Open returned.
	Lock      *kernfs.File
	transient bool
}

// Create creates a cgroup beneath p and applies l.
func (p *Parent) Create(l limits.ResolvedLimits, ancestors AncestorLimits, options CreateOptions) (*Manager, error) {
	m := &Manager{Paths: Paths{V2: p.V2}, transient: options.Transient}
	create := p.createV1
	if p.V2 {
		create = p.createV2
	}
	err := create(m, l, ancestors, options)
	if err == nil {
		err = m.Apply(l)
	}
	if err != nil {
		return nil, errors.Join(err, m.Remove())
	}
	if options.StatusPath != "" { // this fails before Linux 5.7, and only recover needs it
		_ = unix.Fsetxattr(m.Lock.FD, statusPathXattr, []byte(options.StatusPath), 0)
	}
	return m, nil
}

// Open returns a Manager for the existing cgroup of a recovered task, whose limits are l.
func Open(paths Paths, l limits.ResolvedLimits) (*Manager, error) {
	memory, err := OpenMemoryReader(paths.Memory, paths.V2)
	if err != nil {
		return nil, err
	}
	memory.swapLimit = l.Swap
	if paths.V2 {
		v := openV2(memory, AncestorLimits{})
		v.limits, v.high = l, v.readLimit(paths.Memory+"/memory.high")
		return &Manager{Paths: paths, version: v}, v.takeError()
	}
	v := openV1(paths, memory, AncestorLimits{})
	v.limits = l
	return &Manager{Paths: paths, version: v}, v.takeError()
}

// createMemoryDir creates and locks the memory directory. The library's constructors
// would reuse an existing directory, and tasks must never share one.
func (m *Manager) createMemoryDir(parent string) (err error) {
	for range 3 { // recover may remove a directory in the instant before it is locked
		dir := path.Join(parent, fmt.Sprintf("%s%0*x", namePrefix, nameDigits, rand.Uint64()))
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		m.Lock, err = tryLock(dir)
		if err == nil {
			m.Memory = dir
			return nil
		}
		_ = unix.Rmdir(dir)
	}
	return fmt.Errorf("lock a new cgroup in %s: %w", parent, err)
}

func isTaskDir(dir string) bool {
	digits, ok := strings.CutPrefix(path.Base(dir), namePrefix)
	return ok && len(digits) == nameDigits && strings.Trim(digits, "0123456789abcdef") == ""
}

// tryLock fails if dir is locked, or was removed by the lock's previous holder.
func tryLock(dir string) (*kernfs.File, error) {
	f, err := kernfs.Open(dir)
	if err == nil {
		err = unix.Flock(f.FD, unix.LOCK_EX|unix.LOCK_NB)
	}
	if err == nil {
		err = unix.Access(dir, unix.F_OK)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// ListPIDs returns the task's processes.
func (m *Manager) ListPIDs() ([]int, error) {
	pids, err := ListPIDsUnder(m.Memory)
	// On v1 the thread that forked the payload may not have left yet.
	return slices.DeleteFunc(pids, func(pid int) bool { return pid == os.Getpid() }), err
}

// Kill writes cgroup.kill, which also kills other users' processes. It exists only
// on v2 since Linux 5.14, so the caller also signals each process.
func (m *Manager) Kill() error { return kernfs.IgnoreGone(kernfs.Write(m.Memory+"/cgroup.kill", "1")) }

// Remove removes the cgroup and any that the payload created beneath it. The
// library's Delete lists processes first, and sleeps 10 ms between attempts.
func (m *Manager) Remove() (err error) {
	if m.version != nil {
		m.close()
	}
	defer m.Lock.Close()
	// The memory directory is last, because recover searches for it.
	for _, dir := range slices.Compact([]string{m.Unified, m.Pids, m.CPU, m.Freezer, m.Memory}) {
		if dir != "" && removeDir(dir) != nil {
			err = errors.Join(err, retryOnEBUSY(func() error { return walk(dir, removeDir) }))
		}
	}
	if m.V2 && m.Memory != "" && !m.transient {
		err = errors.Join(err, restoreFromLeaf(path.Dir(m.Memory)))
	}
	return err
}

func removeDir(dir string) error {
	if err := kernfs.IgnoreGone(unix.Rmdir(dir)); err != nil {
		return &os.PathError{Op: "remove", Path: dir, Err: err}
	}
	return nil
}
