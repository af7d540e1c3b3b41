package cgroup

import (
	"encoding/binary"
	"fmt"
	"path"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

const (
	// Registering a usage threshold takes up to 10 ms, during which the shim cannot exit,
	// so a task younger than minNotificationAge is polled instead. A threshold below
	// smallThreshold needs more frequent polls, and is registered proportionally sooner.
	minNotificationAge = 600 * time.Millisecond
	smallThreshold     = 192 * limits.MiB
	// usageStepCount is the number of steps in which growth above the threshold is notified.
	usageStepCount = 8
)

// eventCounter is an eventfd and the sum of its values. A nil one counts nothing.
type eventCounter struct {
	fd    int
	total int64
}

func newEventCounter() (*eventCounter, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("create eventfd: %w", err)
	}
	return &eventCounter{fd: fd}, nil
}

// countEvents returns a counter of one kind of event.
func countEvents(dir, file, args string) (*eventCounter, error) {
	c, err := newEventCounter()
	if err == nil {
		err = subscribe(c.fd, dir, file, args)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// subscribe does not use the library, whose eventfds block and carry one event each.
func subscribe(eventFD int, dir, file, args string) error {
	f, err := kernfs.Open(dir + "/" + file)
	if err != nil {
		return err
	}
	defer f.Close()
	return kernfs.Write(dir+"/cgroup.event_control", fmt.Sprintf("%d %d %s", eventFD, f.FD, args))
}

func (c *eventCounter) read() int64 {
	if c == nil {
		return 0
	}
	var buf [8]byte
	if _, err := unix.Read(c.fd, buf[:]); err == nil { // the only error is EAGAIN
		c.total += int64(binary.NativeEndian.Uint64(buf[:]))
	}
	return c.total
}

func (c *eventCounter) close() {
	if c != nil {
		_ = unix.Close(c.fd)
	}
}

// v1Notifier holds the kernel's notifications for one task.
type v1Notifier struct {
	dir       string
	ancestors AncestorLimits

	oom, parentOOM        *eventCounter
	pressureSubscribed    bool
	low, medium, critical *eventCounter
	pressureCounts        [3]int64 // of low, medium and critical, as last read
	// ancestorPressure counts reclaim in the limited ancestors.
	ancestorPressure *eventCounter
	usage            *usageThresholds

	immediateFDs, debouncedFDs []unix.PollFd // nil if out of date
}

func (n *v1Notifier) subscribeToOOM() (err error) {
	n.oom, err = countEvents(n.dir, "memory.oom_control", "")
	if err != nil {
		return err
	}
	// An OOM event is sent to every descendant, so the parent's count covers all ancestors.
	n.parentOOM, err = countEvents(path.Dir(n.dir), "memory.oom_control", "")
	return err
}

// subscribeToPressure is deferred to the first poll iteration, before which the task
// cannot have reached its limit. If it fails, the task is polled throughout.
func (n *v1Notifier) subscribeToPressure() {
	n.pressureSubscribed, n.immediateFDs = true, nil
	n.low, _ = countEvents(n.dir, "memory.pressure_level", "low,hierarchy")
	n.medium, _ = countEvents(n.dir, "memory.pressure_level", "medium,hierarchy")
	n.critical, _ = countEvents(n.dir, "memory.pressure_level", "critical,hierarchy")
	if n.ancestors.Limit == limits.Unlimited {
		return
	}
	n.ancestorPressure, _ = countEvents(n.ancestors.Dir, "memory.pressure_level", "low,local")
	for _, dir := range n.ancestors.limitedDirs {
		if n.ancestorPressure != nil && dir != n.ancestors.Dir {
			_ = subscribe(n.ancestorPressure.fd, dir, "memory.pressure_level", "low,local")
		}
	}
}

func (n *v1Notifier) drainEvents() (ownOOMs, parentOOMs int64) {
	n.low.read()
	n.ancestorPressure.read()
	if n.usage != nil {
		n.usage.read()
	}
	// The parent is notified first, so this order never counts its event as the task's.
	allOOMs := n.oom.read()
	parentOOMs = n.parentOOM.read()
	return max(0, allOOMs-parentOOMs), parentOOMs
}

func (n *v1Notifier) readPressureCounts() (low, medium, critical *int64) {
	if n.oom == nil || n.pressureSubscribed && (n.low == nil || n.medium == nil || n.critical == nil) {
		return nil, nil, nil
	}
	n.pressureCounts = [...]int64{n.low.read(), n.medium.read(), n.critical.read()}
	return &n.pressureCounts[0], &n.pressureCounts[1], &n.pressureCounts[2]
}

func (n *v1Notifier) getPollFDs() (immediate, debounced []unix.PollFd) {
	if n.immediateFDs == nil {
		n.immediateFDs, n.debouncedFDs = toPollFDs(n.oom), toPollFDs(n.low, n.ancestorPressure)
		if n.usage != nil { // page cache can cross a threshold continuously
			n.debouncedFDs = append(n.debouncedFDs, toPollFDs(n.usage.eventCounter)...)
		}
	}
	return n.immediateFDs, n.debouncedFDs
}

func toPollFDs(counters ...*eventCounter) []unix.PollFd {
	fds := []unix.PollFd{}
	for _, c := range counters {
		if c != nil {
			fds = append(fds, unix.PollFd{Fd: int32(c.fd), Events: unix.POLLIN})
		}
	}
	return fds
}

// usageThresholds is a set of usage thresholds, registered in the background in batches.
type usageThresholds struct {
	*eventCounter
	requestedBatches  int32
	registeredBatches atomic.Int32
	canceled          atomic.Bool
}

// updateUsageThresholds reports whether the kernel will now notify growth past the
// threshold: by usage thresholds until page cache fills the limit, then by pressure events.
func (n *v1Notifier) updateUsageThresholds(l limits.ResolvedLimits, s limits.Sample, age time.Duration) bool {
	if !n.pressureSubscribed && n.oom != nil { // oom is nil for a recovered task, whose counts are lost
		n.subscribeToPressure()
	}
	belowMinAge := float64(age) < float64(minNotificationAge)*min(1, float64(l.Threshold)/float64(smallThreshold))
	if belowMinAge || n.low == nil || l.Ancestor < l.Memory && n.ancestorPressure == nil {
		return false
	}
	if n.usage == nil {
		counter, err := newEventCounter()
		if err != nil {
			return false
		}
		n.usage, n.immediateFDs = &usageThresholds{eventCounter: counter}, nil
		n.registerUsageThresholds(l, l.Threshold, l.Request)
	}
	// The kernel notifies a crossing once, and usage can then fall by its per-CPU batches
	// unnoticed. So a threshold that is close may have fired already.
	step := min(l.EffectiveLimit()-l.Threshold, l.Threshold) / usageStepCount
	if n.usage.requestedBatches == 1 && (n.usage.total > 0 || s.ChargedUsage+s.Swap >= l.Threshold-step) {
		var levels [usageStepCount - 1]limits.Size
		for i := range levels {
			levels[i] = l.Threshold + step*limits.Size(i+1)
		}
		n.registerUsageThresholds(l, levels[:]...)
	}
	return n.usage.registeredBatches.Load() == n.usage.requestedBatches
}

func (n *v1Notifier) registerUsageThresholds(l limits.ResolvedLimits, levels ...limits.Size) {
	usage, dir, file := n.usage, n.dir, "memory.memsw.usage_in_bytes" // swapped-out memory still counts
	if l.Swap > 0 || !kernfs.Exists(dir+"/"+file) {
		file = "memory.usage_in_bytes"
	}
	usage.requestedBatches++
	fd, err := unix.FcntlInt(uintptr(usage.fd), unix.F_DUPFD_CLOEXEC, 0) // the original may be closed concurrently
	if err != nil {
		return
	}
	go func() {
		defer unix.Close(fd)
		for _, level := range levels {
			if level < l.EffectiveLimit() && (usage.canceled.Load() || subscribe(fd, dir, file, fmt.Sprint(int64(level))) != nil) {
				return
			}
		}
		usage.registeredBatches.Add(1)
	}()
}

func (n *v1Notifier) cancelUsageThresholds() {
	if n.usage != nil {
		n.usage.canceled.Store(true)
		n.usage.close()
		n.usage, n.immediateFDs = nil, nil
	}
}

func (n *v1Notifier) close() {
	n.cancelUsageThresholds()
	for _, c := range [...]*eventCounter{n.oom, n.parentOOM, n.low, n.medium, n.critical, n.ancestorPressure} {
		c.close()
	}
}
