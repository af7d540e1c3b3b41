package sched

import (
	"bytes"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

const (
	oomScoreAdjPath = "/proc/self/oom_score_adj"
	oomKillDisabled = -1000
	maxOOMScoreAdj  = 1000
)

// GetCallerOOMScoreAdj returns the oom_score_adj with which this process was started.
var GetCallerOOMScoreAdj = sync.OnceValues(func() (int, error) {
	text, err := kernfs.Read(oomScoreAdjPath, nil)
	score, _ := strconv.Atoi(string(bytes.TrimSpace(text))) // 0 if the kernel has no such file
	return score, err
})

// SetOOMScoreAdj sets this process's oom_score_adj, where that is permitted.
func SetOOMScoreAdj(score int) { _ = kernfs.Write(oomScoreAdjPath, strconv.Itoa(score)) }

// ComputeSharedOOMScoreAdj returns the lowest oom_score_adj with which each of the payload's processes
// outweighs the shim, under a limit that covers both. Otherwise the OOM killer would choose the
// shim before a task of many small processes, and no status would be written.
func ComputeSharedOOMScoreAdj(limit limits.Size) int {
	current, _ := GetCallerOOMScoreAdj() // the launch reports an error
	if current == oomKillDisabled {
		return 0
	}
	return min(current+int(maxOOMScoreAdj*limits.MaxShimRSS/limit)+1, maxOOMScoreAdj)
}

// SetChildOOMScoreAdj sets the oom_score_adj that the payload is to inherit, until restore is
// called. It never lowers the score, which needs privilege and would override the caller's choice.
// sharesLimit is set under an inherited limit.
func SetChildOOMScoreAdj(l limits.ResolvedLimits, sharesLimit bool) (restore func(), err error) {
	current, err := GetCallerOOMScoreAdj()
	score := current
	if current == oomKillDisabled {
		score = 0
	} else if sharesLimit {
		score = ComputeSharedOOMScoreAdj(l.Ancestor)
	}
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host)
	if requestScore, applies := l.OOMScoreAdj(limits.Size(host.Totalram) * limits.Size(host.Unit)); applies {
		score = max(score, requestScore)
	}
	if err != nil || score == current {
		return func() {}, err
	}
	return func() { SetOOMScoreAdj(current) }, kernfs.Write(oomScoreAdjPath, strconv.Itoa(min(score, maxOOMScoreAdj)))
}

// DisableOOMKill exempts the shim from the OOM killer, where permitted, until restore is
// called. Under a limit that covers the shim, the kernel may kill a second process
// before the first has freed its memory, and the shim is often the next largest.
func DisableOOMKill() (restore func()) {
	current, _ := GetCallerOOMScoreAdj() // the launch has reported an error
	SetOOMScoreAdj(oomKillDisabled)
	return func() { SetOOMScoreAdj(current) }
}
