// The race detector moves buffers to the heap.
//go:build !race

package backend

import (
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/tmpfs"
	"github.com/oomshim/oomshim/signals/procfs"
)

func TestScanMakesNoHeapAllocations(t *testing.T) {
	if !procfs.CanListChildren() && os.Getenv("CI") == "" {
		t.Skip("this kernel does not list a process's children")
	}
	const processes = 100
	tree, err := procfs.NewChildTree()
	if err != nil {
		t.Fatal(err)
	}
	task := sampled{Tree: tree}
	for range processes {
		child := exec.CommandContext(t.Context(), "sleep", "60")
		if err := child.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = child.Wait() }) // the context has killed it
	}
	// Children that are still starting could cause a scan of their files, which does allocate.
	task.files = tmpfsUsage{tracker: tmpfs.NewTracker(), nextScan: time.Now().Add(time.Hour)}
	var s limits.Sample
	allocations := testing.AllocsPerRun(10, func() {
		s, _, err = task.scan(limits.Unlimited)
		task.files.checkedAt = time.Time{}
		_, filesErr := task.addFiles(s)
		err = errors.Join(err, filesErr, task.measureOverlap())
	})
	if err != nil || allocations != 0 || len(task.Known) != processes || s.TaskUsage == 0 {
		t.Errorf("%v allocations for a scan that found %s in %d processes: %v", allocations, s.TaskUsage, len(task.Known), err)
	}
}
