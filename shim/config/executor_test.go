package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/oomshim/oomshim/limits"
)

func parseCommandLine(t *testing.T, args ...string) *Source {
	t.Helper()
	source, flags := &Source{}, pflag.NewFlagSet("test", pflag.ContinueOnError)
	source.AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	source.Command = flags.Args()
	return source
}

func loadDefaults(t *testing.T, args ...string) *ExecutorDefaults {
	t.Helper()
	defaults, err := parseCommandLine(t, args...).LoadExecutorDefaults()
	if err != nil {
		t.Fatal(err)
	}
	return defaults
}

// loadInvokedTask returns the task that oomshim run would load from the invocation.
func loadInvokedTask(t *testing.T, defaults *ExecutorDefaults, taskInfo, spec string) Task {
	t.Helper()
	invocation, err := defaults.BuildInvocation([]byte(taskInfo), []byte(spec))
	if err != nil {
		t.Fatal(err)
	}
	if slices.ContainsFunc(invocation.Flags, func(flag string) bool { return strings.Contains(flag, "hunter2") }) {
		t.Errorf("an environment value is on the command line: %q", invocation.Flags)
	}
	task, err := parseCommandLine(t, invocation.Flags...).buildTask(invocation.Stdin)
	if err != nil || task.Grace != invocation.Grace {
		t.Fatalf("grace %s, expected %s: %v", task.Grace, invocation.Grace, err)
	}
	return task
}

func TestResourcesOverrideDataWhichOverridesFlags(t *testing.T) {
	defaults := loadDefaults(t, "-m", "1G", "--grace", "1s", "--pids", "10", "--timeout", "1h", "-q", "--env", "A=flag", "--", "default")
	actual := loadInvokedTask(t, defaults,
		`{"task_id": {"value": "-- a"}, `+mem64+`, "kill_policy": {"grace_period": {"nanoseconds": 3000000000}},
		  "executor": {"command": {"value": "executor", "uris": [{"value": "a.tgz"}]}, `+mem64+`}}`,
		`{"id": "other", "command": ["app", ""], "memory": "2G", "memory_request": "1G", "grace": 2, "pids": 20, "env": {"A": "hunter2"}}`)
	expected := NewDefaultTask()
	expected.ID, expected.Program, expected.Command, expected.Env = "-- a", "app", []string{"app", ""}, []string{"A=flag", "A=hunter2"}
	expected.Limits = limits.Limits{Memory: 64 * limits.MiB, Request: 64 * limits.MiB, Pids: 20}
	expected.Grace, expected.Timeout, expected.Quiet = 3*time.Second, time.Hour, true
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual %+v\nexpected %+v", actual, expected)
	}
}

func TestCommandComesFromTheTaskThenDataThenTheExecutor(t *testing.T) {
	const withCommand, spec = `{"command": {"shell": false, "value": "/bin/busybox", "arguments": ["ls"]}}`, `{"command": ["data"]}`
	defaults := loadDefaults(t, "--spec", "../../testdata/specs/report.json", "executor")
	for _, c := range []struct{ taskInfo, spec, program, argument string }{
		{withCommand, spec, "/bin/busybox", "ls"}, {`{}`, spec, "data", "data"}, {`{}`, "", "executor", "executor"},
	} {
		actual := loadInvokedTask(t, defaults, c.taskInfo, c.spec)
		if actual.Program != c.program || !slices.Equal(actual.Command, []string{c.argument}) || actual.Timeout != 90*time.Second {
			t.Errorf("%+v: actual %+v", c, actual)
		}
	}
}

func TestRequestsAndCPUsAreLeftToTheAgentWithoutTaskCgroups(t *testing.T) {
	defaults := loadDefaults(t, "true")
	defaults.NoTaskCgroups = true
	actual := loadInvokedTask(t, defaults, `{"resources": [{"name": "cpus", "scalar": {"value": 1}}, {"name": "mem", "scalar": {"value": 32}}], "limits": {"mem": 64}}`, "")
	if actual.Limits != (limits.Limits{Memory: 64 * limits.MiB}) {
		t.Errorf("actual %+v", actual.Limits)
	}
}

func TestInvalidExecutorTasksAreRejectedWithTheCause(t *testing.T) {
	for spec, cause := range map[string]string{
		`{"parent": "/"}`: "parent cannot be set", `{"status": "/etc/passwd"}`: "status cannot be set", `{"enforce": "sampled"}`: "enforce cannot be set",
		`{"propagate_oom": "always"}`: "propagate_oom cannot be set",
		`{"grace_memory": "auto"}`:    "grace_memory cannot be set", `{"memroy": "1G"}`: `the nearest is "memory"`, `{"grace": "soon"}`: "expected a duration",
		`{"command": ["a"], "term_at": "1G"}`: "above the limit", `{"command": ["a"], "cwd": "/dev/null"}`: "--cwd", `{}`: "no command to run",
		`{"command": ["` + strings.Repeat("a", 1<<20) + `"]}`: "maximum of 1 MiB",
	} {
		_, err := loadDefaults(t).BuildInvocation([]byte(`{`+mem64+`}`), []byte(spec))
		expectError(t, spec, err, cause)
	}
}

func TestInvalidExecutorFlagsAreRejected(t *testing.T) {
	for flag, cause := range map[string]string{
		"--status=s.json": "--status is unsupported", "--id=a": "--id is unsupported", "--watch": "--watch is unsupported",
		"--mesos=../../testdata/specs/mesos-task.json": "--mesos is unsupported", "--grace=soon": "expected a duration", "--spec=missing": "no such file",
	} {
		_, err := parseCommandLine(t, flag).LoadExecutorDefaults()
		expectError(t, flag, err, cause)
	}
}
