package supervisor

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/sched"
)

// SystemClock is the Clock of a real task.
type SystemClock struct {
	Start time.Time
	// debouncing is set if the last sleep was ended by a debounced descriptor.
	debouncing bool
	fds        []unix.PollFd
}

// Now returns the task's age.
func (c *SystemClock) Now() time.Duration { return time.Since(c.Start) }

// Sleep waits at raised priority. After an event on a debounced descriptor, it ignores
// those for the schedule's DebounceInterval.
func (c *SystemClock) Sleep(schedule policy.PollSchedule, immediate, debounced []unix.PollFd) {
	sched.RaisePriority(schedule.Growing)
	if c.debouncing {
		interval := min(schedule.DebounceInterval, schedule.Timeout)
		if sched.Poll(immediate, interval) {
			return
		}
		schedule.Timeout -= interval
	}
	c.fds = append(append(c.fds[:0], immediate...), debounced...)
	sched.Poll(c.fds, schedule.Timeout)
	c.debouncing = slices.ContainsFunc(c.fds[len(immediate):], func(fd unix.PollFd) bool { return fd.Revents != 0 })
}
