package shim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/shim/statusfile"
)

// cgroupLockTimeout allows for a shim that is still exiting, and for a recover that is inspecting the cgroup.
const cgroupLockTimeout = time.Second

// claim is an inspector's right to finish a stale task. An inspector is any process but the
// task's shim and that shim's watchdog.
type claim struct {
	found statusfile.InspectResult
	store *store // nil if the state file has no state
}

// lockCgroupFunc returns a lock that the claim then owns, or nil if the cgroup does not exist.
type lockCgroupFunc func(cgroup.Paths) (*kernfs.File, error)

func lockCgroupWithin(timeout time.Duration) lockCgroupFunc {
	return func(paths cgroup.Paths) (*kernfs.File, error) { return paths.LockWithin(timeout) }
}

// claimTask proves that this process may finish the task of found, which must be unlocked.
// It then starts a watchdog, so that the task is finished even if this process exits first.
// The error wraps errNotOwned if there is no proof. After an error the caller must close found.
func claimTask(found statusfile.InspectResult, lockCgroup lockCgroupFunc, logger Logger) (*claim, error) {
	task := found.State
	if task == nil {
		return &claim{found: found}, nil
	}
	if err := checkMachine(task); err != nil {
		return nil, err
	}
	if found.IsCopy {
		return nil, fmt.Errorf("%w; use the original status path", errCopy)
	}
	s := &store{state: task, target: found.StaleTarget, file: found.StaleTarget.StateFile, logger: logger, isInspector: true}
	if task.Backend.Enforcement.HasOwnCgroup() {
		var err error
		s.cgroupLock, err = lockCgroup(cgroup.Paths(task.Backend.Cgroup))
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("%w; try again later", errSupervised)
		} else if err != nil {
			return nil, err
		}
	}
	s.mayStartWatchdog = os.Getpid() != 1
	s.StartWatchdog()
	return &claim{found: found, store: s}, nil
}

// finish terminates the task, publishes its status and releases the claim.
func (c *claim) finish() (status.Status, error) {
	defer c.release()
	if c.store != nil {
		defer c.store.stopWatchdog()
		outcome, err := recoverTask(c.store)
		return outcome.Status, cmp.Or(err, outcome.WriteErr)
	}
	result := cmp.Or(c.found.Status, &status.Status{
		Version: status.Version, State: status.Failed, Reason: new(status.ExecutorTerminated), ExitCode: new(status.ExitShim),
		Message: "oomshim was killed before it had started the task.", FinishedAt: status.NewTime(time.Now()),
	})
	return *result, c.found.StaleTarget.Publish(*result)
}

// release leaves a task that is not finished to the claim's watchdog.
func (c *claim) release() {
	if s := c.store; s != nil {
		s.releaseWatchdog()
		s.cgroupLock.Close()
		if s.hookRunner != nil {
			s.hookRunner.Close()
		}
	}
	c.found.Close()
}
