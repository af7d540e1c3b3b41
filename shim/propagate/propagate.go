// Package propagate implements --propagate-oom. It causes one OOM kill, of a child made for
// the purpose, so that the owner of an inherited limit learns that the task ran out of memory.
package propagate

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/sched"
)

const (
	victimTimeout     = 5 * time.Second
	victimOOMScoreAdj = 1000
	// notificationDelay lets the limit's owner read the OOM event before the shim exits.
	// containerd loses an event whose cgroup has been removed.
	notificationDelay = 100 * time.Millisecond
)

// Plan describes one OOM kill.
type Plan struct {
	// Dir is the directory of the cgroup to fill, and PIDs are the processes that were in it.
	Dir  string `json:"dir"`
	PIDs []int  `json:"pids"`
	// MaxBytes bounds the victim's allocation, in case the limit is raised meanwhile.
	MaxBytes limits.Size `json:"max_bytes"`
}

// NewPlan returns an error if no OOM kill is possible under the caller's lowest limit or,
// unless force is set, if one could affect another process. The caller must have no child left.
func NewPlan(force bool) (Plan, error) {
	parent, err := cgroup.FindParent("")
	if err != nil {
		return Plan{}, err
	}
	domain, dir, err := parent.ReadOOMDomain()
	if errors.Is(err, limits.ErrNoLimit) {
		return Plan{}, errors.New("the limit has been removed")
	}
	if err == nil {
		err = policy.CheckOOMKillPossible(domain)
	}
	if err == nil && !force {
		err = policy.CheckOOMKillSafe(domain, os.Getpid())
	}
	return Plan{Dir: dir, PIDs: domain.PIDs, MaxBytes: domain.HardLimit + domain.UsableSwap + chunkBytes}, err
}

// Run starts the victim, and returns nil once the kernel has killed it. Under
// memory.oom.group the kernel kills the caller too, so it must have nothing left to do.
func (p Plan) Run() error {
	var output [2]int
	if err := unix.Pipe2(output[:], unix.O_CLOEXEC); err != nil {
		return fmt.Errorf("create a pipe: %w", err)
	}
	defer unix.Close(output[0])
	pid, err := p.startVictim(output[1])
	unix.Close(output[1])
	if err != nil {
		return fmt.Errorf("start the victim: %w", err)
	}
	defer sched.DisableOOMKill()()
	timedOut := !waitForHangup(output[0], victimTimeout)
	if timedOut {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	var exit unix.WaitStatus
	_, err = unix.Wait4(pid, &exit, 0, nil)
	switch {
	case err != nil:
		return fmt.Errorf("wait for the victim: %w", err)
	case timedOut:
		return fmt.Errorf("the victim was not killed within %s", victimTimeout)
	case exit.Signal() != unix.SIGKILL:
		message, _ := kernfs.ReadAll(output[0], nil) // the exit is the error even without a message
		return fmt.Errorf("the victim exited early: %.200s", bytes.TrimSpace(message))
	}
	time.Sleep(notificationDelay)
	return nil
}

// startVictim sets oom_score_adj before the fork, because the victim's start alone may reach the limit.
func (p Plan) startVictim(outputFD int) (pid int, err error) {
	encoded, err := json.Marshal(p)
	if err != nil {
		return 0, err
	}
	original, err := sched.GetCallerOOMScoreAdj()
	if err != nil {
		return 0, err
	}
	sched.SetOOMScoreAdj(victimOOMScoreAdj)
	defer sched.SetOOMScoreAdj(original)
	output := uintptr(outputFD)
	attr := &syscall.ProcAttr{Files: []uintptr{output, output, output}, Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}}
	err = sched.WithOriginalPriority(func() (err error) {
		pid, err = syscall.ForkExec("/proc/self/exe", []string{"oomshim", VictimCommand, string(encoded)}, attr)
		return err
	})
	return pid, err
}

// waitForHangup reports whether the pipe at fd lost its last writer within timeout. A process closes
// its descriptors after it has freed its memory. Until then the shim must not run, since a page
// fault of its own could make the OOM killer choose a second victim.
func waitForHangup(fd int, timeout time.Duration) bool {
	fds := []unix.PollFd{{Fd: int32(fd)}}
	for deadline := time.Now().Add(timeout); fds[0].Revents == 0 && time.Now().Before(deadline); {
		sched.Poll(fds, max(0, time.Until(deadline)))
	}
	return fds[0].Revents != 0
}
