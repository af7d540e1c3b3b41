package config

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	// ExecutorOwnedKeys are the flags of run that the Mesos executor rejects.
	ExecutorOwnedKeys = []string{"status", "id", "mesos", "watch"}
	// operatorKeys are the settings that the spec in a task's data must not set.
	operatorKeys = []string{"parent", "status", "enforce", "grace_memory", "watch", "propagate_oom"}
	// cgroupKeys are the settings from Mesos resources that require the task's own cgroup.
	cgroupKeys = []string{"memory_request", "cpus", "cpu_request"}
)

// ExecutorDefaults are the settings that the Mesos executor applies to every task.
type ExecutorDefaults struct {
	Enforce Mode
	Parent  string
	// NoTaskCgroups leaves CPU resources and memory requests to the agent, which applies them to the container.
	NoTaskCgroups bool

	layers []*layer
}

// Invocation is the input of one oomshim run.
type Invocation struct {
	Flags []string
	Stdin []byte // the command and the environment, which other users must not see in /proc/PID/cmdline
	Grace time.Duration
}

// LoadExecutorDefaults validates s as the command line of the Mesos executor.
func (s *Source) LoadExecutorDefaults() (*ExecutorDefaults, error) {
	if label, found := findLabel(slices.Concat(s.files, s.flags), ExecutorOwnedKeys); found {
		return nil, fmt.Errorf("%s is unsupported: the executor sets each task's id, status path and resources; omit it", label)
	}
	var layers []*layer
	for _, file := range s.files {
		data, err := ReadFile(file.text)
		if err != nil {
			return nil, err
		}
		parsed, err := parseLayer(file.setting.Name, data)
		if err != nil {
			return nil, fmt.Errorf("parse %s: %w", formatPath(file.text), err)
		}
		layers = append(layers, parsed)
	}
	layers = append(layers, &layer{assignments: s.flags, command: s.Command})
	t, err := mergeLayers(layers)
	return &ExecutorDefaults{Enforce: t.Enforce, Parent: t.Parent, layers: layers}, err
}

// BuildInvocation merges the defaults, spec and the JSON TaskInfo, in increasing precedence.
// spec is the task's data, or nil. The TaskInfo's executor is ignored.
func (d *ExecutorDefaults) BuildInvocation(taskInfo, spec []byte) (Invocation, error) {
	dataLayer, err := parseDataLayer(spec)
	if err != nil {
		return Invocation{}, fmt.Errorf("parse the spec in data: %w", err)
	}
	taskLayer, err := d.parseTaskLayer(taskInfo)
	if err != nil {
		return Invocation{}, fmt.Errorf("parse TaskInfo: %w", err)
	}
	layers := slices.Concat(d.layers, []*layer{dataLayer, taskLayer})
	t, err := mergeLayers(layers)
	switch {
	case err != nil:
		return Invocation{}, err
	case len(t.Command) == 0:
		return Invocation{}, errors.New(`no command to run; put a JSON spec such as {"command": ["./app"]} in the task's data, or give the executor a COMMAND`)
	}
	if err := new(Source).validateTask(&t); err != nil {
		return Invocation{}, err
	}
	return newInvocation(t, layers)
}

// IsSpecPrefix reports whether data that starts with prefix can be a spec, which is a JSON object.
func IsSpecPrefix(prefix []byte) bool {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), prefix)
	text = bytes.TrimSpace(text)
	return len(text) == 0 || text[0] == '{'
}

func parseDataLayer(spec []byte) (*layer, error) {
	if len(spec) == 0 {
		return &layer{}, nil
	}
	l, err := parseLayer("spec", spec)
	if label, found := findLabel(l.assignments, operatorKeys); found {
		return nil, fmt.Errorf("%s cannot be set by a task; remove the key", label)
	}
	return l, err
}

func (d *ExecutorDefaults) parseTaskLayer(taskInfo []byte) (*layer, error) {
	text, err := decodeText(taskInfo)
	if err != nil {
		return nil, err
	}
	var task mesosInfo
	if err := unmarshalObject(text, &task); err != nil {
		return nil, err
	}
	l := &layer{}
	if err := l.addMesosTask(task); err != nil {
		return nil, err
	}
	// The reader omits a request that equals the limit. Here it must override a request in a lower layer.
	if index := slices.IndexFunc(l.assignments, func(a assignment) bool { return a.setting.Name == "memory" }); index >= 0 {
		limit := l.assignments[index]
		l.assignments = slices.Insert(l.assignments, index+1, assignment{findSetting("memory_request"), limit.label, limit.text})
	}
	if d.NoTaskCgroups {
		l.assignments = slices.DeleteFunc(l.assignments, func(a assignment) bool { return slices.Contains(cgroupKeys, a.setting.Key()) })
	}
	return l, nil
}

// findLabel returns the label of the first assignment to one of keys.
func findLabel(assignments []assignment, keys []string) (label string, found bool) {
	for _, a := range assignments {
		if slices.Contains(keys, a.setting.Key()) {
			return a.label, true
		}
	}
	return "", false
}

func mergeLayers(layers []*layer) (Task, error) {
	t := NewDefaultTask()
	var firstErr error
	for _, l := range layers {
		firstErr = cmp.Or(firstErr, l.applyTo(&t))
	}
	return t, cmp.Or(firstErr, t.Limits.Validate())
}

// newInvocation encodes t, the result of merging layers. The command goes in a Mesos
// description, which unlike a spec can have a program that differs from argv[0].
func newInvocation(t Task, layers []*layer) (Invocation, error) {
	flags := []string{"--mesos=-"}
	for _, l := range layers {
		for _, a := range l.assignments {
			if a.setting.Name != "env" {
				flags = append(flags, "--"+a.setting.Name+"="+a.text)
			}
		}
	}
	command := mesosCommand{Value: cmp.Or(t.Program, t.Command[0]), Shell: new(false), Arguments: t.Command}
	for _, entry := range t.Env {
		name, value, _ := strings.Cut(entry, "=")
		command.Environment.Variables = append(command.Environment.Variables, mesosVariable{Name: name, Value: value})
	}
	stdin, err := json.Marshal(mesosInfo{Command: &command}, json.OmitZeroStructFields(true))
	switch {
	case err != nil:
		return Invocation{}, fmt.Errorf("encode the command and its environment: %w", err)
	case len(stdin) > int(maxFileSize):
		return Invocation{}, fmt.Errorf("the command and its environment are larger than the maximum of %s; pass large input in a file", maxFileSize)
	}
	return Invocation{Flags: flags, Stdin: stdin, Grace: t.Grace}, nil
}
