package policy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

// IsHiddenOOM reports whether s is an OOM termination for an inherited limit whose owner has seen no OOM kill.
func IsHiddenOOM(s status.Status) bool {
	return s.OOM != nil && s.OOM.KernelKills == 0 && s.Reason != nil && *s.Reason == status.LimitReached &&
		s.Enforcement != nil && *s.Enforcement == status.Inherited
}

// CheckOOMKillPossible returns why filling d would not end in an OOM kill, or nil.
func CheckOOMKillPossible(d limits.OOMDomain) error {
	switch {
	case d.HardLimit == limits.Unlimited:
		return errors.New("the cgroup has no hard limit")
	case d.OOMKillDisabled:
		return errors.New("OOM killing is disabled")
	}
	return nil
}

// CheckOOMKillSafe returns why filling d could affect a process other than shimPID, or nil.
func CheckOOMKillSafe(d limits.OOMDomain, shimPID int) error {
	refill := max(0, d.HardLimit-d.UnreclaimableUsage)
	switch {
	case d.Limit < d.HardLimit:
		return fmt.Errorf("the limit of %s is not the cgroup's hard limit", d.Limit)
	case d.IsTaskCgroup:
		return errors.New("the limit is that of another oomshim, which reports the OOM itself")
	case d.UsableSwap > 0:
		return fmt.Errorf("the cgroup may use %s of swap", d.UsableSwap)
	case d.MayHideProcesses:
		return errors.New("cgroup v1 does not list the processes of other PID namespaces")
	case !slices.Equal(d.PIDs, []int{shimPID}):
		return errors.New("the cgroup contains other processes")
	case d.Headroom <= 2*refill:
		return fmt.Errorf("the host and the parent cgroups have %s of headroom, not more than twice the %s to allocate", d.Headroom, refill)
	}
	return nil
}

// HasNewProcess reports whether current has a process that initial lacks. Both may list 0 more than once.
func HasNewProcess(initial, current []int) bool {
	remaining := make(map[int]int, len(initial))
	for _, pid := range initial {
		remaining[pid]++
	}
	return slices.ContainsFunc(current, func(pid int) bool {
		remaining[pid]--
		return remaining[pid] < 0
	})
}
