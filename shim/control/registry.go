package control

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// MaxConcurrentQueries is high, so that stopped shims time out together.
	MaxConcurrentQueries = 256
	maxListedCandidates  = 20
)

// ErrNotFound is wrapped by the error for an id or a path that no running task has.
var ErrNotFound = errors.New("no running task")

// Registry is a snapshot of the registered tasks.
type Registry struct {
	sockets []socket
	// formatAllCandidates queries every shim at most once, however many ids are unknown.
	formatAllCandidates func() string
}

// ReadRegistry lists the sockets of this user or, for root with allUsers, of every user.
func ReadRegistry(allUsers bool) (*Registry, error) {
	uids := []int{os.Geteuid()}
	if allUsers && os.Geteuid() != 0 {
		return nil, errors.New("--all-users: only root can access other users' tasks")
	} else if allUsers {
		uids = listUIDs()
	}
	r := &Registry{}
	for _, uid := range uids {
		for _, base := range listBaseDirectories(uid) {
			sockets, err := listSockets(directory{joinDirectoryPath(base, uid), uid})
			// Any other error means a directory that is missing or untrusted, which no shim uses either.
			if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
				return nil, fmt.Errorf("list running tasks: %w", err)
			}
			r.sockets = append(r.sockets, sockets...)
		}
	}
	r.formatAllCandidates = sync.OnceValue(func() string {
		tasks, _ := r.List() // an unresponsive shim is no candidate
		return cmp.Or(formatCandidates(tasks), "none")
	})
	return r, nil
}

// listUIDs returns the users that may have a socket directory.
func listUIDs() (uids []int) {
	for _, base := range append(listBaseDirectories(0), "/run/user") {
		entries, _ := os.ReadDir(base) // a missing base directory has no tasks
		for _, entry := range entries {
			if uid, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), directoryPrefix)); err == nil && entry.IsDir() {
				uids = append(uids, uid)
			}
		}
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}

// List returns the running tasks, oldest first, and an error for each shim that did not
// respond. It omits a task that denies access, such as the one that this process is in.
func (r *Registry) List() ([]Task, []error) {
	tasks, errs := r.queryTasks(func(socketName) bool { return true })
	return tasks, slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, ErrDenied) })
}

// FindByID returns the one running task that has id. Otherwise the error lists the candidates.
func (r *Registry) FindByID(id string) (Task, error) {
	idHash := hashText(id)
	tasks, errs := r.queryTasks(func(name socketName) bool { return name.idHash == idHash })
	task, err := selectOnlyTask(tasks, errs, "id")
	if errors.Is(err, ErrNotFound) {
		err = fmt.Errorf("%w; running tasks: %s", err, r.formatAllCandidates())
	}
	return task, err
}

// FindByStatusPath returns the running task whose status will be written to path.
func (r *Registry) FindByStatusPath(path string) (Task, error) {
	statusHash := hashStatusPath(path)
	tasks, errs := r.queryTasks(func(name socketName) bool { return statusHash != "" && name.statusHash == statusHash })
	return selectOnlyTask(tasks, errs, "status path")
}

// selectOnlyTask returns the result of a search by key, which must be unambiguous.
func selectOnlyTask(tasks []Task, errs []error, key string) (Task, error) {
	switch {
	case len(errs) > 0:
		return Task{}, errs[0]
	case len(tasks) == 0:
		return Task{}, fmt.Errorf("%w has this %s", ErrNotFound, key)
	case len(tasks) > 1:
		return Task{}, fmt.Errorf("%d running tasks have this %s: %s; name one by a unique id or status path", len(tasks), key, formatCandidates(tasks))
	}
	return tasks[0], nil
}

// queryTasks reads the running status from each socket whose name matches.
func (r *Registry) queryTasks(matches func(socketName) bool) (tasks []Task, errs []error) {
	sockets := slices.DeleteFunc(slices.Clone(r.sockets), func(s socket) bool { return !matches(s.name) })
	type result struct {
		task Task
		err  error
	}
	results := make([]result, len(sockets))
	var group errgroup.Group
	group.SetLimit(MaxConcurrentQueries)
	for i, socket := range sockets {
		group.Go(func() error {
			results[i].task, results[i].err = socket.readTask()
			return nil
		})
	}
	_ = group.Wait() // the errors are in results
	for _, result := range results {
		if result.err == nil {
			tasks = append(tasks, result.task)
		} else if !errors.Is(result.err, ErrShimExited) {
			errs = append(errs, result.err)
		}
	}
	slices.SortFunc(tasks, func(a, b Task) int {
		return cmp.Or(a.getStartTime().Compare(b.getStartTime()), cmp.Compare(a.ShimPID, b.ShimPID))
	})
	return tasks, errs
}

func listSockets(dir directory) (sockets []socket, err error) {
	fd, err := dir.open()
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	entries, err := os.ReadDir(formatFDPath(fd))
	for _, entry := range entries {
		if name, ok := parseSocketName(entry.Name()); ok {
			sockets = append(sockets, socket{dir, name})
		}
	}
	return sockets, err
}

func (t Task) getStartTime() time.Time {
	if t.Status.StartedAt == nil {
		return time.Time{}
	}
	return t.Status.StartedAt.Time
}

func formatCandidates(tasks []Task) string {
	var candidates []string
	for _, task := range tasks[:min(len(tasks), maxListedCandidates)] {
		details := fmt.Sprintf("shim pid %d", task.ShimPID)
		if task.StatusPath != "" {
			details += fmt.Sprintf(", status %q", task.StatusPath)
		}
		candidates = append(candidates, fmt.Sprintf("%.64q (%s)", task.Status.ID, details))
	}
	if len(tasks) > maxListedCandidates {
		candidates = append(candidates, fmt.Sprintf("and %d more (see oomshim list)", len(tasks)-maxListedCandidates))
	}
	return strings.Join(candidates, ", ")
}
