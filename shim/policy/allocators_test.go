package policy

import (
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

// startJVMThrottle crosses the threshold during a collection. Thread 0 is the application's.
func startJVMThrottle(t *testing.T) *throttledTask {
	return startThrottleWith(t,
		process.Thread{Name: "java", Faulted: 40 * limits.MiB},
		process.Thread{Name: "VM Thread", Faulted: 185 * limits.MiB, Running: true},
		process.Thread{Name: "Signal Dispatch", Faulted: 100 * limits.KiB})
}

func TestCollectorFinishesWhileTheApplicationIsSuspended(t *testing.T) {
	task := startJVMThrottle(t)
	for range 22 {
		task.expectSuspended(0)
		task.allocate(1, limits.MiB)
		task.poll(time.Millisecond)
	}
	task.allocate(1, 2*limits.MiB)
	task.poll(time.Millisecond)
	task.expectSuspended(0, 1) // just below the hard limit
}

func TestMutatorGetsOnlyShortTimeSlices(t *testing.T) {
	task := startJVMThrottle(t)
	task.poll(mutatorIdleInterval)
	task.expectSuspended(0)
	task.threads[1].Running = false
	for range 3 {
		task.poll(mutatorIdleInterval)
		task.expectSuspended()
		task.poll(task.policy.Schedule(task.now, true, 0).Timeout + mutatorSliceDuration)
		task.expectSuspended(0)
	}
}

func TestSpawnerOfShortLivedThreadsIsSuspended(t *testing.T) {
	task := startThrottleWith(t,
		process.Thread{Faulted: 100 * limits.KiB, RunTime: time.Millisecond, ExitedFaulted: 225 * limits.MiB},
		process.Thread{Faulted: 4 * limits.MiB, RunTime: 20 * time.Millisecond})
	task.expectSuspended(1)
	task.threads[0].Running = true
	task.allocate(0, 4*limits.MiB)
	task.poll(time.Millisecond)
	task.expectSuspended(1)
}

func TestParentOfManySmallProcessesIsSuspended(t *testing.T) {
	threads := []process.Thread{{PID: 1, Faulted: 100 * limits.KiB, RunTime: time.Millisecond}, {PID: 1, Faulted: limits.MiB, RunTime: 30 * time.Millisecond}}
	for pid := 3; pid < 230; pid++ {
		threads = append(threads, process.Thread{PID: pid, ParentPID: 1, Faulted: limits.MiB, RunTime: time.Millisecond})
	}
	startThrottleWith(t, threads...).expectSuspended(1)
}

func TestChildThatHasOnlyStartedToAllocateIsSuspendedWithItsParent(t *testing.T) {
	threads := []process.Thread{{PID: 1, Faulted: limits.MiB, RunTime: 30 * time.Millisecond}, {PID: 2, ParentPID: 1, Faulted: 100 * limits.KiB, RunTime: time.Microsecond}}
	for pid := 3; pid < 230; pid++ {
		threads = append(threads, process.Thread{PID: pid, ParentPID: 1, Faulted: limits.MiB, RunTime: time.Millisecond})
	}
	startThrottleWith(t, threads...).expectSuspended(0, 1)
}
