package shim

import (
	"fmt"
	"time"

	"github.com/oomshim/oomshim/shim/hook"
	"github.com/oomshim/oomshim/shim/statusfile"
	"github.com/oomshim/oomshim/shim/watchdog"
)

const (
	// A watchdog that exits within minWatchdogLifetime has failed, like one that could not start.
	minWatchdogLifetime = time.Second
	// After maxShellFailures in a row the watchdog runs without a shell. After
	// maxWatchdogFailures it is started only once in each watchdogRetryInterval.
	maxShellFailures      = 3
	maxWatchdogFailures   = 6
	watchdogRetryInterval = 5 * time.Second
)

// watchdogState is the part of a store that keeps one watchdog running.
type watchdogState struct {
	// mayStartWatchdog is not set in a watchdog, or in the first process of a PID namespace.
	mayStartWatchdog bool
	watchdog         *watchdog.Process
	watchdogPID      int // 0 if none is running

	watchdogStartedAt    time.Time
	watchdogFailureCount int
}

func (s *store) StartWatchdog() {
	if !s.mayStartWatchdog || s.watchdog != nil {
		return
	}
	if s.watchdogFailureCount >= maxWatchdogFailures && time.Since(s.watchdogStartedAt) < watchdogRetryInterval {
		return
	}
	s.watchdogStartedAt = time.Now()
	if err := s.startWatchdog(); err != nil {
		s.recordWatchdogFailure(err)
	}
}

func (s *store) recordWatchdogFailure(err error) {
	s.watchdogFailureCount++
	if s.watchdogFailureCount == maxWatchdogFailures {
		s.logger.Warn(fmt.Sprintf("start the watchdog: %v; if this process is killed, run oomshim recover", err))
	}
}

func (s *store) startWatchdog() error {
	options := watchdog.Options{Target: -1, Lock: -1, HookGate: -1, HookOutput: -1, Isolated: s.isInspector, WithoutShell: s.watchdogFailureCount >= maxShellFailures}
	if !s.isInspector {
		if err := s.ensureStateFile(); err != nil {
			return err
		}
		s.Save()
		s.cgroupLock = s.backend.Lock
	}
	options.StateFile = s.file.FD
	if s.target != nil {
		options.Target = s.target.FD
	}
	if s.cgroupLock != nil {
		options.Lock = s.cgroupLock.FD
	}
	if s.state.Task.Hook != "" {
		if err := s.ensureHookRunner(); err != nil {
			return err
		}
		options.HookGate, options.HookOutput = s.hookRunner.GetWatchdogFDs()
	}
	process, err := watchdog.Start(options)
	if err != nil {
		return err
	}
	s.watchdog, s.watchdogPID = process, process.PID
	if !s.isInspector && s.backend.Tree != nil {
		if err := s.backend.Tree.Exclude(process.PID); err != nil { // it would be terminated as a part of the task
			s.stopWatchdog()
			return err
		}
	}
	return nil
}

// ensureStateFile creates a state file in memory for a task that has no status file.
func (s *store) ensureStateFile() error {
	if s.file != nil {
		return nil
	}
	file, err := statusfile.NewMemoryStateFile()
	if err != nil {
		return err
	}
	s.file = file
	if err := s.writeMetadata(); err != nil {
		s.file = nil
		file.Close()
		return err
	}
	return nil
}

func (s *store) ensureHookRunner() (err error) {
	if s.hookRunner == nil {
		s.hookRunner, err = hook.NewRunner(s.isInspector)
	}
	return err
}

// recordWatchdogExit is called when the watchdog has been reaped, and replaces it.
func (s *store) recordWatchdogExit() {
	s.releaseWatchdog()
	if time.Since(s.watchdogStartedAt) < minWatchdogLifetime {
		s.recordWatchdogFailure(fmt.Errorf("it exited within %s", minWatchdogLifetime))
	} else {
		s.watchdogFailureCount = 0
	}
	s.StartWatchdog()
}

// releaseWatchdog makes a watchdog that is alive finish the task.
func (s *store) releaseWatchdog() {
	if s.watchdog != nil {
		s.watchdog.Release()
	}
	s.watchdog, s.watchdogPID = nil, 0
}

func (s *store) stopWatchdog() {
	if s.watchdog != nil {
		s.watchdog.Stop()
	}
	s.watchdog, s.watchdogPID = nil, 0
}
