package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/oomshim/oomshim/shim/cli/render"
	"github.com/oomshim/oomshim/shim/control"
	"github.com/oomshim/oomshim/shim/status"
)

const (
	taskArgumentHelp = `TASK is a status path if it contains a slash or names a status, and otherwise an id. An id must belong to exactly one running task.`
	// registrationPollInterval is how often a task that is running but not yet registered is looked up.
	registrationPollInterval = 50 * time.Millisecond
)

var errTaskFinished = errors.New("the task has already finished")

// taskFinder resolves the TASK arguments of stop and update.
type taskFinder struct {
	registry *control.Registry
	allUsers bool
	stderr   *render.Console
}

func newTaskFinder(allUsers bool, stderr *render.Console) (taskFinder, error) {
	registry, err := control.ReadRegistry(allUsers)
	return taskFinder{registry, allUsers, stderr}, err
}

// findTask returns the running task that name, a status path or an id, refers to.
func (f taskFinder) findTask(name string) (control.Task, error) {
	registry, deadline := f.registry, time.Now().Add(control.ResponseTimeout)
	for {
		s, readErr := readStatus(name, f.stderr)
		switch {
		case readErr != nil && !strings.Contains(name, "/"):
			return registry.FindByID(name)
		case readErr == nil && s.State != status.Running:
			return control.Task{}, errTaskFinished
		}
		// A status that is a FIFO, or is written in place, cannot be read while its task runs.
		task, err := registry.FindByStatusPath(name)
		switch {
		case errors.Is(err, control.ErrNotFound) && readErr != nil:
			return task, readErr
		case !errors.Is(err, control.ErrNotFound):
			return task, err
		case time.Now().After(deadline):
			return task, errors.New("the task is running, but is not registered for this user and host; as root, add --all-users, or else send SIGTERM to its shim")
		}
		time.Sleep(registrationPollInterval)
		registry, err = control.ReadRegistry(f.allUsers)
		if err != nil {
			return task, err
		}
	}
}
