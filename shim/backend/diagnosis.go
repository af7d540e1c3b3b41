package backend

import (
	"path"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/shim/policy"
)

// ReadOOMGroup returns whether a cgroup that would contain the task has memory.oom.group
// set. It is nil on v1, which has no such setting, and if it cannot be read.
func (e *Environment) ReadOOMGroup() *bool {
	if e.Parent == nil || !e.Parent.V2 {
		return nil
	}
	isSet, err := e.findLastingParent().IsInOOMGroup()
	if err != nil {
		return nil
	}
	return &isSet
}

// ReadFreeGraceMemory returns how much grace memory a task could get now. It is nil if the
// task would have no cgroup of its own, and if it cannot be read.
func (e *Environment) ReadFreeGraceMemory() *limits.Size {
	if e.CgroupErr != nil {
		return nil
	}
	headroom, err := e.findLastingParent().ReadChildHeadroom()
	if err != nil {
		return nil
	}
	return new(policy.ComputeFreeGraceMemory(headroom))
}

// findLastingParent returns the innermost existing cgroup that would still contain the task after a move to a new scope.
func (e *Environment) findLastingParent() *cgroup.Parent {
	if !e.NeedsScope || !e.Parent.V2 {
		return e.Parent
	}
	slice, err := cgroup.FindParent(path.Dir(e.Unit.OutermostExitedCgroup()))
	if err != nil {
		return e.Parent
	}
	return slice
}
