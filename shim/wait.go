package shim

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/oomshim/oomshim/shim/filewatch"
	"github.com/oomshim/oomshim/shim/statusfile"
)

// ErrWaitTimeout means that a task had not finished at the deadline.
var ErrWaitTimeout = errors.New("timed out")

// Wait blocks until each path has a status that is not provisional, and returns the exit codes by path. It recovers
// the tasks of shims that were killed. A nil deadline is none. After an error the caller
// must exit, and watchdogs then complete the recoveries that are in progress.
func Wait(paths []string, deadline <-chan time.Time, logger Logger) (map[string]int, error) {
	w := waiter{
		exitCodes: map[string]int{}, warned: map[string]bool{}, logger: logger,
		expired: make(chan time.Time), recoverySlots: make(chan struct{}, maxConcurrentRecoveries),
	}
	go func() {
		<-deadline
		close(w.expired)
	}()
	unique := slices.Compact(slices.Sorted(slices.Values(paths)))
	if err := w.waitForAll(unique); err != nil {
		return nil, err
	}
	if pending := slices.DeleteFunc(slices.Clone(paths), w.isFinished); len(pending) > 0 {
		return nil, fmt.Errorf("%w with %d of %d tasks not finished, the first at %q", ErrWaitTimeout, len(unique)-len(w.exitCodes), len(unique), pending[0])
	}
	w.recoveries.Wait() // each has published its status, and is stopping its watchdog
	return w.exitCodes, nil
}

type waiter struct {
	exitCodes map[string]int
	// warned holds the paths whose task could not be claimed.
	warned map[string]bool
	logger Logger
	// expired is closed at the deadline.
	expired chan time.Time

	recoverySlots chan struct{}
	recoveries    sync.WaitGroup
}

func (w *waiter) isFinished(path string) bool {
	_, finished := w.exitCodes[path]
	return finished
}

// waitForAll returns when each of paths, which are unique, has a status, or at the deadline.
func (w *waiter) waitForAll(paths []string) error {
	if err := w.inspect(paths); err != nil || len(w.exitCodes) == len(paths) {
		return err
	}
	pending := slices.DeleteFunc(slices.Clone(paths), w.isFinished)
	watcher := filewatch.New(pending...)
	for changed := pending; len(changed) > 0; changed = watcher.WaitForChanges(w.expired) {
		if err := w.inspect(changed); err != nil || len(w.exitCodes) == len(paths) {
			return err
		}
		for _, path := range changed {
			if w.isFinished(path) {
				watcher.Remove(path)
			}
		}
	}
	return nil
}

// inspect records the exit code of each path that has a status.
func (w *waiter) inspect(paths []string) error {
	for _, path := range paths {
		found, err := statusfile.Inspect(path)
		if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, statusfile.ErrPrivate) {
			return fmt.Errorf("wait for %q: %w", path, err)
		}
		if found.Status != nil && !found.Status.Provisional {
			w.exitCodes[path] = *found.Status.ExitCode
		}
		if found.IsUnlocked() { // its status is then published like any other
			w.startRecovery(path, found)
		}
	}
	return nil
}

func (w *waiter) startRecovery(path string, found statusfile.InspectResult) {
	c, err := claimTask(found, lockCgroupWithin(0), w.logger) // the watcher's next rescan tries again
	if err != nil {
		found.Close()
		if !w.warned[path] && !errors.Is(err, errSupervised) {
			w.warned[path] = true
			w.logger.Warn(fmt.Sprintf("wait for %q: %v", path, err))
		}
		return
	}
	finish := func() {
		if _, err := c.finish(); err != nil {
			w.logger.Warn(err.Error())
		}
	}
	if found.State == nil { // it only needs its status published, and has no watchdog
		finish()
		return
	}
	select {
	case w.recoverySlots <- struct{}{}:
		w.recoveries.Go(func() {
			finish()
			<-w.recoverySlots
		})
	case <-w.expired:
		c.release()
	}
}
