package config

import (
	"slices"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
)

const (
	commandTrue = `"command": {"value": "true"}`
	mem64       = `"resources": [{"name": "mem", "scalar": {"value": 64}}]`
)

func TestMesosLimitIsTheSumOfItsParts(t *testing.T) {
	const mib = limits.MiB
	for content, expected := range map[string]limits.Limits{
		readSample(t, "mesos-task.json"):                                     {Memory: 192 * mib, Request: 96 * mib},
		readSample(t, "mesos-executor.json"):                                 {Memory: 128 * mib},
		readSample(t, "mesos-group.json"):                                    {Memory: 192 * mib},
		`{` + commandTrue + `,` + mem64 + `, "limits": {"mem": 100.5}}`:      {Memory: 201 * mib / 2, Request: 64 * mib},
		`{` + commandTrue + `,` + mem64 + `, "limits": {"mem": "Infinity"}}`: {Memory: limits.Unlimited, Request: 64 * mib},
		`{` + commandTrue + `, "resources": [{"name": "cpus", "scalar": {"value": 0.1}}, {"name": "cpus", "scalar": {"value": 0.2}}]}`: {CPUs: 0.3, CPURequest: 0.3},
		`{"executor": {` + commandTrue + `,` + mem64 + `}, "taskGroup": {"tasks": [{` + mem64 + `}]}}`:                                 {Memory: 128 * mib},
		`{` + commandTrue + `,` + mem64 + `, "container": {"type": "MESOS", "mesos": { }}}`:                                            {Memory: 64 * mib},
	} {
		if actual, err := loadTask(t, "mesos", content); err != nil || actual.Limits != expected {
			t.Errorf("%s: actual %+v, %v", content, actual.Limits, err)
		}
	}
}

func TestMesosCommandUsesAShellByDefault(t *testing.T) {
	actual, err := loadTask(t, "mesos", readSample(t, "mesos-task.json"))
	if err != nil || actual.ID != "api.3" || !slices.Equal(actual.Command, []string{"/bin/sh", "-c", `echo "port $PORT"`}) || !slices.Equal(actual.Env, []string{"PORT=8080"}) {
		t.Errorf("actual %+v, %v", actual, err)
	}
	actual, err = loadTask(t, "mesos", `{"command": {"shell": false, "value": "/bin/busybox", "arguments": ["ls", "{\"taskId\": 1}"]}}`)
	if err != nil || actual.Program != "/bin/busybox" || !slices.Equal(actual.Command, []string{"ls", `{"taskId": 1}`}) {
		t.Errorf("actual %+v, %v", actual, err)
	}
}

func TestMesosGroupTakesTheMaxGracePeriodAndTheMinTimeout(t *testing.T) {
	actual, err := loadTask(t, "mesos", `{"executor": {`+commandTrue+`}, "task_group": {"tasks": [
		{"killPolicy": {"gracePeriod": {"nanoseconds": "3000000000"}}, "maxCompletionTime": {"nanoseconds": 5e9}},
		{"kill_policy": {"grace_period": {"nanoseconds": 1000000000}}, "max_completion_time": {"nanoseconds": 9e9}}]}}`)
	if err != nil || actual.Grace != 3*time.Second || actual.Timeout != 5*time.Second {
		t.Errorf("actual %v and %v, %v", actual.Grace, actual.Timeout, err)
	}
}

func TestMesosGroupOfOneTaskRunsThatTask(t *testing.T) {
	const tasks = `"tasks": [{"task_id": {"value": "only"}, ` + commandTrue + `, ` + mem64 + `, "limits": {"mem": 96},
		"container": {"type": "MESOS", "linux_info": {"share_cgroups": false}}}]`
	for _, content := range []string{
		`{` + tasks + `}`,
		`{"task_group": {` + tasks + `}}`,
		`{"executor": {"type": "DEFAULT", "executor_id": {"value": "pod"}, ` + mem64 + `}, "task_group": {` + tasks + `}}`,
	} {
		actual, err := loadTask(t, "mesos", content)
		if err != nil || actual.ID != "only" || !slices.Contains(actual.Command, "true") || actual.Limits != (limits.Limits{Memory: 96 * limits.MiB, Request: 64 * limits.MiB}) {
			t.Errorf("%s: actual %+v, %v", content, actual, err)
		}
	}
}

