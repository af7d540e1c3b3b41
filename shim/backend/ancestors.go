package backend

import (
	"cmp"
	"path"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// AncestorMonitor reads the limit that a running task inherits.
type AncestorMonitor struct {
	instance *Instance
	// reader is opened at first use, so that a task which exits at once does not pay for it.
	reader *cgroup.LimitReader
}

// MonitorAncestors returns the task's AncestorMonitor. It makes no system call.
func (b *Instance) MonitorAncestors() *AncestorMonitor { return &AncestorMonitor{instance: b} }

// newTreeState describes the backend of a task that runs in the shim's cgroup.
func (e *Environment) newTreeState(enforcement status.Enforcement) state.Backend {
	s := state.Backend{Enforcement: enforcement}
	if e.Parent != nil {
		s.Cgroup.V2, s.ParentDir = e.Parent.V2, e.Parent.Dir
	}
	if enforcement == status.Inherited {
		s.InheritedDir = e.Ancestors.Dir
	}
	return s
}

// getParentDir returns the innermost cgroup whose limit the task inherits, or "" if that is unknown.
func getParentDir(s state.Backend) string {
	if s.Enforcement.HasOwnCgroup() {
		return path.Dir(s.Cgroup.Memory)
	}
	return cmp.Or(s.ParentDir, s.InheritedDir) // earlier releases stored only the second
}

// ReadLimit returns the ancestors' lowest limit, and the directory of the cgroup that has it.
// Under an inherited limit, that is the cgroup which later samples measure. A task that
// started under no limit reads nothing.
func (m *AncestorMonitor) ReadLimit() (limit limits.Size, dir string, err error) {
	b := m.instance
	shared, isInherited := b.Sampler.(*inherited)
	if m.reader == nil {
		parentDir := getParentDir(b.State)
		if parentDir == "" || b.Limits.Ancestor == limits.Unlimited && !isInherited {
			return b.Limits.Ancestor, "", nil
		}
		m.reader, err = cgroup.OpenLimitReader(parentDir, b.State.Cgroup.V2)
		if err != nil {
			return 0, "", err
		}
	}
	limit, dir, err = m.reader.Read()
	if err == nil && isInherited && dir != "" && dir != shared.dir {
		err = shared.switchCgroup(dir)
	}
	return limit, dir, err
}
