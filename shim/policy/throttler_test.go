package policy

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	throttleGrace = 8 * time.Second
	throttleLimit = 256 * limits.MiB
	throttleBase  = 231 * limits.MiB
)

// throttledTask drives a Policy with threads that allocate on request. Thread i has tid i+1.
type throttledTask struct {
	*testing.T
	policy    *Policy
	now       time.Duration
	usage     limits.Size
	threads   []process.Thread
	suspended map[int]bool // by index
}

// startThrottle crosses the threshold with one sleeping thread for each amount already faulted.
func startThrottle(t *testing.T, faulted ...limits.Size) *throttledTask {
	var threads []process.Thread
	for _, size := range faulted {
		threads = append(threads, process.Thread{Faulted: size})
	}
	return startThrottleWith(t, threads...)
}

func startThrottleWith(t *testing.T, threads ...process.Thread) *throttledTask {
	for i := range threads {
		threads[i].PID, threads[i].TID = cmp.Or(threads[i].PID, 1), i+1
	}
	s := &state.State{Checkpoint: state.Checkpoint{Limits: resolveLimits(throttleLimit/limits.MiB, 0, 0)}}
	s.Task.Grace, s.Backend.Enforcement = throttleGrace, status.CgroupV1
	task := &throttledTask{T: t, policy: New(s), usage: throttleBase, threads: threads, suspended: map[int]bool{}}
	task.poll(0)
	return task
}

// allocate reports whether the thread was able to run.
func (task *throttledTask) allocate(index int, size limits.Size) bool {
	if task.suspended[index] {
		return false
	}
	task.usage += size
	task.threads[index].Faulted += size
	return true
}

func (task *throttledTask) poll(delay time.Duration) {
	task.Helper()
	o := observation{Sample: newSample(task.usage)}
	if watched := task.policy.Schedule(task.now, false, 0).WatchedThread; watched.TID != 0 {
		o.WatchedThreadRunning = task.threads[watched.TID-1].Running
	}
	task.now += delay
	for _, change := range decide(task.policy, task.now, o, Snapshot{PIDs: []int{1}, Threads: task.threads}).ThreadChanges {
		if task.suspended[change.TID-1] == change.Suspend {
			task.Fatalf("%+v changes nothing", change)
		}
		task.suspended[change.TID-1] = change.Suspend
		task.policy.RecordThaw(task.now)
	}
}

func (task *throttledTask) expectSuspended(expected ...int) {
	task.Helper()
	var actual []int
	for index := range task.threads {
		if task.suspended[index] {
			actual = append(actual, index)
		}
	}
	if !slices.Equal(actual, expected) {
		task.Fatalf("at %s and %s, threads %v are suspended, expected %v", task.now, task.usage, actual, expected)
	}
}

func TestUsageBudgetRisesAndStaysBelowTheHardLimit(t *testing.T) {
	throttler, previous := startThrottle(t, 230*limits.MiB).policy.throttler, throttleBase
	for elapsed := time.Duration(0); elapsed <= throttleGrace*3/4; elapsed += throttleGrace / 16 {
		actual := throttler.UsageBudget(elapsed)
		if actual <= previous || actual >= throttleLimit {
			t.Fatalf("after %s it is %s, from %s", elapsed, actual, previous)
		}
		previous = actual
	}
	if actual := throttler.UsageBudget(time.Hour); actual != throttler.UsageBudget(throttleGrace) || actual > throttleLimit-minUnbudgeted {
		t.Errorf("after the grace period it is %s", actual)
	}
}

func TestThrottleSuspendsTheLeakAndLeavesTheCleanupItsBudget(t *testing.T) {
	task := startThrottle(t, limits.MiB, 230*limits.MiB)
	task.threads[0].Running = true
	for range 16 {
		task.allocate(0, limits.MiB/2)
		task.poll(time.Millisecond)
		task.expectSuspended(1)
	}
}