func TestMesosAlternativeKeysAreRead(t *testing.T) {
	actual, err := loadTask(t, "mesos", `{"maxCompletionTime"  : {"nanoseconds": 2000000000}, "container": {"linuxInfo": {"shareCgroups": true}},
		"command": {"shell": false, "value": "/bin/echo", "argv": ["echo", "ok"]}}`)
	if err != nil || actual.Timeout != 2*time.Second || !slices.Equal(actual.Command, []string{"echo", "ok"}) {
		t.Errorf("actual %+v, %v", actual, err)
	}
}

func TestFlagLowersAMesosLimitThatEqualsItsRequest(t *testing.T) {
	if actual, err := loadTask(t, "mesos", readSample(t, "mesos-executor.json"), "memory=32M"); err != nil || actual.Limits != (limits.Limits{Memory: 32 * limits.MiB}) {
		t.Errorf("actual %+v, %v", actual.Limits, err)
	}
}

func TestMesosRejectsInvalidAndUnsupportedFields(t *testing.T) {
	for content, part := range map[string]string{
		`{"container": {"type": "DOCKER", "docker": {"image": "x"}}, ` + commandTrue + `}`: "container image",
		`{"command": {"value": "a", "uris": [{"value": "a.tgz"}]}}`:                        "fetches no URIs",
		`{"command": {"environment": {"variables": [{"name": "K", "type": "SECRET"}]}}}`:   `"K" is a secret`,
		`{"resources": [{"name": "Mem ", "scalar": {"value": 64}}]}`:                       `exactly "mem"`,
		`{"limits": {"memory": 64}}`:                                                       `exactly "mem"`,
		`{"resources": [{"scalar": {"value": 64}}]}`:                                       "no name",
		`{"resources": [{"name": null, "scalar": {"value": 64}}]}`:                         "no name",
		`{"resources": [{"name": "", "scalar": {"value": 64}}]}`:                           "no name",
		`{"limits": {}, "container": {"linux_info": {"seccomp": {"unconfined": true}}}}`:   "isolation",
		`{"tasks": [{}, {}]}`: "use oomshim-mesos-executor",
		`{"executor": {"type": "DEFAULT"}, "task_group": {"tasks": [{}, {}]}}`:           "with oomshim-mesos-executor",
		`{"task_id": {"value": "a"}, "taskId": {"value": "b"}}`:                          "duplicate key",
		`{"command": {"shell": false, "value": "a", "argv": ["a"], "arguments": ["b"]}}`: "remove one",
		`{"task_group": {"tasks": []}}`:                                                  "requires an executor",
		`{"executor": {}, ` + commandTrue + `}`:                                          "both a command and an executor",
		`{"resources": [{"name": "mem", "scalar": {"value": -1}}]}`:                      "non-negative",
		`{"resources": [{"name": "mem", "scalar": {"value": 1e30}}]}`:                    "too large",
		`{"resources": {"mem": 64}}`:                                                     `"/resources" cannot be a JSON object`,
		`{` + mem64 + `, "limits": {"mem": 32}}`:                                         "above the limit",
		`{` + mem64 + `, "kill_policy": {"grace_period": {"seconds": 3}}}`:               "needs nanoseconds",
		`{"task": {` + mem64 + `}}`:                                                      "top-level object",
		`{"id": "/app", "cmd": "true", "mem": 64}`:                                       "give one TaskInfo",
	} {
		_, err := loadTask(t, "mesos", content)
		expectError(t, content, err, part)
	}
}

func FuzzMesos(f *testing.F) {
	fuzzReader(f, "mesos", "mesos-task.json", "mesos-executor.json", "mesos-group.json")
}
