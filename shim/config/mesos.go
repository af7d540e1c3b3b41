package config

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// mesosInfo has the relevant fields of a TaskInfo, an ExecutorInfo, a TaskGroupInfo and {executor, task_group}.
// unmarshalObject ignores case and underscores in keys, so task_id and taskId both match TaskID.
type mesosInfo struct {
	TaskID, ExecutorID struct{ Value string }
	Resources          []struct {
		Name   string
		Scalar jsontext.Value
	}
	Limits                                 map[string]jsontext.Value
	Container                              mesosContainer
	Type                                   string      // of an executor
	Tasks                                  []mesosInfo // of a TaskGroupInfo
	Command                                *mesosCommand
	Executor                               *mesosInfo
	TaskGroup                              *mesosInfo
	KillPolicy                             struct{ GracePeriod *mesosDuration }
	ShutdownGracePeriod, MaxCompletionTime *mesosDuration
}

type mesosDuration struct{ Nanoseconds jsontext.Value }

type mesosContainer struct {
	Type      string
	LinuxInfo struct {
		ShareCgroups bool                      // either value is accepted: the task always has its own limit
		Other        map[string]jsontext.Value `json:",embed"`
	}
	Other map[string]jsontext.Value `json:",embed"`
}

type mesosCommand struct {
	Value, User     string
	Shell           *bool
	Arguments, Argv []string // the agent's and the master's state endpoints use argv
	URIs            []jsontext.Value
	Environment     struct{ Variables []mesosVariable }
}

type mesosVariable struct {
	Name, Type, Value string
	Secret            *jsontext.Value
}

func (l *layer) parseMesos(text []byte) error {
	var root mesosInfo
	if err := unmarshalObject(text, &root); err != nil {
		return err
	}
	if root.Tasks != nil && root.TaskGroup == nil {
		root.TaskGroup = &mesosInfo{Tasks: root.Tasks}
	}
	executor := cmp.Or(root.Executor, &mesosInfo{Type: "DEFAULT"})
	if root.TaskGroup != nil && len(root.TaskGroup.Tasks) == 1 && executor.Type == "DEFAULT" && executor.Command == nil {
		// The shim replaces the default executor, and needs none of its resources.
		return cmp.Or(l.addMesosTask(root.TaskGroup.Tasks[0]), executor.validateIsolation())
	}
	l.add("id", "task_id", cmp.Or(root.TaskID.Value, executor.ExecutorID.Value, root.ExecutorID.Value))
	switch {
	case root.Resources == nil && root.Limits == nil && root.Command == nil && root.Executor == nil && root.TaskGroup == nil:
		return errors.New("no resources, command or executor; give one TaskInfo, or {executor, task_group}, as the top-level object")
	case root.TaskGroup != nil && root.Executor == nil:
		return fmt.Errorf("a group of %d tasks requires an executor with the command to run; to run each task's own command, use oomshim-mesos-executor", len(root.TaskGroup.Tasks))
	case root.Command != nil && root.Executor != nil:
		return errors.New("both a command and an executor are set; remove one")
	}
	parts := append([]mesosInfo{root, *executor}, cmp.Or(root.TaskGroup, &mesosInfo{}).Tasks...)
	return l.addMesosParts(parts, cmp.Or(root.Command, executor.Command))
}

// addMesosTask adds the settings of task alone, without those of its executor.
func (l *layer) addMesosTask(task mesosInfo) error {
	l.add("id", "task_id", task.TaskID.Value)
	return l.addMesosParts([]mesosInfo{task}, task.Command)
}

// addMesosParts adds command, and the combined resources and durations of parts.
func (l *layer) addMesosParts(parts []mesosInfo, command *mesosCommand) error {
	for _, part := range parts {
		if err := cmp.Or(part.validateIsolation(), part.validateResourceNames()); err != nil {
			return err
		}
	}
	return cmp.Or(l.addMesosCommand(command), l.addMesosResource(parts, "mem"), l.addMesosResource(parts, "cpus"), l.addMesosDurations(parts))
}

// validateIsolation rejects the features that only a Mesos agent provides.
func (m mesosInfo) validateIsolation() error {
	if cmp.Or(m.Container.Type, "MESOS") != "MESOS" || hasNonEmptyMember(m.Container.Other) || hasNonEmptyMember(m.Container.LinuxInfo.Other) {
		return errors.New("container: oomshim provides no container image, volumes or isolation; remove it, or run oomshim inside the container")
	}
	command := cmp.Or(m.Command, &mesosCommand{})
	if len(command.URIs) > 0 {
		return errors.New("command.uris: oomshim fetches no URIs; fetch them first, and remove the list")
	}
	for _, variable := range command.Environment.Variables {
		if variable.Secret != nil || variable.Type == "SECRET" {
			return fmt.Errorf("variable %.80q is a secret, which oomshim cannot resolve; pass its value in the environment, and remove the entry", variable.Name)
		}
	}
	return nil
}

func hasNonEmptyMember(object map[string]jsontext.Value) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(object)), func(value jsontext.Value) bool {
		return !slices.Contains([]string{"{}", "[]", "null"}, strings.Join(strings.Fields(string(value)), ""))
	})
}

// validateResourceNames rejects a missing name or a misspelling of mem or cpus, which would be ignored and change the limit.
func (m mesosInfo) validateResourceNames() error {
	names := slices.Sorted(maps.Keys(m.Limits))
	for _, resource := range m.Resources {
		names = append(names, resource.Name)
	}
	for _, name := range names {
		if strings.TrimSpace(name) == "" {
			return errors.New(`a resource or limit has no name; give one, such as "mem" or "cpus"`)
		}
		if name != "mem" && name != "cpus" && equalsAnyFold(strings.Trim(name, "."), "mem", "memory", "cpus", "cpu") {
			return fmt.Errorf(`unknown resource name %.80q; use exactly "mem" or "cpus"`, name)
		}
	}
	return nil
}

func (l *layer) addMesosCommand(command *mesosCommand) (firstErr error) {
	switch {
	case command == nil: // the command line may provide one
		return nil
	case command.Value == "":
	case command.Shell == nil || *command.Shell:
		l.command = []string{"/bin/sh", "-c", command.Value}
	case len(command.Arguments) > 0 && len(command.Argv) > 0:
		return errors.New("both command.arguments and command.argv are set; remove one")
	case len(command.Arguments)+len(command.Argv) == 0:
		l.command = []string{command.Value}
	default:
		l.program, l.command = command.Value, slices.Concat(command.Arguments, command.Argv)
	}
	if command.User != "" {
		l.add("user", "command.user", command.User)
	}
	for _, variable := range command.Environment.Variables {
		firstErr = cmp.Or(firstErr, l.addVariable("env", variable.Name, variable.Value))
	}
	return firstErr
}
