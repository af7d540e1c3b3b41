package supervisor

import (
	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
)

// AncestorSource reads the limits that a task inherits.
type AncestorSource interface {
	// ReadLimit returns the lowest of them, and the directory of the cgroup that has it.
	ReadLimit() (limit limits.Size, dir string, err error)
}

// followAncestor applies a change of the inherited limit, as docker update makes.
func (s *Supervisor) followAncestor(received policy.Signals) {
	if s.Ancestors == nil || !s.policy.FollowsAncestor(received) {
		return
	}
	ancestor, dir, err := s.Ancestors.ReadLimit()
	if s.reportError(err) {
		return
	}
	if s.State.Backend.InheritedDir != "" && dir != "" {
		s.State.Backend.InheritedDir = dir
	}
	if ancestor == s.State.Limits.Ancestor {
		return
	}
	l := s.policy.ResolveUnderAncestor(ancestor)
	if s.reportError(s.Backend.Apply(l)) {
		return
	}
	s.policy.RecordAncestorChange(l)
	s.logDebug("the inherited limit is now %s: %s", ancestor, l)
	s.Store.Save()
}
