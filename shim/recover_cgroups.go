package shim

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/shim/backend"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/statusfile"
)

// Recovered is one task that Recover finished.
type Recovered struct {
	Cgroup string
	// StatusPath is the path of its status, or empty.
	StatusPath string
	Err        error
}

// Recover terminates and removes the stale cgroups that this user may remove: those
// beneath parentName or, if that is empty, all. It calls onRecovered serially.
func Recover(parentName string, logger Logger, onRecovered func(Recovered)) error {
	parent, err := cgroup.FindParent(parentName)
	if err != nil {
		return err
	}
	tasks, err := parent.ListTasks()
	var workers errgroup.Group
	var serial sync.Mutex
	workers.SetLimit(maxConcurrentRecoveries)
	for _, paths := range tasks {
		workers.Go(func() error {
			if r, stale := recoverCgroup(paths, logger); stale {
				serial.Lock()
				defer serial.Unlock()
				onRecovered(r)
			}
			return nil
		})
	}
	return errors.Join(err, workers.Wait(), parent.RemoveUnusedLeaves())
}

func recoverCgroup(paths cgroup.Paths, logger Logger) (r Recovered, stale bool) {
	lock, statusPath := paths.LockIfStale()
	if lock == nil {
		return r, false
	}
	defer lock.Close()
	r.Cgroup = paths.Memory
	c, err := claimByCgroup(paths, lock, statusPath, logger)
	switch {
	case c != nil:
		r.StatusPath = statusPath
		_, r.Err = c.finish()
	case errors.Is(err, errSupervised):
		return r, false
	case errors.Is(err, errOtherNamespace):
		logger.Warn(fmt.Sprintf("recover %s: %v", paths.Memory, err))
		return r, false
	case err != nil && !errors.Is(err, os.ErrNotExist):
		logger.Warn(fmt.Sprintf("status %q unchanged: %v", statusPath, err))
	}
	if kernfs.Exists(paths.Memory) {
		r.Err = errors.Join(r.Err, recoverWithoutState(paths, logger))
	}
	return r, true
}

// claimByCgroup claims the task at statusPath if that is the task of the cgroup whose lock is
// held. Otherwise the claim is nil.
func claimByCgroup(paths cgroup.Paths, lock *kernfs.File, statusPath string, logger Logger) (*claim, error) {
	if statusPath == "" {
		return nil, nil
	}
	found, err := statusfile.Inspect(statusPath)
	switch {
	case err != nil:
		return nil, err
	case found.State != nil && found.State.Backend.Cgroup.Memory != paths.Memory: // a later task has the path
		found.Close()
		return nil, nil
	case found.IsUnlocked():
		c, err := claimTask(found, func(cgroup.Paths) (*kernfs.File, error) { return cgroup.DuplicateLock(lock) }, logger)
		if err != nil {
			found.Close()
		}
		return c, err
	case found.State != nil: // another inspector is waiting for the cgroup's lock
		return nil, errSupervised
	}
	return nil, nil
}

// recoverWithoutState terminates a cgroup's processes with the default settings.
func recoverWithoutState(paths cgroup.Paths, logger Logger) error {
	task := &state.State{Checkpoint: state.NewUnknownCheckpoint()}
	task.Metadata = state.Metadata{Machine: identifyMachine(), Task: newStateTask(config.NewDefaultTask()), Backend: backend.NewCgroupState(paths), StartedAt: time.Now()}
	_, err := recoverTask(&store{state: task, logger: logger, isInspector: true})
	if len(task.Problems) > 0 {
		return errors.New(task.Problems[0])
	}
	return err
}
