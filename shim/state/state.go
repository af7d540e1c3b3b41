// Package state defines the versioned state of a running task: everything that
// another process needs to finish the task or to show its status. It does no I/O.
//
// The JSON tags here, and on the types that these refer to, are a released format.
// Adding a key needs no new Version; renaming or removing one needs a migration.
package state

import (
	"time"

	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// State is the content of a state file. Every duration named "At" is an age of the task.
type State struct {
	Metadata
	Checkpoint
}

// Metadata is written once, before the payload starts.
type Metadata struct {
	Version int     `json:"version"`
	Machine Machine `json:"machine"`
	Task    Task    `json:"task"`
	// Truncated is set if Task.ID or Task.Command was truncated, as in a status.
	Truncated bool      `json:"truncated"`
	Backend   Backend   `json:"backend"`
	Target    *Target   `json:"target"` // nil without --status
	StartedAt time.Time `json:"started_at"`
	// ShimIsInit is set if the shim is the first process of its PID namespace, whose exit kills all others.
	ShimIsInit bool `json:"shim_is_init"`
	// CallerOOMScoreAdj is the oom_score_adj with which the shim was started.
	CallerOOMScoreAdj int `json:"caller_oom_score_adj"`
}

// Machine identifies the system on which a task's pids and cgroup paths are valid.
type Machine struct {
	Host         string `json:"host"`
	BootID       string `json:"boot"`
	PIDNamespace uint64 `json:"pid_namespace"`
}

// Backend locates the task's enforcement.
type Backend struct {
	Enforcement status.Enforcement `json:"enforcement"`
	// Cgroup is the task's own cgroup. Under an inherited limit only its V2 is set,
	// and InheritedDir is the directory of the cgroup that has the limit.
	Cgroup       CgroupPaths `json:"cgroup"`
	InheritedDir string      `json:"inherited_dir"`
	// ParentDir is the directory of the memory cgroup that a task without a cgroup of its own runs in.
	ParentDir string `json:"parent_dir,omitzero"`
	// SeesAncestors is set if an OOM event in any ancestor would be counted.
	SeesAncestors bool `json:"sees_ancestors"`
}

// CgroupPaths is the stored form of cgroup.Paths.
type CgroupPaths struct {
	V2      bool   `json:"v2"`
	Memory  string `json:"memory"`
	Freezer string `json:"freezer"`
	CPU     string `json:"cpu"`
	Pids    string `json:"pids"`
	Unified string `json:"unified"`
}

// Target is the destination of the status.
type Target struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
	// StateFile identifies the file that the shim created, which distinguishes it from a copy.
	StateFile FileID `json:"state_file"`
}

// FileID identifies a file. The zero value is unknown.
type FileID struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
	// BirthTime is in Unix nanoseconds, or 0 if the file system has none.
	BirthTime int64 `json:"birth_time"`
}

// HookState is the part of a Checkpoint that tracks the --on-exit and --on-threshold commands.
type HookState struct {
	// Hook is set before the hook's command starts, so that it never runs twice.
	Hook          *status.Hook  `json:"hook"`
	HookProcess   process.ID    `json:"hook_process"`
	HookStartedAt time.Duration `json:"hook_at"`
	// ThresholdHook is set when that command starts, and ThresholdHookProcess while it runs.
	ThresholdHook        *status.Hook `json:"threshold_hook"`
	ThresholdHookProcess process.ID   `json:"threshold_pid"`
}
