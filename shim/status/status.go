// Package status defines the status format. It does no I/O.
package status

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Version is the format that this code writes.
const Version = 1

// RuntimesReference ends a hint in a message, which is printed even for a task that failed by itself.
const RuntimesReference = "See runtimes.md in oomshim's documentation."

// State is the broad outcome, named as in Mesos.
type State string

// Running appears only in a running status, never in a status file.
const (
	Running  State = "TASK_RUNNING"
	Finished State = "TASK_FINISHED"
	Failed   State = "TASK_FAILED"
	Killed   State = "TASK_KILLED"
	Error    State = "TASK_ERROR"
)

// Reason is why a task failed, where its exit code does not say.
type Reason string

// The reasons. The first three are OOM terminations.
const (
	LimitReached       Reason = "REASON_CONTAINER_LIMITATION_MEMORY"
	RequestExceeded    Reason = "REASON_CONTAINER_MEMORY_REQUEST_EXCEEDED"
	OutsidePressure    Reason = "REASON_OUTSIDE_MEMORY_PRESSURE"
	TimedOut           Reason = "REASON_MAX_COMPLETION_TIME_REACHED"
	Invalid            Reason = "REASON_TASK_INVALID"
	LaunchFailed       Reason = "REASON_CONTAINER_LAUNCH_FAILED"
	ExecutorTerminated Reason = "REASON_EXECUTOR_TERMINATED"
)

// The exit codes that are the shim's own.
const (
	ExitTimeout       = 124
	ExitShim          = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	ExitOOM           = 137
)

// Enforcement is the mechanism that enforced the hard limit.
type Enforcement string

// The enforcements, in order of preference.
const (
	CgroupV1  Enforcement = "cgroup-v1"
	CgroupV2  Enforcement = "cgroup-v2"
	Inherited Enforcement = "inherited"
	Sampled   Enforcement = "sampled"
)

// HasOwnCgroup reports whether the task has a cgroup to itself.
func (e Enforcement) HasOwnCgroup() bool { return e == CgroupV1 || e == CgroupV2 }

// Trigger is what caused an OOM termination.
type Trigger string

// The triggers.
const (
	ByThreshold Trigger = "threshold"
	ByStall     Trigger = "stall"
	ByResize    Trigger = "resize"
	ByKernel    Trigger = "kernel"
)

// Origin is whose memory ran out.
type Origin string

// The origins.
const (
	FromTask    Origin = "task"
	FromParent  Origin = "parent"
	FromHost    Origin = "host"
	FromUnknown Origin = "unknown"
)

// Cause is the largest part of the memory.
type Cause string

// The causes.
const (
	CauseAnon    Cause = "anon"
	CauseShmem   Cause = "shmem"
	CauseKernel  Cause = "kernel"
	CauseUnknown Cause = "unknown"
)

// Status is the whole file. Nil is unknown, or does not apply.
type Status struct {
	Version  int      `json:"version"`
	ID       string   `json:"id"`
	State    State    `json:"state"`
	Reason   *Reason  `json:"reason"`
	Message  string   `json:"message"`
	ExitCode *int     `json:"exit_code"` // nil only while Running
	Command  []string `json:"command"`
	// Provisional is set in a termination log until the result is known. It remains if the shim is killed.
	Provisional bool `json:"provisional"`
	// Truncated is set when text was truncated to keep the file small.
	Truncated  bool  `json:"truncated"`
	StartedAt  *Time `json:"started_at"`
	FinishedAt *Time `json:"finished_at"`
	// DurationSeconds is the age of a running task.
	DurationSeconds *float64     `json:"duration_seconds"`
	Enforcement     *Enforcement `json:"enforcement"`
	Payload         Payload      `json:"payload"`
	Memory          Memory       `json:"memory"`
	OOM             *OOM         `json:"oom"`
	// Victims lists the last of the VictimCount processes that were terminated under --oom-policy process.
	Victims       []Victim     `json:"oom_victims"`
	VictimCount   int64        `json:"oom_victim_count"`
	Termination   *Termination `json:"ending"`
	CPU           CPU          `json:"cpu"`
	Data          *Data        `json:"data"`
	Hook          *Hook        `json:"hook"`
	ThresholdHook *Hook        `json:"threshold_hook"`
	// Problems lists the shim's errors, such as a cgroup that it could not remove, a sentence each.
	Problems []string `json:"problems"`
}

// Payload is the main process.
type Payload struct {
	PID      *int    `json:"pid"`
	ExitCode *int    `json:"exit_code"`
	Signal   *string `json:"signal"`
	// LeftoverProcesses outlived a main process that exited by itself, and had to be terminated.
	LeftoverProcesses int `json:"leftover_processes"`
}

// Memory is what the task was allowed and what it used.
type Memory struct {
	LimitBytes             *int64 `json:"limit_bytes"`
	ParentLimitBytes       *int64 `json:"parent_limit_bytes"`
	RequestBytes           *int64 `json:"request_bytes"`
	TermAtBytes            *int64 `json:"term_at_bytes"`
	GraceMemoryBytes       *int64 `json:"grace_memory_bytes"`
	UsageBytes             *int64 `json:"use_bytes"` // only while Running
	PeakBytes              *int64 `json:"peak_bytes"`
	PeakUnreclaimableBytes *int64 `json:"peak_unreclaimable_bytes"`
	// SufficientLimitBytes is a limit under which a rerun finishes at about the same speed.
	SufficientLimitBytes *int64   `json:"sufficient_limit_bytes"`
	LeftBehindBytes      *int64   `json:"left_behind_bytes"`
	Pressure             Pressure `json:"pressure"`
	History              *History `json:"history"`
}

