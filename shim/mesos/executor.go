// Package mesos is a Mesos executor for the v1 HTTP API. It runs each task through oomshim run.
package mesos

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/oomshim/oomshim/shim/config"
)

// Run is the executor's lifetime: it subscribes to the agent that the environment names, and runs tasks
// until it is shut down or the agent is lost. source has the defaults for every task.
func Run(source *config.Source, logger *log.Logger) error {
	defaults, err := source.LoadExecutorDefaults()
	if err != nil {
		return err
	}
	env, err := readEnvironment(os.Getenv)
	if err != nil {
		return err
	}
	if err := hideToken(); err != nil {
		return err
	}
	if err := os.Chdir(env.sandbox); err != nil {
		return fmt.Errorf("MESOS_SANDBOX: %w", err)
	}
	shim, err := findShim()
	if err != nil {
		return err
	}
	if err := shim.configureDefaults(defaults, logger); err != nil {
		return err
	}
	stopSignals := make(chan os.Signal, 1)
	signal.Notify(stopSignals, syscall.SIGTERM, syscall.SIGINT)

	events, agentLost := make(chan *event), make(chan error, 1)
	e := newExecutor(defaults, shim.start, env.shutdownGracePeriod, logger)
	c := &client{env: env, transport: newTransport(env), outbox: e.outbox, logger: logger, events: events}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() { agentLost <- c.run(ctx) }()
	if err := e.run(events, agentLost, stopSignals); err != nil && !c.hasSubscribed {
		return fmt.Errorf("subscribe to the agent at %q: %w; see the agent's log", env.address, err)
	}
	return nil
}

// executor is the state of the event loop. Only the goroutine in run accesses it.
type executor struct {
	defaults            *config.ExecutorDefaults
	startProcess        func(invocation config.Invocation, statusPath string) (process, error)
	shutdownGracePeriod time.Duration
	logger              *log.Logger
	outbox              *outbox

	tasks         map[string]*task // the tasks whose shim has not exited, by id
	launchCount   int
	reportKilling bool // the framework has the TASK_KILLING_STATE capability
	started       chan *task
	exited        chan *task
	exitTimer     <-chan time.Time // nil until the shutdown begins
}

func newExecutor(defaults *config.ExecutorDefaults, startProcess func(config.Invocation, string) (process, error), shutdownGracePeriod time.Duration, logger *log.Logger) *executor {
	return &executor{
		defaults: defaults, startProcess: startProcess, shutdownGracePeriod: shutdownGracePeriod, logger: logger,
		outbox: newOutbox(), tasks: map[string]*task{}, started: make(chan *task), exited: make(chan *task),
	}
}

// run returns after a shutdown, with the error from agentLost if there was one.
func (e *executor) run(events <-chan *event, agentLost <-chan error, stopSignals <-chan os.Signal) (agentErr error) {
	for !e.isShuttingDown() || len(e.tasks) > 0 || agentErr == nil && e.outbox.hasUpdates() {
		select {
		case received := <-events:
			e.handleEvent(received)
			releaseEvent(received)
		case t := <-e.started:
			e.reportRunning(t)
		case t := <-e.exited:
			e.finishTask(t)
		case agentErr = <-agentLost:
			e.shutDown(fmt.Sprintf("no connection to the agent: %v", agentErr))
		case received := <-stopSignals:
			e.shutDown(fmt.Sprintf("received the signal %q", received))
		case <-e.exitTimer:
			e.logger.Printf("the shutdown grace period of %s expired, with %d tasks unfinished", e.shutdownGracePeriod, len(e.tasks))
			return agentErr
		}
	}
	return agentErr
}

// releaseEvent returns the memory of a large event to the kernel at once, since it counts against the container's limit.
func releaseEvent(received *event) {
	isLarge := received.size > 1<<20
	*received = event{}
	if isLarge {
		debug.FreeOSMemory()
	}
}

func (e *executor) handleEvent(received *event) {
	switch received.Type {
	case "SUBSCRIBED":
		e.reportKilling = slices.Contains(received.Subscribed.FrameworkInfo.Capabilities, capability{"TASK_KILLING_STATE"})
		e.logger.Print("subscribed to the agent")
	case "LAUNCH", "LAUNCH_GROUP":
		e.launchGroup(received.listTasks(), received.sizeErr)
	case "KILL":
		e.handleKill(received.Kill.TaskID.Value, received.Kill.KillPolicy.GracePeriod)
	case "SHUTDOWN":
		e.shutDown("the agent sent SHUTDOWN")
	case "ERROR":
		e.logger.Printf("the agent reported an error: %.300q", received.Error.Message)
	case "ACKNOWLEDGED", "HEARTBEAT", "MESSAGE":
	default:
		e.logger.Printf("ignored an event of the unknown type %.80q", received.Type)
	}
}

// handleKill terminates a task. gracePeriod, if not nil, overrides the task's own.
func (e *executor) handleKill(taskID string, gracePeriod *durationInfo) {
	t := e.tasks[taskID]
	if t == nil {
		e.logger.Printf("ignored KILL for task %.300q, which is not running", taskID)
		return
	}
	grace := t.grace
	if gracePeriod != nil {
		override, err := gracePeriod.toDuration()
		switch {
		case err != nil:
			e.logger.Printf("task %q: ignored the kill policy of KILL: %v", taskID, err)
		case t.killedAt.IsZero() || override < grace: // as in Mesos, a repeated KILL can only shorten the grace period
			grace = override
		}
	}
	e.killTask(t, grace, "")
}

func (e *executor) isShuttingDown() bool { return e.exitTimer != nil }

// shutDown terminates all tasks. The agent destroys the container after shutdownGracePeriod, so
// tasks get SIGKILL after 80% of it. The remainder is for exit hooks, statuses and updates.
func (e *executor) shutDown(cause string) {
	if e.isShuttingDown() {
		return
	}
	e.logger.Print("shutting down: ", cause)
	e.exitTimer = time.After(e.shutdownGracePeriod - e.shutdownGracePeriod/20)
	now := time.Now()
	for _, t := range e.tasks {
		elapsed := now.Sub(cmp.Or(t.killedAt, now))
		e.killTask(t, min(t.grace, elapsed+e.shutdownGracePeriod/5*4), "the executor is shutting down")
	}
}
