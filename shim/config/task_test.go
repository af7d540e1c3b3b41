package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func findEntries(env []string, name string) []string {
	return slices.DeleteFunc(env, func(entry string) bool { return !strings.HasPrefix(entry, name+"=") })
}

func TestPWDIsTheWorkingDirectory(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(root)
	if err := cmp.Or(os.MkdirAll("a/b", 0o700), os.Symlink("a/b", "link")); err != nil {
		t.Fatal(err)
	}
	for cwd, expected := range map[string]string{"": root, "/usr/": "/usr", "a": root + "/a", "link": root + "/link", "link/..": root + "/a"} {
		if actual := findEntries(Task{Cwd: cwd}.Environ(), "PWD"); !slices.Equal(actual, []string{"PWD=" + expected}) {
			t.Errorf("--cwd %q: actual %q, expected %q", cwd, actual, expected)
		}
	}
	if actual := findEntries(Task{Cwd: "/usr", Env: []string{"PWD=/set"}}.Environ(), "PWD"); !slices.Equal(actual, []string{"PWD=/set"}) {
		t.Errorf("--env did not override PWD: %q", actual)
	}
}

// getCPUTime measures the work of this process, whatever the load on the machine.
func getCPUTime(t *testing.T) time.Duration {
	t.Helper()
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		t.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func TestEnvironmentCostIsLinear(t *testing.T) {
	measureCost := func(keyCount, runCount int) time.Duration {
		members := make([]string, keyCount)
		for i := range members {
			members[i] = fmt.Sprintf(`"KEY%d": "1"`, i)
		}
		spec := []byte(`{"env": {` + strings.Join(members, ",\n") + `}}`)
		start := getCPUTime(t)
		for range runCount {
			task, err := newSource("spec=-").buildTask(spec)
			if entryCount := len(task.Environ()); err != nil || entryCount < keyCount {
				t.Fatalf("%d entries from %d keys, %v", entryCount, keyCount, err)
			}
		}
		return getCPUTime(t) - start
	}
	// The ratio is 1 for a linear cost, and 40 for a quadratic one.
	if small, large := measureCost(1000, 40), measureCost(40_000, 1); large > 6*small {
		t.Errorf("40 specs of 1,000 keys took %s, and one of 40,000 took %s", small, large)
	}
}
