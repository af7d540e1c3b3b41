package hook

import (
	"fmt"
	"slices"
	"strconv"
	"syscall"

	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

const (
	// scoreScript sets an oom_score_adj, since the shim may have exempted itself from the OOM killer. Its $0 is the command.
	scoreScript    = `{ echo %d >/proc/self/oom_score_adj; } 2>/dev/null; exec ` + shell + ` -c "$0"`
	maxOOMScoreAdj = 1000
)

// StartOnThreshold starts the --on-threshold command in a process group of its own, with
// running on its stdin. The caller reaps it.
func StartOnThreshold(s *state.State, running status.Status, largestPID int) (pid int, err error) {
	score, err := sched.GetCallerOOMScoreAdj()
	if err != nil {
		return 0, err
	}
	if s.Backend.Enforcement == status.Inherited { // it shares the task's limit
		score = maxOOMScoreAdj
	}
	stdin, err := newStdin(running)
	if err != nil {
		return 0, err
	}
	defer stdin.Close()
	user := (*config.User)(s.Task.User)
	variables := []string{formatIDVariable(running), "OOMSHIM_PID=" + strconv.Itoa(s.Main.PID), "OOMSHIM_LARGEST_PID=" + strconv.Itoa(largestPID)}
	attr := &syscall.ProcAttr{
		Dir: s.Task.Cwd, Env: config.Task{Env: slices.Concat(s.Task.Env, variables), User: user, Cwd: s.Task.Cwd}.Environ(),
		Files: []uintptr{stdin.Fd(), 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Credential: user.Credential()},
	}
	return forkShell([]string{shell, "-c", fmt.Sprintf(scoreScript, score), s.Task.ThresholdHook}, attr, "")
}
