package shim

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/blocking"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/shim/tmpfs"
	"github.com/oomshim/oomshim/signals/procfs"
)

const (
	maxCommandBytes = 256
	// detailsTimeout bounds how long the details delay the termination signal. The task is frozen meanwhile.
	detailsTimeout = 250 * time.Millisecond
	// openFilesTimeout and closedFilesTimeout bound the searches in a task with thousands of files.
	openFilesTimeout   = 100 * time.Millisecond
	closedFilesTimeout = time.Second
	// Files are searched for if they are minShmem, and a shmemDivisor-th of the task's usage.
	minShmem     = limits.MiB
	shmemDivisor = 20
)

// processDetails are the parts of a status.Process that are not read on the event loop.
type processDetails struct {
	command   string
	parentPID int
}

// detailCollector is the supervisor.DetailCollector of a task that this process started. It
// reads on other goroutines, because a process can block the readers of its address space.
type detailCollector struct {
	task *state.State
	// rankedRSS is the RSS of the largest process at the last Prefetch.
	rankedRSS     int64
	isPrefetching atomic.Bool

	mu    sync.Mutex
	byPID map[int]processDetails
	files *tmpfs.Finder // nil until a search has finished
}

// Prefetch reads each new ranking of a task that has used half its threshold, because
// a victim of the OOM killer exits before it can be read. It does not wait.
func (c *detailCollector) Prefetch() {
	task := c.task
	if task.Cause != state.CauseNone || task.Sample.TaskUsage < task.Limits.Threshold/2 || len(task.Largest) == 0 || task.Largest[0].RSSBytes == c.rankedRSS {
		return
	}
	if !c.isPrefetching.CompareAndSwap(false, true) {
		return
	}
	c.rankedRSS = task.Largest[0].RSSBytes
	pids := listPIDs(task.Largest)
	go func() {
		_ = c.readProcesses(pids) // Collect reports an error that lasts
		c.isPrefetching.Store(false)
	}()
}

// Collect reads the largest processes, and the files that they and the others of pids use.
func (c *detailCollector) Collect(pids []int) error {
	largest := listPIDs(c.task.Largest)
	var likelyWriters []int
	for _, thread := range c.task.Threads {
		likelyWriters = append(likelyWriters, thread.PID)
	}
	needsFiles := hasLargeShmem(c.task)
	var readErr error
	timeoutErr := blocking.RunWithTimeout(detailsTimeout, func() error {
		readErr = c.readProcesses(largest)
		if needsFiles {
			readErr = cmp.Or(readErr, c.readFiles(slices.Concat(likelyWriters, largest, pids)))
		}
		return nil
	})
	c.updateState()
	if timeoutErr != nil { // the details are optional, and finish adds those that arrive late
		return nil
	}
	return readErr
}

func listPIDs(processes []status.Process) (pids []int) {
	for _, p := range processes {
		pids = append(pids, p.PID)
	}
	return pids
}

func hasLargeShmem(task *state.State) bool {
	return task.Trigger.Shmem >= max(minShmem, task.Trigger.TaskUsage/shmemDivisor)
}

// readProcesses keeps the earlier details of a process that has exited, and forgets all but pids.
func (c *detailCollector) readProcesses(pids []int) (err error) {
	byPID := map[int]processDetails{}
	for _, pid := range pids {
		command, commandErr := procfs.ReadCommandLine(pid, maxCommandBytes)
		parentPID, parentErr := procfs.ReadParentPID(pid)
		byPID[pid] = processDetails{command, parentPID}
		err = cmp.Or(err, commandErr, parentErr)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for pid, details := range byPID {
		if details.command == "" {
			byPID[pid] = c.byPID[pid]
		}
	}
	c.byPID = byPID
	return err
}

func (c *detailCollector) readFiles(pids []int) error {
	files := &tmpfs.Finder{}
	err := files.AddFilesInUse(pids, time.Now().Add(openFilesTimeout))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files = files
	return err
}

// updateState copies what has been read so far to the task's state.
func (c *detailCollector) updateState() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for index := range c.task.Largest {
		p := &c.task.Largest[index]
		if details := c.byPID[p.PID]; details.command != "" {
			p.Command, p.ParentPID = &details.command, &details.parentPID
		}
	}
	if c.files != nil {
		c.task.Files = c.files.ListLargest()
	}
}

// finish completes the details of a task that has exited, with the files that it had closed.
func (c *detailCollector) finish() {
	task := c.task
	if !task.Cause.IsOOM() {
		return
	}
	if hasLargeShmem(task) {
		query := tmpfs.Query{UID: uint32(os.Geteuid()), StartedAt: task.StartedAt, FinishedAt: time.Now(), TotalSize: max(task.Trigger.Shmem, task.Sample.Shmem)}
		if task.Task.User != nil {
			query.UID = task.Task.User.UID
		}
		c.mu.Lock()
		c.files = cmp.Or(c.files, &tmpfs.Finder{})
		err := c.files.AddClosedFiles(query, time.Now().Add(closedFilesTimeout))
		c.mu.Unlock()
		if err != nil {
			task.AddProblem(fmt.Sprintf("Its files on tmpfs are unknown: %v.", err))
		}
	}
	c.updateState()
}
