package supervisor

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/backend"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	mainPID = 10
	// leakTID is the thread of the main process that allocates.
	leakTID = 11
)

// fakeKernel simulates one process under a limit of 100 MiB, in simulated time. It is every
// collaborator of a Supervisor, and logs the calls that change something.
type fakeKernel struct {
	backend.Backend // calling a method that is not simulated panics
	t               *testing.T
	supervisor      *Supervisor

	now                    time.Duration
	usage, leakRate, limit limits.Size // leakRate is per second
	// cleanupTime is the delay from SIGTERM to the exit; 0 ignores the signal.
	cleanupTime, exitAt        time.Duration
	exit                       process.Exit
	exited, reaped             bool
	frozen, suspended, stopped bool
	watchdogStarted            bool
	// failures holds the number of times that each operation still fails.
	failures map[string]int
	calls    []string
	warnings []string
}

func newFakeKernel(t *testing.T) *fakeKernel {
	k := &fakeKernel{t: t, usage: limits.MiB, limit: 100 * limits.MiB, failures: map[string]int{}}
	s := &state.State{Checkpoint: state.Checkpoint{Main: process.ID{PID: mainPID}}}
	s.Task, s.Backend.Enforcement = state.Task{Grace: 2 * time.Second, TermSignal: unix.SIGTERM}, status.CgroupV1
	s.Limits, _ = limits.Limits{Memory: k.limit}.Resolve(limits.Unlimited)
	k.supervisor = &Supervisor{State: s, Backend: k, Clock: k, Exits: k, Store: k, Logger: k}
	return k
}

func (k *fakeKernel) run() *state.State {
	k.supervisor.Run(time.Second)
	if k.frozen || k.suspended {
		k.t.Errorf("at the end, frozen is %t and suspended is %t", k.frozen, k.suspended)
	}
	return k.supervisor.State
}

// expectCalls checks that the calls were made in this order, perhaps with others between them.
func (k *fakeKernel) expectCalls(expected ...string) {
	k.t.Helper()
	rest := k.calls
	for _, call := range expected {
		index := slices.Index(rest, call)
		if index < 0 {
			k.t.Fatalf("no %q in its place in %q", call, k.calls)
		}
		rest = rest[index+1:]
	}
}

func (k *fakeKernel) fail(operation string) error {
	if k.failures[operation] == 0 {
		return nil
	}
	k.failures[operation]--
	return fmt.Errorf("%s: %w", operation, unix.EMFILE)
}

func (k *fakeKernel) log(call string) error {
	k.calls = append(k.calls, call)
	return k.fail(call)
}

func (k *fakeKernel) Now() time.Duration { return k.now }

func (k *fakeKernel) Sleep(schedule policy.PollSchedule, _, _ []unix.PollFd) {
	k.now += schedule.Timeout
	if !k.frozen && !k.suspended && !k.exited {
		k.usage += k.leakRate.Multiply(schedule.Timeout.Seconds())
	}
	if k.exitAt > 0 && k.now >= k.exitAt && !k.frozen {
		k.exited, k.usage = true, 0
	}
	if k.usage > k.limit || k.now > time.Minute {
		k.t.Fatalf("the usage is %s at %s, after %q", k.usage, k.now, k.calls)
	}
}

func (k *fakeKernel) Reap() *process.Exit {
	if !k.exited || k.reaped {
		return nil
	}
	k.reaped = true
	return &k.exit
}

func (k *fakeKernel) Sample() (limits.Sample, error) {
	if err := k.fail("Sample"); err != nil {
		return limits.Sample{}, err
	}
	return limits.Sample{UnreclaimableUsage: k.usage, TaskUsage: k.usage, ChargedUsage: k.usage, Anon: k.usage}, nil
}

func (k *fakeKernel) ListPIDs() ([]int, error) {
	if err := k.fail("ListPIDs"); err != nil || k.exited {
		return nil, err
	}
	return []int{mainPID}, nil
}

