package config

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/oomshim/oomshim/limits"
)

// newSource takes flags as "name=value".
func newSource(flags ...string) *Source {
	s := &Source{}
	for _, flag := range flags {
		name, text, _ := strings.Cut(flag, "=")
		s.SetFlag(&Settings[slices.IndexFunc(Settings, func(s Setting) bool { return s.Name == name })], text)
	}
	return s
}

// loadTask reads content as the file of --spec or --mesos.
func loadTask(t *testing.T, format, content string, flags ...string) (Task, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "task.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return newSource(slices.Concat(flags, []string{format + "=" + path})...).Load()
}

func readSample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("../../testdata/specs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func expectError(t *testing.T, input string, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%.200s: actual %v, expected an error with %q", input, err, part)
		}
	}
}

func TestDefaultsMatchTheReference(t *testing.T) {
	expected := Task{Grace: 8 * time.Second, TermSignal: syscall.SIGTERM, StallDuration: 30 * time.Second, HookTimeout: 10 * time.Second, Enforce: Auto,
		OOMPolicy: OOMPolicyTask, LeftoverTimeout: 10 * time.Minute, ThresholdHookTimeout: 30 * time.Second, PropagateOOM: PropagateAuto}
	if actual := NewDefaultTask(); !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual %+v", actual)
	}
}

func TestSpecIsIndependentOfEncodingAndLineEndings(t *testing.T) {
	expected := NewDefaultTask()
	expected.ID, expected.Command, expected.Env = "résumé-7", []string{"sh", "-c", `echo "built for $REGION"`}, []string{"REGION=Zürich"}
	expected.Limits = limits.Limits{Memory: 1536 * limits.MiB, Request: 512 * limits.MiB, TermAt: limits.TermAt{Fraction: 0.8}}
	expected.Grace, expected.Timeout = 2500*time.Millisecond, 90*time.Second
	expected.HasExplicitID = true
	clean := readSample(t, "report.json")
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	littleEndian, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	bigEndian, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, content := range map[string]string{"clean": clean, "CRLF": crlf, "BOM": "\ufeff" + clean, "UTF-16LE": littleEndian, "UTF-16BE": bigEndian} {
		if actual, err := loadTask(t, "spec", content); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: actual %+v, %v", name, actual, err)
		}
	}
}

func TestEveryKeyIsEquivalentToItsFlag(t *testing.T) {
	values := map[string]string{
		"": "true", "SIZE": "64M", "N": "2", "D": "3s", "N%": "40%", "SIZE|N%|off": "off", "SIG": "usr1", "auto|cgroup|sampled": "sampled",
		"SIZE|N%|auto": "25%", "SIZE|N%": "80%", "task|process": "process", "auto|always|never": "never",
	}
	for _, s := range Settings {
		if s.set == nil || s.Name == "env" {
			continue
		}
		text, typed := values[s.Arg]
		if !typed {
			text = "text"
		}
		byFlag, flagErr := newSource(s.Name + "=" + text).buildTask(nil)
		byKey, keyErr := newSource("spec=-").buildTask([]byte(`{"` + s.Key() + `": "` + text + `"}`))
		if flagErr != nil || keyErr != nil || !reflect.DeepEqual(byFlag, byKey) || reflect.DeepEqual(byFlag, NewDefaultTask()) {
			t.Errorf("%s: the flag gives %+v, %v; the key %+v, %v", s.Name, byFlag, flagErr, byKey, keyErr)
		}
	}
}

func TestFlagsOverrideTheFile(t *testing.T) {
	s := newSource("memory=2G", "env=REGION=Bern", "spec=../../testdata/specs/report.json", "term-at=1G")
	s.Command = []string{"true"}
	actual, err := s.Load()
	expected := limits.Limits{Memory: 2 * limits.GiB, Request: 512 * limits.MiB, TermAt: limits.TermAt{Bytes: limits.GiB}}
	if err != nil || actual.Limits != expected || !slices.Equal(actual.Command, s.Command) {
		t.Errorf("actual %+v, %v", actual, err)
	}
	if env := actual.Environ(); !slices.Contains(env, "REGION=Bern") || slices.Contains(env, "REGION=Zürich") {
		t.Error("the flag's variable did not replace the file's")
	}
}