func TestOnlyThreadRunsUntilItExceedsTheBudget(t *testing.T) {
	task := startThrottle(t, 230*limits.MiB)
	task.allocate(0, 2*limits.MiB)
	task.poll(time.Millisecond)
	task.expectSuspended()
	task.allocate(0, 4*limits.MiB)
	task.poll(time.Millisecond)
	task.expectSuspended(0)
	task.poll(100 * time.Millisecond)
	task.expectSuspended(0)
	task.poll(time.Second)
	task.expectSuspended()
}

func TestThreadThatReleasesALockIsSuspendedAgain(t *testing.T) {
	task := startThrottle(t, limits.MiB, 230*limits.MiB)
	task.poll(time.Millisecond) // the cleanup sleeps on the leak's lock
	task.expectSuspended()
	task.threads[0].Running = true
	task.poll(time.Millisecond)
	task.expectSuspended(1)
	task.poll(50 * time.Millisecond)
	task.expectSuspended(1)
	task.poll(maxSuspendDuration) // the cleanup may be spinning
	task.expectSuspended()
}

func TestLateSuspensionDoesNotStarveAThreadForLong(t *testing.T) {
	task := startThrottle(t, 230*limits.MiB)
	task.allocate(0, 15*limits.MiB)
	task.poll(time.Millisecond)
	task.poll(200 * time.Millisecond)
	task.expectSuspended(0)
	task.poll(200 * time.Millisecond)
	task.expectSuspended()
}

func TestThreadWithAPendingKillIsResumedAtAnyUsage(t *testing.T) {
	task := startThrottle(t, 230*limits.MiB)
	task.allocate(0, 24*limits.MiB)
	task.poll(time.Millisecond)
	task.expectSuspended(0)
	task.threads[0].KillPending = true
	task.poll(schedulingInterval)
	task.expectSuspended()
}

func TestHugePagesAreAttributedToTheThreadThatClearedThem(t *testing.T) {
	startThrottleWith(t, process.Thread{Faulted: limits.MiB}, process.Thread{Faulted: limits.MiB / 2, SystemTicks: 2}).expectSuspended(1)
}

func TestHugePageLeakGetsNoTimeSliceFromTheCleanupBudget(t *testing.T) {
	task := startThrottle(t, 230*limits.MiB)
	task.allocate(0, 28*limits.KiB)
	task.usage += 14 * limits.MiB
	task.poll(time.Millisecond)
	task.poll(throttleGrace / 10)
	task.expectSuspended(0)
	task.poll(throttleGrace / 10)
	task.expectSuspended()
}

func TestUnattributedGrowthSuspendsEveryThread(t *testing.T) {
	task := startThrottle(t, 0, 0)
	task.usage += 10 * limits.MiB
	task.poll(time.Millisecond)
	task.expectSuspended(0, 1)
}

func TestThrottleKeepsAnyLeakBelowTheHardLimitAndResumesEveryThread(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		faulted := make([]limits.Size, 1+random.IntN(8))
		for i := range faulted {
			faulted[i] = limits.Size(random.Int64N(int64(throttleBase))) >> random.IntN(8)
		}
		task, lateSliceCount := startThrottle(t, faulted...), 0
		for task.now < throttleGrace-2*schedulingInterval {
			// Between two polls, a leak allocates up to a quarter of a MiB.
			if task.allocate(random.IntN(len(faulted)), limits.Size(random.Int64N(int64(limits.MiB/4)))) && task.now > throttleGrace/2 {
				lateSliceCount++
			}
			task.poll(task.policy.Schedule(task.now, true, 0).Timeout)
			if task.usage >= throttleLimit {
				t.Fatalf("seed %d: %s at %s", seed, task.usage, task.now)
			}
		}
		if lateSliceCount == 0 {
			t.Errorf("seed %d: no thread ran in the second half of the grace period", seed)
		}
		task.usage = limits.MiB
		task.poll(time.Millisecond)
		task.expectSuspended()
	}
}