// Pressure counts the kernel's reclaim events for the task.
type Pressure struct {
	Low          *int64   `json:"low"`
	Medium       *int64   `json:"medium"`
	Critical     *int64   `json:"critical"`
	StallSeconds *float64 `json:"stall_seconds"`
}

// History is the highest unreclaimable usage in each interval since the start.
type History struct {
	IntervalSeconds float64 `json:"interval_seconds"`
	Bytes           []int64 `json:"bytes"`
}

// OOM describes an OOM termination, at the moment of its trigger.
type OOM struct {
	Trigger Trigger `json:"trigger"`
	Origin  Origin  `json:"origin"`
	Cause   Cause   `json:"cause"`
	// Graceful is set if no process needed SIGKILL.
	Graceful    bool      `json:"graceful"`
	KernelKills int64     `json:"kernel_kills"`
	UsageBytes  *int64    `json:"use_bytes"`
	Breakdown   Breakdown `json:"breakdown"`
	Largest     []Process `json:"largest"`
	Threads     []Thread  `json:"threads"`
	Files       []File    `json:"files"`
	Advice      string    `json:"advice"`
}

// Breakdown is the memory by kind.
type Breakdown struct {
	AnonBytes   *int64 `json:"anon_bytes"`
	ShmemBytes  *int64 `json:"shmem_bytes"`
	CacheBytes  *int64 `json:"cache_bytes"`
	KernelBytes *int64 `json:"kernel_bytes"`
	SwapBytes   *int64 `json:"swap_bytes"`
}

// Process is one of the task's largest processes.
type Process struct {
	PID      int    `json:"pid"`
	Name     string `json:"name"`
	RSSBytes int64  `json:"rss_bytes"`
	// Command is its bounded command line, with spaces between the arguments.
	Command   *string `json:"command"`
	ParentPID *int    `json:"parent_pid"`
}

// Thread is one of the threads that allocated most.
type Thread struct {
	PID  int    `json:"pid"`
	TID  int    `json:"tid"`
	Name string `json:"name"`
}

// File is a file on tmpfs, or a shared memory object.
type File struct {
	Path      string `json:"path"`
	SizeBytes int64  `json:"size_bytes"`
}

// Victim is a process that was terminated for memory while its task went on.
type Victim struct {
	PID       int     `json:"pid"`
	Name      string  `json:"name"`
	RSSBytes  int64   `json:"rss_bytes"`
	AtSeconds float64 `json:"at_seconds"`
	// Graceful is set once it has exited without SIGKILL.
	Graceful bool `json:"graceful"`
}

// Termination is the timeline of a task that the shim terminated, in seconds since its start.
type Termination struct {
	Signal        string   `json:"signal"`
	GraceSeconds  float64  `json:"grace_seconds"`
	SignalSeconds float64  `json:"signal_seconds"`
	KillSeconds   *float64 `json:"kill_seconds"` // when the shim sent SIGKILL
	ExitSeconds   *float64 `json:"gone_seconds"` // when the last process exited
	// GraceMemoryUsedBytes is the highest unreclaimable usage above the limit.
	GraceMemoryUsedBytes int64 `json:"grace_memory_used_bytes"`
	// ThrottledSeconds is how long any thread was suspended.
	ThrottledSeconds float64 `json:"throttled_seconds"`
}

// CPU is the processor time of all the task's processes.
type CPU struct {
	UserSeconds      *float64 `json:"user_seconds"`
	SystemSeconds    *float64 `json:"system_seconds"`
	ThrottledSeconds *float64 `json:"throttled_seconds"`
}

// Data refers to the payload's result. SizeBytes is nil unless that is a regular
// file which the payload's user can read.
type Data struct {
	Path      string `json:"path"`
	SizeBytes *int64 `json:"size_bytes"`
}

// Hook is the result of the --on-exit or the --on-threshold command.
type Hook struct {
	ExitCode *int `json:"exit_code"`
	TimedOut bool `json:"timed_out"`
}

// Time is written in UTC, to the millisecond.
type Time struct{ time.Time }

// NewTime truncates t to the stored precision, so that a status is equal before and after it is stored.
func NewTime(t time.Time) *Time { return &Time{t.Truncate(time.Millisecond)} }

// MarshalJSON keeps trailing zeros, so that times sort as text.
func (t Time) MarshalJSON() ([]byte, error) {
	return t.UTC().AppendFormat(nil, `"2006-01-02T15:04:05.000Z"`), nil
}

// Seconds converts a duration for the file, to the millisecond.
func Seconds(d time.Duration) float64 {
	return float64(d.Round(time.Millisecond).Milliseconds()) / 1000
}

// FormatDuration rounds d for display: "12 ms", "1.5 s", "1m30s".
func FormatDuration(d time.Duration) string {
	if d < 100*time.Millisecond {
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	if d >= time.Minute {
		return d.Round(time.Second).String()
	}
	return strings.TrimSuffix(strconv.FormatFloat(d.Seconds(), 'f', 1, 64), ".0") + " s"
}

// EffectiveLimitBytes returns the lower of LimitBytes and ParentLimitBytes, or nil if neither is set.
func (m Memory) EffectiveLimitBytes() *int64 {
	if m.LimitBytes == nil || m.ParentLimitBytes != nil && *m.ParentLimitBytes < *m.LimitBytes {
		return m.ParentLimitBytes
	}
	return m.LimitBytes
}
