package state

import (
	"syscall"
	"time"

	"github.com/oomshim/oomshim/limits"
)

// Task holds the settings that are needed after the launch.
type Task struct {
	ID      string   `json:"id"`
	Command []string `json:"command"`
	Env     []string `json:"env"`
	Cwd     string   `json:"cwd"`
	User    *User    `json:"user"`

	Grace         time.Duration      `json:"grace"`
	Timeout       time.Duration      `json:"timeout"` // 0 for none
	TermSignal    syscall.Signal     `json:"term_signal"`
	MainOnly      bool               `json:"main_only"`
	StallFraction float64            `json:"stall_fraction"` // 0 for off
	StallDuration time.Duration      `json:"stall_duration"`
	GraceMemory   limits.GraceMemory `json:"grace_memory"`
	// LargestProcessOnly is set by --oom-policy process.
	LargestProcessOnly bool          `json:"largest_process_only"`
	LeftoverTimeout    time.Duration `json:"leftover_timeout"`

	// WarnAt has the form of a threshold, and is off if it is zero. WarnSignal is 0 for none.
	WarnAt               limits.TermAt  `json:"warn_at"`
	WarnSignal           syscall.Signal `json:"warn_signal"`
	ThresholdHook        string         `json:"threshold_hook"`
	ThresholdHookTimeout time.Duration  `json:"threshold_hook_timeout"`
	// HasExplicitID is set unless ID was generated.
	HasExplicitID bool `json:"has_explicit_id"`

	DataPath    string        `json:"data"`
	EventsPath  string        `json:"events"`
	Hook        string        `json:"hook"`
	HookTimeout time.Duration `json:"hook_timeout"`
	Quiet       bool          `json:"quiet"`
	Verbose     bool          `json:"verbose"`
}

// User is the identity of the payload and the hook.
type User struct {
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups"`
	Env    []string `json:"env"`
}
