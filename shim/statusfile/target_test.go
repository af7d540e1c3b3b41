package statusfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFinishedStatus(id string) status.Status {
	return status.Status{Version: status.Version, ID: id, State: status.Finished, ExitCode: new(0), Command: []string{"true"}}
}

func acquireTemporaryTarget(t *testing.T) (*Target, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "status.json")
	target, err := Acquire(path)
	requireNoError(t, err)
	requireNoError(t, target.StateFile.WriteMetadata(state.Metadata{Task: state.Task{ID: "a"}, Target: target.Describe()}))
	requireNoError(t, target.StateFile.writeCheckpoint([]byte(`{"leftover_count": 7}`)))
	return target, path
}

func TestStatusAppearsOnlyWhenPublished(t *testing.T) {
	target, path := acquireTemporaryTarget(t)
	defer target.Close()
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("before Publish: %v", err)
	}
	if found, err := Inspect(path); err != nil || found.StaleTarget != nil || found.State.Task.ID != "a" || found.State.LeftoverCount != 7 {
		t.Errorf("while running: %+v, %v", found, err)
	}
	if _, err := Acquire(path); !errors.Is(err, errInUse) {
		t.Errorf("a second Acquire: %v", err)
	}
	requireNoError(t, target.Publish(newFinishedStatus("a")))
	if found, err := Inspect(path); err != nil || found.Status == nil || found.Status.ID != "a" {
		t.Errorf("after Publish: %+v, %v", found, err)
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the directory contains %v", entries)
	}
}

func TestStalePathPassesToTheFirstInspector(t *testing.T) {
	target, path := acquireTemporaryTarget(t)
	target.Close()
	if _, err := Acquire(path); !errors.Is(err, ErrStale) {
		t.Errorf("Acquire: %v", err)
	}
	first, err := Inspect(path)
	if err != nil || first.StaleTarget == nil {
		t.Fatalf("actual %+v, %v", first, err)
	}
	defer first.StaleTarget.Close()
	if second, err := Inspect(path); err != nil || second.StaleTarget != nil {
		t.Errorf("a second Inspect: %+v, %v", second, err)
	}
}

func TestAcquireRemovesOnlyAnEmptyFileOrAStatus(t *testing.T) {
	for content, removed := range map[string]bool{"": true, string(newFinishedStatus("old").MarshalIndent()): true, `{"version": 1}`: false, "notes": false} {
		path := filepath.Join(t.TempDir(), "file")
		requireNoError(t, os.WriteFile(path, []byte(content), 0o600))
		target, err := Acquire(path)
		if err == nil {
			target.Close()
		}
		if remaining, readErr := os.ReadFile(path); (err == nil) != removed || (readErr != nil) != removed || !removed && string(remaining) != content {
			t.Errorf("%.20q: error %v, and %q remains", content, err, remaining)
		}
	}
}

func TestStatusSurvivesTheLossOfItsStateFileButNotOfItsDirectory(t *testing.T) {
	target, path := acquireTemporaryTarget(t)
	defer target.Close()
	requireNoError(t, os.Remove(filepath.Join(filepath.Dir(path), target.stateFileName())))
	requireNoError(t, target.Publish(newFinishedStatus("a")))
	if found, err := Inspect(path); err != nil || found.Status == nil {
		t.Errorf("actual %+v, %v", found, err)
	}
	requireNoError(t, os.RemoveAll(filepath.Dir(path)))
	if err := target.Publish(newFinishedStatus("a")); err == nil || !strings.Contains(err.Error(), "directory was removed") {
		t.Errorf("actual %v", err)
	}
}

func TestFlushWaitsForTheLatestCheckpoint(t *testing.T) {
	target, _ := acquireTemporaryTarget(t)
	defer target.Close()
	synctest.Test(t, func(t *testing.T) {
		writer := NewCheckpointWriter(target.StateFile)
		defer close(writer.queued)
		for count := range 100 {
			writer.Queue(&state.Checkpoint{LeftoverCount: count})
		}
		writer.WaitForFlush(time.Hour)
		if loaded, err := target.StateFile.Load(); err != nil || loaded.LeftoverCount != 99 {
			t.Errorf("actual %+v, %v", loaded, err)
		}
	})
}
