package filewatch

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryKindOfChangeIsReported(t *testing.T) {
	for name, c := range map[string]struct{ setup, change string }{
		"write":             {"mkdir d; echo old >d/spec", "echo new >d/spec"},
		"rename":            {"mkdir d; echo old >d/spec", "echo new >d/tmp; mv d/tmp d/spec"},
		"missing directory": {":", "mkdir d; echo new >d/spec"},
		"symlink target":    {"mkdir d e; echo old >e/real; ln -s ../e/real d/spec", "echo new >e/real"},
		"symlink loop":      {"mkdir d; ln -s spec d/spec", "rm d/spec; echo new >d/spec"},
		"Kubernetes ConfigMap update": {
			"mkdir -p d/..1; cd d; echo old >..1/spec; ln -s ..1 ..data; ln -s ..data/spec spec",
			"cd d; mkdir ..2; echo new >..2/spec; ln -s ..2 ..tmp; mv -T ..tmp ..data",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			runScript := func(script string) {
				if output, err := exec.Command("sh", "-ec", `cd "$0"; `+script, dir).CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, output)
				}
			}
			runScript(c.setup)
			path := filepath.Join(dir, "d/spec")
			w := New(path)
			if w.inotify != nil {
				defer w.inotify.Close()
				w.ticker.Stop() // the periodic rescan would hide a missed event
			}
			runScript(c.change)
			if actual := w.WaitForChanges(time.After(time.Minute)); !slices.Equal(actual, []string{path}) {
				t.Fatalf("changed paths: %q", actual)
			}
			if target, err := filepath.EvalSymlinks(path); err != nil || w.inotify != nil && !w.pathsByEntry[target][path] {
				t.Errorf("%q is not watched after the change: %v", target, err)
			}
		})
	}
}

func TestPathsArePolledWithoutInotify(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &Watcher{ticker: time.NewTicker(pollInterval), entriesByPath: map[string][]string{"spec": nil}}
		if actual := w.WaitForChanges(time.After(pollInterval / 2)); actual != nil {
			t.Errorf("before the first poll: %q", actual)
		}
		if actual := w.WaitForChanges(time.After(pollInterval)); !slices.Equal(actual, []string{"spec"}) {
			t.Errorf("at the first poll: %q", actual)
		}
	})
}

func TestRemoveDeletesAllEntries(t *testing.T) {
	w := New(os.DevNull)
	w.Remove(os.DevNull)
	if len(w.entriesByPath)+len(w.pathsByEntry) > 0 {
		t.Errorf("remaining entries: %v and %v", w.entriesByPath, w.pathsByEntry)
	}
}