func TestParseDuration(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"1m30s": 90 * time.Second, "500ms": time.Second / 2, "8": 8 * time.Second, ".5": time.Second / 2, "0": 0,
		"1d": 24 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "18250d": maxDuration,
		"01:30:00": 90 * time.Minute, "48:00:05": 48*time.Hour + 5*time.Second, "2-01:00:00": 49 * time.Hour,
	} {
		if actual, err := ParseDuration(text); err != nil || actual != expected {
			t.Errorf("%q: actual %v, %v", text, actual, err)
		}
	}
	for _, text := range []string{
		"", "-1s", "1,5s", "99999999999", "soon", "d", "-1d", "1d-1h", "1d12", "1h1d", "1d1d", "18250d1s", "2000000d", "1:30", "1-12", "00:60:00", "-01:00:00",
	} {
		_, err := ParseDuration(text)
		expectError(t, text, err, "expected a duration")
	}
}

func TestLimitsAcceptKubernetesAndCgroupNotation(t *testing.T) {
	for flags, expected := range map[string]limits.Limits{
		"cpus=500m cpu-request=1m memory=129e6": {CPUs: 0.5, CPURequest: 0.001, Memory: 129_000_000},
		"memory=max swap=MAX cpus=max pids=max": {Memory: limits.Unlimited, Swap: limits.Unlimited},
	} {
		if actual, err := newSource(strings.Fields(flags)...).ParseLimits(nil); err != nil || actual != expected {
			t.Errorf("%s: actual %+v, %v", flags, actual, err)
		}
	}
	for _, flag := range []string{"cpus=5m", "cpus=500M", "cpus=m"} {
		_, err := newSource(flag).ParseLimits(nil)
		expectError(t, flag, err, "500m")
	}
}

func TestErrorsNameTheLocationTheCauseAndTheRemedy(t *testing.T) {
	for content, parts := range map[string][]string{
		"{\n\"memory\": 512}":                      {"line 2", "memory", "did you mean 512M?"},
		`{"swap": 512}`:                            {"swap", "did you mean 512M?"},
		`{"memory": "1,5G"}`:                       {"comma", "1.5G"},
		`{"memory": "99999999999T"}`:               {"too large"},
		`{"memory": true}`:                         {"memory must be a string"},
		"{\"id\": \"a\",\n\n\"id\": \"b\"}":        {"line 3", `duplicate key "id"`},
		`{"env": {"A": "1", "A": "2"}}`:            {`duplicate key "A"`},
		"{\n\"memory\": \"1G\",\n}":                {"line 2", "trailing commas"},
		`{"memory": "1G", "memory_request": "2G"}`: {"request (2 GiB) is above", "raise --memory"},
		`{"memory": "1G", "term_at": "2G"}`:        {"threshold (2 GiB) is above", "lower --term-at"},
		`{"term_at": 85}`:                          {"term_at", "85%"},
		`{"term_signal": "KILL"}`:                  {"cannot catch", "--grace 0"},
		`{"cpus": "NaN"}`:                          {"number of cores"},
		`{"command": "make all"}`:                  {"array of strings"},
		`{"command": ["a", null]}`:                 {"array of strings"},
		`{"command": ["a\u0000"]}`:                 {"NUL"},
		`{"command": ["a"], "cwd": "/dev/null"}`:   {"not an accessible directory"},
		`{"memory": "1G"}`:                         {"no command"},
		`["memory"]`:                               {"JSON object"},
		" \n":                                      {"empty"},
		"{\"id\": \"caf\xe9\"}":                    {"save it as UTF-8"},
		"\ufeff{\"id\": \"caf\xe9\"}":              {"save it as UTF-8"},
		strings.Repeat(" ", 1<<20) + "{}":          {"maximum of 1 MiB"},
	} {
		_, err := loadTask(t, "spec", content)
		expectError(t, content, err, parts...)
	}
}

func TestInfiniteFileIsRejected(t *testing.T) {
	_, err := ReadFile("/dev/zero")
	expectError(t, "/dev/zero", err, "maximum of 1 MiB")
}

