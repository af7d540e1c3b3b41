package shim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/blocking"
	"github.com/oomshim/oomshim/shim/control"
	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/shim/supervisor"
	"github.com/oomshim/oomshim/signals/procfs"
)

const (
	// registrationAge saves short tasks the control socket's cost, and leaves time to create one by 200 ms.
	registrationAge = 100 * time.Millisecond
	// unregisterTimeout bounds how long a slow socket directory delays the shim's exit.
	unregisterTimeout = 2 * time.Second
	// queriesPerMemoryRelease allocate about 400 KiB together.
	queriesPerMemoryRelease = 32
)

// controller is the control.Handler of a task that this process started.
type controller struct {
	loop       *supervisor.Supervisor
	exits      *childExits
	events     *eventRecorder
	configured limits.Limits

	// server receives the result of the registration, which may be nil. It is nil before that starts.
	server chan *control.Server
	// finalStatus is set before the queue closes, for the clients that arrive while the hook runs.
	finalStatus status.Status

	queryCount atomic.Int64

	cpuMu sync.Mutex
	// maxCPU keeps the reported CPU time monotonic while a process is being reaped.
	maxCPU procfs.CPUTime
}

// afterIteration runs on the event loop.
func (c *controller) afterIteration() {
	task := c.loop.State
	c.events.recordChanges(task)
	switch {
	case task.Phase == state.PhaseExited && c.server != nil:
		c.finalStatus = c.buildRunningStatus()
	case task.Phase != state.PhaseExited && c.server == nil && task.SampledAt >= registrationAge:
		c.register()
	}
}

// createQueue gives the event loop a queue, unless it has one. It runs on the event loop.
func (c *controller) createQueue() (err error) {
	if c.loop.Requests == nil {
		c.loop.Requests, err = supervisor.NewQueue(c.configured)
	}
	return err
}

// register creates the control socket on another goroutine, because its file system may be slow.
func (c *controller) register() {
	c.server = make(chan *control.Server, 1)
	id, statusPath := c.loop.State.Task.ID, ""
	if target := c.exits.store.target; target != nil {
		statusPath = target.Path
	}
	err := c.createQueue()
	go func() {
		var server *control.Server
		if err == nil {
			server, err = control.Listen(id, statusPath, c)
		}
		if err != nil {
			c.loop.Logger.Debug(fmt.Sprintf("list, stop and update cannot see this task: %v", err))
		}
		c.server <- server
	}()
}

// unregister releases the clients that wait for the task to finish. After a timeout, the next client removes the socket.
func (c *controller) unregister() {
	if c.server == nil {
		return
	}
	_ = blocking.RunWithTimeout(unregisterTimeout, func() error {
		if server := <-c.server; server != nil {
			server.Close()
		}
		return nil
	})
}

// buildRunningStatus runs on the event loop or in a Query, and returns a status that shares no memory with the loop.
func (c *controller) buildRunningStatus() status.Status {
	task := *c.loop.State
	if totals, err := c.exits.store.backend.ReadTotals(); err == nil { // collectFinalUsage reports an error that lasts
		task.Totals = totals
	}
	s := report.BuildRunningStatus(task, c.loop.Clock.Now()).Truncate(status.MaxBytes)
	for _, counter := range []**int64{&s.Memory.Pressure.Low, &s.Memory.Pressure.Medium, &s.Memory.Pressure.Critical} {
		if *counter != nil {
			*counter = new(**counter)
		}
	}
	return s
}

// ReadStatus reads the processes on the caller's goroutine, so that a large task does not delay the event loop.
func (c *controller) ReadStatus() (s status.Status) {
	var pids []int
	isRunning := c.loop.Requests.Query(func() {
		s = c.buildRunningStatus()
		listed, _ := c.loop.Backend.ListPIDs() // the event loop reports an error that lasts
		pids = append(pids, listed...)
	})
	if !isRunning {
		s = c.finalStatus
	}
	c.scheduleMemoryRelease()
	cpu := c.sumCPUTime(pids)
	s.CPU.UserSeconds = new(status.Seconds(cpu.User))
	s.CPU.SystemSeconds = new(status.Seconds(cpu.System))
	return s
}

// scheduleMemoryRelease keeps a monitored shim's heap small. The random delay keeps the
// collections of many shims out of the list command that caused them.
func (c *controller) scheduleMemoryRelease() {
	if c.queryCount.Add(1) == queriesPerMemoryRelease {
		time.AfterFunc(time.Second+rand.N(4*time.Second), func() {
			debug.FreeOSMemory()
			c.queryCount.Store(0)
		})
	}
}

// sumCPUTime returns the CPU time of pids, and of the processes that have been reaped.
func (c *controller) sumCPUTime(pids []int) procfs.CPUTime {
	total, _ := c.exits.readReapedUsage()
	for _, pid := range pids {
		cpu, _ := procfs.ReadCPUTime(pid) // maxCPU covers a process that cannot be read
		total.User += cpu.User
		total.System += cpu.System
	}
	c.cpuMu.Lock()
	defer c.cpuMu.Unlock()
	c.maxCPU = procfs.CPUTime{User: max(c.maxCPU.User, total.User), System: max(c.maxCPU.System, total.System)}
	return c.maxCPU
}

func (c *controller) RequestStop() {
	_ = unix.Kill(os.Getpid(), unix.SIGTERM) // a process may always signal itself
}

func (c *controller) UpdateLimits(changes limits.Changes, force bool) error {
	result := make(chan error, 1)
	c.requestResize(changes, force, func(err error) { result <- err })
	err := <-result
	switch {
	case errors.Is(err, supervisor.ErrResizeTerminated):
		return control.ErrTerminated
	case err != nil:
		return fmt.Errorf("limits unchanged: %w", err)
	}
	return nil
}

// requestResize is the common path of oomshim update and --watch. onResult must not block.
func (c *controller) requestResize(changes limits.Changes, force bool, onResult func(error)) {
	c.loop.Requests.RequestResize(supervisor.Resize{Changes: changes, Force: force, OnResult: func(err error) {
		if err != nil && !errors.Is(err, supervisor.ErrResizeTerminated) && !errors.Is(err, supervisor.ErrSuperseded) {
			c.events.recordRejectedUpdate(err)
		}
		onResult(err)
	}})
}