func (k *fakeKernel) ReadThreads([]int, bool) ([]process.Thread, error) {
	leak, _ := k.ReadThread(mainPID, leakTID)
	return []process.Thread{{PID: mainPID, TID: mainPID}, leak}, nil
}

func (k *fakeKernel) ReadThread(pid, tid int) (process.Thread, error) {
	return process.Thread{PID: pid, TID: tid, Faulted: k.usage, Running: !k.suspended}, nil
}

func (k *fakeKernel) ReadSignalDisposition(int, syscall.Signal) (process.Disposition, error) {
	if k.cleanupTime == 0 {
		return process.DispositionIgnored, nil
	}
	return process.DispositionHandled, nil
}

func (k *fakeKernel) Signal(sig syscall.Signal, _ ...int) error {
	if sig == unix.SIGKILL {
		k.exitAt, k.exit = k.now, process.Exit{Signal: sig}
	} else if k.cleanupTime > 0 {
		k.exitAt = k.now + k.cleanupTime
	}
	return k.log(unix.SignalName(sig))
}

func (k *fakeKernel) Apply(l limits.ResolvedLimits) error {
	err := k.log("Apply " + l.Memory.String())
	if err == nil {
		k.limit = l.Memory
	}
	return err
}

func (k *fakeKernel) setFlag(flag *bool, value bool, call string) error {
	err := k.log(call)
	if err == nil {
		*flag = value
	}
	return err
}

func (k *fakeKernel) ResumeAll() error {
	k.frozen = false
	return k.setFlag(&k.suspended, false, "ResumeAll")
}

func (k *fakeKernel) StartWatchdog() {
	if !k.watchdogStarted {
		_ = k.setFlag(&k.watchdogStarted, true, "StartWatchdog")
	}
}

func (k *fakeKernel) ReadMemory(pid int) (process.Memory, error) {
	return process.Memory{PID: pid, Anon: k.usage}, nil
}

func (k *fakeKernel) ReadProgress([]int) (process.Progress, error) { return process.Progress{}, nil }

func (k *fakeKernel) ReadActivity(pid int) (process.Activity, error) {
	return process.Activity{ID: process.ID{PID: pid}}, nil
}

func (k *fakeKernel) SetUsageNotification(limits.Size, limits.Sample, time.Duration) bool {
	return false
}

func (k *fakeKernel) Freeze() error                                    { return k.setFlag(&k.frozen, true, "Freeze") }
func (k *fakeKernel) Thaw() error                                      { return k.setFlag(&k.frozen, false, "Thaw") }
func (k *fakeKernel) Suspend(int, int) error                           { return k.setFlag(&k.suspended, true, "Suspend") }
func (k *fakeKernel) Resume(int, int) error                            { return k.setFlag(&k.suspended, false, "Resume") }
func (k *fakeKernel) Continue([]int) error                             { return nil }
func (k *fakeKernel) Kill() error                                      { return nil }
func (k *fakeKernel) CompletePendingDetaches()                         {}
func (k *fakeKernel) PollFDs() (immediate, debounced []unix.PollFd)    { return nil, nil }
func (k *fakeKernel) ForwardSignals() bool                             { return k.stopped }
func (k *fakeKernel) GetSignals() policy.Signals                       { return policy.Signals{} }
func (k *fakeKernel) GetFD() int                                       { return -1 }
func (k *fakeKernel) Save()                                            {}
func (k *fakeKernel) Flush()                                           { _ = k.log("Flush") }
func (k *fakeKernel) Refresh(time.Duration)                            {}
func (k *fakeKernel) Debug(string)                                     {}
func (k *fakeKernel) Warn(text string)                                 { k.warnings = append(k.warnings, text) }
func (k *fakeKernel) TerminationStarted(syscall.Signal, time.Duration) {}
func (k *fakeKernel) TaskExited()                                      {}
