package config

import (
	"strings"

	"github.com/oomshim/oomshim/signals"
)

// Group is a heading in the help.
type Group string

// The groups, in the order of the help.
const (
	GroupLimits      Group = "Limits"
	GroupEnding      Group = "Termination"
	GroupDiagnostics Group = "Diagnostics"
	GroupResults     Group = "Results"
	GroupTask        Group = "The task"
	GroupPlace       Group = "Enforcement"
)

// Setting is one flag of run, and the spec key of the same name.
type Setting struct {
	Name, Short, Default, Help string
	Arg                        string // the value's placeholder in the help; empty for a boolean flag
	Group                      Group

	set func(*Task, string) error // nil for the flags that name a settings file
}

// Key returns the setting's name in a spec.
func (s *Setting) Key() string { return strings.ReplaceAll(s.Name, "-", "_") }

// Settings declares every setting once.
var Settings = []Setting{
	{Name: "memory", Short: "m", Arg: "SIZE", Group: GroupLimits, Help: `hard memory limit, such as 512M or 1.5G; "unlimited" only measures`,
		set: func(t *Task, v string) error { return parseInto(&t.Limits.Memory, parseLimit, v) }},
	{Name: "memory-request", Arg: "SIZE", Group: GroupLimits, Help: "memory guaranteed to the task (default: the limit)",
		set: func(t *Task, v string) error { return parseInto(&t.Limits.Request, parseLimit, v) }},
	{Name: "swap", Arg: "SIZE", Default: "0", Group: GroupLimits, Help: "swap allowed in addition to the limit",
		set: func(t *Task, v string) error { return parseInto(&t.Limits.Swap, parseSwap, v) }},
	{Name: "cpus", Arg: "N", Group: GroupLimits, Help: "CPU quota, in cores",
		set: func(t *Task, v string) error { return parseInto(&t.Limits.CPUs, newCoreParser(0.01), v) }},
	{Name: "cpu-request", Arg: "N", Group: GroupLimits, Help: "CPU weight, in cores",
		set: func(t *Task, v string) error { return parseInto(&t.Limits.CPURequest, newCoreParser(0.001), v) }},
	{Name: "pids", Arg: "N", Group: GroupLimits, Help: "maximum number of processes and threads",
		set: func(t *Task, v string) error { return parseInto(&t.Limits.Pids, parsePids, v) }},

	{Name: "term-at", Arg: "SIZE|N%|off", Group: GroupEnding, Help: "usage at which the task gets SIGTERM (default: 90% of the limit, or 98% with no handler)",
		set: func(t *Task, v string) error { return parseInto(&t.Limits.TermAt, parseTermAt, v) }},
	{Name: "term-stall", Arg: "N%", Group: GroupEnding, Help: "also terminate a task that is stalled on memory for this fraction of its time",
		set: func(t *Task, v string) error { return parseInto(&t.StallFraction, parsePercent, v) }},
	{Name: "term-stall-for", Arg: "D", Default: "30s", Group: GroupEnding, Help: "minimum duration of that stall",
		set: func(t *Task, v string) error { return parseInto(&t.StallDuration, parsePositiveDuration, v) }},
	{Name: "timeout", Arg: "D", Group: GroupEnding, Help: "terminate the task after this duration, such as 90s or 1h30m",
		set: func(t *Task, v string) error { return parseInto(&t.Timeout, ParseDuration, v) }},
	{Name: "grace", Short: "g", Arg: "D", Default: "8s", Group: GroupEnding, Help: "grace period from SIGTERM to SIGKILL",
		set: func(t *Task, v string) error { return parseInto(&t.Grace, ParseDuration, v) }},
	{Name: "grace-memory", Arg: "SIZE|N%|auto", Default: "0", Group: GroupEnding, Help: "memory above the limit for a graceful shutdown, which lets the task use its whole limit",
		set: func(t *Task, v string) error { return parseInto(&t.GraceMemory, parseGraceMemory, v) }},
	{Name: "term-signal", Arg: "SIG", Default: "TERM", Group: GroupEnding, Help: "termination signal",
		set: func(t *Task, v string) error { return parseInto(&t.TermSignal, signals.ParseCatchableSignal, v) }},
	{Name: "term-main-only", Group: GroupEnding, Help: "send the termination signal to the main process only",
		set: func(t *Task, v string) error { return parseInto(&t.MainOnly, parseBool, v) }},
	{Name: "oom-policy", Arg: "task|process", Default: string(OOMPolicyTask), Group: GroupEnding, Help: "what to terminate at the threshold: the task, or only its largest process",
		set: func(t *Task, v string) error { return parseInto(&t.OOMPolicy, parseOOMPolicy, v) }},
	{Name: "leftover-timeout", Arg: "D", Default: "10m", Group: GroupEnding, Help: "longest wait for processes that still work after the main process has exited",
		set: func(t *Task, v string) error { return parseInto(&t.LeftoverTimeout, ParseDuration, v) }},

	{Name: "on-threshold", Arg: "CMD", Group: GroupDiagnostics, Help: "shell command to run at the threshold, before SIGTERM, such as a heap dump of $OOMSHIM_LARGEST_PID",
		set: func(t *Task, v string) error { return parseInto(&t.ThresholdHook, parseString, v) }},
	{Name: "on-threshold-timeout", Arg: "D", Default: "30s", Group: GroupDiagnostics, Help: "timeout of the --on-threshold command",
		set: func(t *Task, v string) error { return parseInto(&t.ThresholdHookTimeout, parsePositiveDuration, v) }},
	{Name: "warn-at", Arg: "SIZE|N%", Group: GroupDiagnostics, Help: "usage at which to print a warning; the task goes on",
		set: func(t *Task, v string) error { return parseInto(&t.WarnAt, parseWarnAt, v) }},
	{Name: "warn-signal", Arg: "SIG", Group: GroupDiagnostics, Help: "signal for the main process at each warning",
		set: func(t *Task, v string) error { return parseInto(&t.WarnSignal, signals.ParseCatchableSignal, v) }},

	{Name: "status", Short: "s", Arg: "FILE", Group: GroupResults, Help: "write the status to this file, as JSON",
		set: func(t *Task, v string) error { return parseInto(&t.Status, parseNonEmpty, v) }},
	{Name: "id", Arg: "ID", Group: GroupResults, Help: "task id in the status (default: generated)",
		set: func(t *Task, v string) error { return parseInto(&t.ID, parseString, v) }},
	{Name: "data", Arg: "FILE", Group: GroupResults, Help: "result file that the payload writes; the status refers to it",
		set: func(t *Task, v string) error { return parseInto(&t.Data, parseNonEmpty, v) }},
	{Name: "events", Arg: "FILE", Group: GroupResults, Help: "append the task's events to this file, as JSON lines",
		set: func(t *Task, v string) error { return parseInto(&t.Events, parseNonEmpty, v) }},
	{Name: "on-exit", Arg: "CMD", Group: GroupResults, Help: "shell command to run after the task, whatever its result",
		set: func(t *Task, v string) error { return parseInto(&t.Hook, parseString, v) }},
	{Name: "on-exit-timeout", Arg: "D", Default: "10s", Group: GroupResults, Help: "timeout of the --on-exit command",
		set: func(t *Task, v string) error { return parseInto(&t.HookTimeout, parsePositiveDuration, v) }},
	{Name: "quiet", Short: "q", Group: GroupResults, Help: "print no report on stderr",
		set: func(t *Task, v string) error { return setExclusive(&t.Quiet, &t.Verbose, v) }},
	{Name: "verbose", Short: "v", Group: GroupResults, Help: "log each step, and print the report on success too",
		set: func(t *Task, v string) error { return setExclusive(&t.Verbose, &t.Quiet, v) }},

	{Name: "spec", Arg: "FILE|-", Group: GroupTask, Help: "read the settings from JSON; flags override them"},
	{Name: "mesos", Arg: "FILE|-", Group: GroupTask, Help: "read the settings from a Mesos TaskInfo or task group"},
	{Name: "watch", Group: GroupTask, Help: "reload the limits from the --spec or --mesos file while the task runs",
		set: func(t *Task, v string) error { return parseInto(&t.Watch, parseBool, v) }},
	{Name: "user", Arg: "U[:G]", Group: GroupTask, Help: "run the payload and the hook as this user",
		set: func(t *Task, v string) error { return parseInto(&t.userName, parseNonEmpty, v) }},
	{Name: "cwd", Arg: "DIR", Group: GroupTask, Help: "working directory of the payload and the hook",
		set: func(t *Task, v string) error { return parseInto(&t.Cwd, parseNonEmpty, v) }},
	{Name: "env", Arg: "K=V", Group: GroupTask, Help: "set an environment variable; may be repeated", set: addEnv},

	{Name: "enforce", Arg: "auto|cgroup|sampled", Default: string(Auto), Group: GroupPlace, Help: "how the limit is enforced",
		set: func(t *Task, v string) error { return parseInto(&t.Enforce, parseMode, v) }},
	{Name: "parent", Arg: "CGROUP", Group: GroupPlace, Help: "parent of the task's cgroup (default: the caller's cgroup)",
		set: func(t *Task, v string) error { return parseInto(&t.Parent, parseNonEmpty, v) }},
	{Name: "propagate-oom", Arg: "auto|always|never", Default: string(PropagateAuto), Group: GroupPlace, Help: "after a termination for an inherited limit, cause an OOM kill so that Docker or Kubernetes reports OOMKilled",
		set: func(t *Task, v string) error { return parseInto(&t.PropagateOOM, parsePropagateOOM, v) }},
}

// findSetting returns the setting with the spec key, or nil.
func findSetting(key string) *Setting {
	for i := range Settings {
		if setting := &Settings[i]; setting.set != nil && len(setting.Name) == len(key) && setting.Key() == key { // Key allocates
			return setting
		}
	}
	return nil
}

func parseInto[T any](field *T, parse func(string) (T, error), text string) (err error) {
	*field, err = parse(text)
	return err
}

// setExclusive parses text into flag, and clears opposite if flag is then true.
func setExclusive(flag, opposite *bool, text string) error {
	err := parseInto(flag, parseBool, text)
	*opposite = *opposite && !*flag
	return err
}
