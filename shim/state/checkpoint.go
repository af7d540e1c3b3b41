package state

import (
	"slices"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// Phase is the stage of a task's lifecycle. It only advances.
type Phase int

// The phases. Their values are stored.
const (
	PhaseRunning Phase = iota
	PhaseTerminating
	PhaseKilling
	PhaseExited
)

// Cause is why the shim terminates a task.
type Cause string

// The causes. Each OOM cause is a status.Trigger.
const (
	CauseNone           Cause = ""
	CauseThreshold            = Cause(status.ByThreshold)
	CauseStall                = Cause(status.ByStall)
	CauseResize               = Cause(status.ByResize)
	CauseKernel               = Cause(status.ByKernel)
	CauseTimeout        Cause = "timeout"
	CauseStop           Cause = "stop"
	CauseLeftovers      Cause = "leftovers"
	CauseSupervisorExit Cause = "shim-lost"
)

// IsOOM reports whether c makes the termination an OOM termination.
func (c Cause) IsOOM() bool {
	return c == CauseThreshold || c == CauseStall || c == CauseResize || c == CauseKernel
}

// LeftoverLoss is why leftover processes were terminated with work still to do.
type LeftoverLoss string

// The losses. Their values are stored.
const (
	LossNone        LeftoverLoss = ""
	LossTimeout     LeftoverLoss = "timeout"
	LossInterrupt   LeftoverLoss = "interrupt"
	LossUnreadInput LeftoverLoss = "unread-input"
)

// GraceActivity is what a task was doing when its grace period ended.
type GraceActivity int

// The activities. Their values are stored.
const (
	ActivityUnknown GraceActivity = iota
	ActivityIdle
	ActivityComputing
	ActivityWriting
	ActivityThrottled
)

// Checkpoint is rewritten as the task runs.
type Checkpoint struct {
	Phase Phase `json:"phase"`
	Cause Cause `json:"cause"`
	// Limits are in force. PendingLimits were requested at PendingSince, and are not.
	Limits        limits.ResolvedLimits  `json:"limits"`
	PendingLimits *limits.ResolvedLimits `json:"pending_limits"`
	PendingSince  time.Duration          `json:"pending_since"`

	// RaisedThreshold replaces Limits.Threshold if it is higher: the task has no handler, or has grace memory.
	RaisedThreshold limits.Size `json:"raised_threshold"`
	// HasHandler is set if a process handled the termination signal at the last check.
	HasHandler bool `json:"has_handler"`
	// GraceMemoryGranted is how far the kernel's limit is above Limits.Memory.
	GraceMemoryGranted limits.Size `json:"grace_memory_granted"`
	// ThrottledDuration is how long any thread has been suspended.
	ThrottledDuration time.Duration `json:"throttled_duration"`

	// TermSent is set when the termination signal is decided, and TermDelivered after kill(2).
	TermSent      bool          `json:"term_sent"`
	TermDelivered bool          `json:"term_delivered"`
	TermSentAt    time.Duration `json:"term_sent_at"`
	KillSent      bool          `json:"kill_sent"`
	KillSentAt    time.Duration `json:"kill_sent_at"`
	KillTimedOut  bool          `json:"kill_timed_out"`
	ExitedAt      time.Duration `json:"exited_at"`
	// SupervisorExited is set if the shim that started the task exited before the task did.
	SupervisorExited bool `json:"supervisor_exited"`
	// LeftCgroup is set after the task has exited, if a process ran outside the task's cgroup.
	LeftCgroup bool `json:"left_cgroup,omitzero"`

	Main         process.ID    `json:"main"`
	MainExit     *process.Exit `json:"main_exit"`
	MainExitedAt time.Duration `json:"main_exited_at"`
	// Roots are the oldest processes of a task that has no cgroup.
	Roots []process.ID `json:"roots"`
	// LeftoverNames and LeftoverCount describe the processes that outlived Main.
	LeftoverNames []string     `json:"leftover_names"`
	LeftoverCount int          `json:"leftover_count"`
	LeftoverLoss  LeftoverLoss `json:"leftover_loss"`
	// Unsignalled holds the processes whose termination signal is still deferred.
	Unsignalled PIDSet `json:"unsignalled"`

	// Victim is the one process that is being terminated under --oom-policy process. Until
	// TermSent is set, TermSentAt is when it got the signal.
	Victim       process.ID `json:"victim"`
	VictimKilled bool       `json:"victim_killed"`
	// Victims lists the last of the VictimCount processes that the task has lost.
	Victims     []status.Victim `json:"victims"`
	VictimCount int64           `json:"victim_count"`
	// SurvivedKills counts the OOM kills among them, which Sample.OOMKills leaves out.
	SurvivedKills int64 `json:"survived_kills"`

	Sample    limits.Sample `json:"sample"`
	SampledAt time.Duration `json:"sampled_at"`
	// The highest TaskUsage, ChargedUsage and reclaimable usage of all samples.
	PeakUsage       limits.Size   `json:"peak_usage"`
	PeakCharged     limits.Size   `json:"peak_charged"`
	PeakReclaimable limits.Size   `json:"peak_reclaimable"`
	History         History       `json:"history"`
	Totals          limits.Totals `json:"totals"`

	// Trigger, Origin and Reason are set with an OOM cause.
	Trigger limits.Sample    `json:"trigger"`
	Origin  status.Origin    `json:"origin"`
	Reason  status.Reason    `json:"reason"`
	Largest []status.Process `json:"largest"`
	// Problems are reported in the status, a sentence each.
	Problems []string `json:"problems"`

	// HasFinalUsage is set once the task has exited and the next three fields are set.
	HasFinalUsage   bool        `json:"has_final_usage"`
	CPU             status.CPU  `json:"cpu"`
	MaxRSS          limits.Size `json:"max_rss"`
	LeftBehindBytes *int64      `json:"left_behind"`

	HookState
	Diagnostics
}

// Diagnostics is the part of a Checkpoint that only explains the task. It is the first to be left out of a full page.
type Diagnostics struct {
	Threads       []status.Thread `json:"threads"`
	Files         []status.File   `json:"files"`
	GraceActivity GraceActivity   `json:"grace_activity"`
	WarningCount  int64           `json:"warning_count"`
	// PeakFileRSS is the most file pages that one process was seen to have mapped.
	PeakFileRSS limits.Size `json:"peak_file_rss"`
}

// AddProblem adds a sentence to Problems, unless that has it.
func (c *Checkpoint) AddProblem(problem string) {
	if !slices.Contains(c.Problems, problem) {
		c.Problems = append(c.Problems, problem)
	}
}

// GetThreshold returns the threshold that was last in force.
func (c *Checkpoint) GetThreshold() limits.Size { return max(c.Limits.Threshold, c.RaisedThreshold) }

// maxStoredPIDs keeps a PIDSet within the checkpoint's page.
const maxStoredPIDs = 16

// PIDSet is a set of bounded size. Beyond maxStoredPIDs it holds a range, and so may contain extra pids.
type PIDSet struct {
	Lowest  []int `json:"lowest"`
	Highest int   `json:"highest"`
}

// NewPIDSet returns a set that contains at least pids.
func NewPIDSet(pids []int) PIDSet {
	if len(pids) == 0 {
		return PIDSet{}
	}
	sorted := slices.Sorted(slices.Values(pids))
	return PIDSet{Lowest: sorted[:min(len(sorted), maxStoredPIDs)], Highest: sorted[len(sorted)-1]}
}

// IsEmpty reports whether the set contains no pid.
func (s PIDSet) IsEmpty() bool { return len(s.Lowest) == 0 }

// Contains reports whether pid is in the set.
func (s PIDSet) Contains(pid int) bool {
	return slices.Contains(s.Lowest, pid) || !s.IsEmpty() && pid > s.Lowest[len(s.Lowest)-1] && pid <= s.Highest
}