func TestUnknownKeyNamesTheNearest(t *testing.T) {
	for key, expected := range map[string]string{
		"memroy": "memory", "mem": "memory", "Memory": "memory", "memory_limit": "memory", "term-at": "term_at",
		"memoryRequest": "memory_request", "cmd": "command", "environment": "env", "grace_period": "grace", "workdir": "cwd",
	} {
		_, err := loadTask(t, "spec", `{"`+key+`": 1}`)
		expectError(t, key, err, `the nearest is "`+expected+`"`)
	}
}

func TestInvalidSpecStillYieldsTheStatusPath(t *testing.T) {
	for _, content := range []string{
		`{"memory": "lots", "status": "out"}`, `{"id": "a", "id": "b", "status": "out"}`, `{"status": "out", "id": "a",}`, `{"status": "out", "comm`,
	} {
		if actual, err := loadTask(t, "spec", content); err == nil || actual.Status != "out" {
			t.Errorf("%s: actual %q, %v", content, actual.Status, err)
		}
	}
}

func TestErrorsContainNoEnvironmentValue(t *testing.T) {
	for _, env := range []string{`{"A=hunter2": ""}`, `{"A=hunter2": null}`, `{"A": "hunter2\u0000"}`, `{"A": ["hunter2"]}`, `["A=hunter2"]`, `{"": "hunter2"}`} {
		if _, err := loadTask(t, "spec", `{"command": ["a"], "env": `+env+`}`); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: actual %v", env, err)
		}
	}
}

func TestFindNearestMatchesAliasesOnlyAmongTheCandidates(t *testing.T) {
	for name, expected := range map[string]string{"requests": "memory-request", "MEM": "memory", "memory-req": "memory-request", "cmd": "cwd"} {
		if actual := FindNearest(name, []string{"memory", "memory-request", "cwd"}); actual != expected {
			t.Errorf("%s: actual %q, expected %q", name, actual, expected)
		}
	}
}

func TestSpecPreservesTheOrderAndTheTextOfVariables(t *testing.T) {
	actual, err := loadTask(t, "spec", `{"command": ["a"], "env": {"Z": 1.50, "a/b~c": 1e3, "A": true, "a": "\u0041"}}`)
	if expected := []string{"Z=1.50", "a/b~c=1e3", "A=true", "a=A"}; err != nil || !slices.Equal(actual.Env, expected) {
		t.Errorf("actual %q, %v", actual.Env, err)
	}
}

func TestNumericUserNeedsNoPasswdEntry(t *testing.T) {
	for text, cause := range map[string]string{"no-such-user": "no such user", "4294967295": "no such user", "0:no-such-group": "no group"} {
		_, err := lookUpUser(text)
		expectError(t, text, err, cause)
	}
	actual, err := lookUpUser("54321:54322")
	if os.Geteuid() != 0 {
		expectError(t, "54321:54322", err, "only root")
	} else if expected := (&User{UID: 54321, GID: 54322, Env: []string{"HOME=/", "USER=54321", "LOGNAME=54321"}}); !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual %+v, %v", actual, err)
	}
}

func fuzzReader(f *testing.F, format string, samples ...string) {
	for _, name := range samples {
		f.Add([]byte(readSample(f, name)))
	}
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		task, err := newSource(format + "=-").buildTask(data)
		if err != nil {
			return
		}
		if l := task.Limits; l.Memory != 0 && l.Memory < limits.MiB || l.Swap < 0 || task.Grace < 0 || task.Timeout < 0 {
			t.Errorf("accepted %+v", task)
		}
		if bytes.HasPrefix(data, []byte("{")) {
			if withBOM, err := newSource(format + "=-").buildTask(append([]byte("\ufeff"), data...)); err != nil || !reflect.DeepEqual(withBOM, task) {
				t.Errorf("a byte-order mark changed it: %+v, %v", withBOM, err)
			}
		}
	})
}

func FuzzSpec(f *testing.F) { fuzzReader(f, "spec", "report.json") }

func FuzzDuration(f *testing.F) {
	f.Add("1m30s")
	f.Add("2.5")
	f.Add("1.5d2h")
	f.Add("1-02:03:04")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil {
			if reparsed, err := ParseDuration(d.String()); err != nil || reparsed != d || d < 0 {
				t.Errorf("%v round-trips to %v, %v", d, reparsed, err)
			}
		}
	})
}
