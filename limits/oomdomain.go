package limits

// OOMDomain is one reading of the cgroup with a process's lowest memory limit, which
// is where the OOM killer would choose a victim if that process filled the limit.
type OOMDomain struct {
	// Limit is the lowest limit of any kind. HardLimit is the one at which the kernel kills
	// in this cgroup, or Unlimited. It is higher if Limit is memory.high, or a hidden ancestor's.
	Limit, HardLimit Size
	// OOMKillDisabled is cgroup v1's oom_kill_disable.
	OOMKillDisabled bool
	// IsTaskCgroup is set if another shim created the cgroup for its task.
	IsTaskCgroup bool

	UnreclaimableUsage Size
	// UsableSwap is how much more the process could swap out.
	UsableSwap Size
	// Headroom is how much could be allocated before the host or a visible ancestor runs out.
	Headroom Size

	// PIDs are the processes in the cgroup and its descendants. One of another PID namespace is 0.
	PIDs []int
	// MayHideProcesses is set if PIDs may omit processes of other PID namespaces.
	MayHideProcesses bool
}
