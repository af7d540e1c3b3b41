package statusfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func newInPlaceTarget(t *testing.T) (*Target, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "termination-log")
	requireNoError(t, os.WriteFile(path, nil, 0o600))
	dirFD, err := openParentDirectory(path)
	requireNoError(t, err)
	target := &Target{Path: path, FD: dirFD}
	requireNoError(t, target.acquireInPlace())
	t.Cleanup(target.Close)
	return target, path
}

func TestShorterStatusReplacesAProvisionalOneExactly(t *testing.T) {
	target, path := newInPlaceTarget(t)
	provisional, final := newFinishedStatus(strings.Repeat("a", 1000)), newFinishedStatus("b")
	provisional.Provisional = true
	target.WriteProvisional(provisional, time.Minute)
	if found, err := Inspect(path); err != nil || !found.Status.Provisional {
		t.Errorf("before Publish: %+v, %v", found, err)
	}
	requireNoError(t, target.Publish(final))
	if actual, err := os.ReadFile(path); err != nil || string(actual) != string(final.MarshalTerminationLog()) {
		t.Errorf("after Publish: %q, %v", actual, err)
	}
}

func TestProvisionalWriteThatTimedOutDoesNotUndoTheFinalStatus(t *testing.T) {
	for range 100 {
		target, path := newInPlaceTarget(t)
		synctest.Test(t, func(t *testing.T) { // it returns when the background write has finished
			target.WriteProvisional(newFinishedStatus("provisional"), 0)
			requireNoError(t, target.Publish(newFinishedStatus("final")))
		})
		if found, err := Inspect(path); err != nil || found.Status.ID != "final" {
			t.Fatalf("%+v, %v", found.Status, err)
		}
	}
}
