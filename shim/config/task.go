// Package config converts flags, a JSON spec or a Mesos description to one validated Task.
package config

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/oomshim/oomshim/limits"
)

// Mode selects the kinds of enforcement that a task accepts.
type Mode string

// The values of --enforce.
const (
	Auto    Mode = "auto"
	Cgroup  Mode = "cgroup"
	Sampled Mode = "sampled"
)

// OOMPolicy is what is terminated at the threshold.
type OOMPolicy string

// The values of --oom-policy.
const (
	OOMPolicyTask    OOMPolicy = "task"
	OOMPolicyProcess OOMPolicy = "process"
)

// PropagateOOM is when an OOM termination for an inherited limit is followed by a kernel OOM kill.
type PropagateOOM string

// The values of --propagate-oom.
const (
	PropagateAuto   PropagateOOM = "auto"
	PropagateAlways PropagateOOM = "always"
	PropagateNever  PropagateOOM = "never"
)

// Task is the configuration of one run. An empty string is an unset field.
type Task struct {
	ID      string
	Command []string
	Program string   // the executable, if it differs from Command[0]
	Env     []string // NAME=VALUE entries to add to the shim's environment; the last for a name wins
	Cwd     string
	User    *User

	Limits  limits.Limits
	Enforce Mode
	Parent  string
	Watch   bool

	PropagateOOM PropagateOOM

	Grace, Timeout  time.Duration // a zero Timeout disables the timeout
	TermSignal      syscall.Signal
	MainOnly        bool
	StallFraction   float64 // zero disables stall detection
	StallDuration   time.Duration
	GraceMemory     limits.GraceMemory
	OOMPolicy       OOMPolicy
	LeftoverTimeout time.Duration

	WarnAt               limits.TermAt // zero disables the warning
	WarnSignal           syscall.Signal
	ThresholdHook        string
	ThresholdHookTimeout time.Duration
	// HasExplicitID is set unless ID was generated.
	HasExplicitID bool

	Status, Data, Events string
	Hook                 string
	HookTimeout          time.Duration
	Quiet, Verbose       bool

	userName string
}

// NewDefaultTask returns a task with the default of every setting.
func NewDefaultTask() (t Task) {
	for _, setting := range Settings {
		if setting.Default != "" {
			_ = setting.set(&t, setting.Default)
		}
	}
	return t
}

// Environ returns the environment of the payload and the hook, with one entry for each name.
func (t Task) Environ() []string {
	entries := os.Environ()
	if t.User != nil {
		entries = append(entries, t.User.Env...)
	}
	if t.Cwd != "" {
		entries = append(entries, "PWD="+resolveWorkingDirectory(t.Cwd))
	}
	entries = append(entries, t.Env...)

	env, indexByName := make([]string, 0, len(entries)), make(map[string]int, len(entries))
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry, "=")
		if index, found := indexByName[name]; found {
			env[index] = entry
			continue
		}
		indexByName[name] = len(env)
		env = append(env, entry)
	}
	return env
}

// resolveWorkingDirectory returns an absolute path of dir. Symbolic links are resolved
// only if dir contains "..", which chdir(2) applies to a link's target.
func resolveWorkingDirectory(dir string) string {
	if !strings.Contains(dir, "..") {
		absolute, _ := filepath.Abs(dir)
		return cmp.Or(absolute, dir)
	}
	if current, err := os.Getwd(); err == nil && !filepath.IsAbs(dir) {
		dir = current + "/" + dir
	}
	resolved, _ := filepath.EvalSymlinks(dir)
	return cmp.Or(resolved, dir)
}
