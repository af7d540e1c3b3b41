package procfs

import (
	"cmp"
	"os"
	"slices"

	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/process"
)

// Tree tracks the processes of a task that has no cgroup, by descent.
type Tree struct {
	// Known holds the processes that the last Refresh found, ancestors first.
	Known []process.ID
	// ExitedFaults sums the page faults of their zombies and of the children that they have reaped.
	ExitedFaults int64
	// excluded holds children of this process that are not part of the task: a shell
	// may start some before it execs the shim.
	excluded []process.ID
	// isSubreaper is set if the task's orphans become children of this process.
	isSubreaper bool

	// Refresh reuses these, to avoid heap allocations.
	visited     map[int]bool
	previous    []process.ID
	queue, tids []int
	text        []byte
	err         error
}

// NewChildTree returns the tree of all processes that this one starts or adopts from now on.
func NewChildTree() (*Tree, error) {
	t := NewTree(nil)
	t.isSubreaper = true
	t.enqueueChildren(os.Getpid())
	for _, pid := range t.queue {
		t.err = cmp.Or(t.err, t.Exclude(pid))
	}
	return t, t.err
}

// NewTree returns the tree of roots, which another process started, and their descendants.
func NewTree(roots []process.ID) *Tree {
	return &Tree{Known: slices.Clone(roots), visited: map[int]bool{}}
}

// Exclude marks a child of this process as not part of the task.
func (t *Tree) Exclude(pid int) error {
	id, err := Identify(pid)
	t.excluded = append(t.excluded, id)
	return err
}

// ListKnownPIDs returns the processes in Known that are alive. It is much faster than ListPIDs.
func (t *Tree) ListKnownPIDs() ([]int, error) {
	t.err = nil
	pids := t.appendKnownPIDs(nil)
	return pids, t.err
}

func (t *Tree) appendKnownPIDs(pids []int) []int {
	for _, id := range t.Known {
		alive, err := IsAlive(id)
		t.err = cmp.Or(t.err, err)
		if alive {
			pids = append(pids, id.PID)
		}
	}
	return pids
}

// ListPIDs returns the live processes.
func (t *Tree) ListPIDs() (pids []int, err error) {
	err = t.Refresh()
	for _, id := range t.Known {
		pids = append(pids, id.PID)
	}
	return pids, err
}

// Refresh updates Known, which it leaves unchanged after an error. A process that
// was found once stays in the tree when its parent exits.
func (t *Tree) Refresh() error {
	clear(t.visited)
	t.err, t.ExitedFaults = nil, 0
	t.queue = t.appendKnownPIDs(t.queue[:0])
	t.previous, t.Known = t.Known, t.previous[:0]
	t.visitQueue()
	// A child may fork and exit while it is being read, so the tree only counts as
	// empty once a listing shows no new child.
	for t.isSubreaper {
		visitedCount := len(t.visited)
		t.enqueueChildren(os.Getpid())
		t.visitQueue()
		if len(t.Known) > 0 || len(t.visited) == visitedCount {
			break
		}
	}
	if t.err != nil {
		t.previous, t.Known = t.Known, t.previous
	}
	return t.err
}

// visitQueue moves the queue's live processes, and their descendants, to Known.
func (t *Tree) visitQueue() {
	for index := 0; index < len(t.queue); index++ {
		pid := t.queue[index]
		if t.visited[pid] {
			continue
		}
		t.visited[pid] = true
		s, err := readStat(pid)
		t.err = cmp.Or(t.err, err)
		id := process.ID{PID: pid, StartTime: s.startTime}
		if slices.Contains(t.excluded, id) {
			continue
		}
		t.ExitedFaults += s.reapedFaults
		if s.isProcessAlive() {
			t.Known = append(t.Known, id)
			t.enqueueChildren(pid)
		} else {
			t.ExitedFaults += s.faults
		}
	}
	t.queue = t.queue[:0]
}

func (t *Tree) enqueueChildren(pid int) {
	var err error
	t.tids, err = AppendThreadIDs(t.tids[:0], pid)
	t.err = cmp.Or(t.err, err)
	for _, tid := range t.tids {
		t.text, err = file{pid, tid, "children"}.read(t.text)
		t.err = cmp.Or(t.err, err)
		t.queue = slices.AppendSeq(t.queue, kernfs.ParseInts(t.text))
	}
}

// CanListChildren reports whether this kernel has the files that a Tree needs.
func CanListChildren() bool { return kernfs.Exists("/proc/thread-self/children") }
