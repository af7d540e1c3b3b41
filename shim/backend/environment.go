package backend

import (
	"errors"
	"fmt"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/limits/systemd"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/procfs"
)

// Environment describes what can be enforced from the shim's cgroup.
type Environment struct {
	// Parent is nil if no cgroup was found.
	Parent    *cgroup.Parent
	Ancestors cgroup.AncestorLimits
	// Unit is the systemd unit that contains Parent; its Name is empty for none.
	Unit systemd.Unit
	// NeedsScope is set if the task's cgroup must be created in a new scope.
	NeedsScope bool
	// CgroupErr is why no cgroup can be created, or nil.
	CgroupErr error

	explicitParent string
	// prefersInherited is set in a cgroup that another supervisor starts further processes in. On v2 it
	// cannot while the task has a cgroup of its own there.
	prefersInherited bool
	// movableControllers are the v1 controllers in whose hierarchies systemd may move the payload out of its cgroup.
	movableControllers []string
	// properties are those of Unit, if they were needed.
	properties systemd.Properties
	// tasksMax is the limit that a new scope copies.
	tasksMax uint64
}

// DetectEnvironment changes nothing. parent is the value of --parent.
func DetectEnvironment(parent string) *Environment {
	e := &Environment{explicitParent: parent, Ancestors: cgroup.AncestorLimits{Limit: limits.Unlimited}}
	e.Parent, e.CgroupErr = cgroup.FindParent(parent)
	if e.CgroupErr != nil {
		return e
	}
	e.Ancestors, e.CgroupErr = e.Parent.ReadAncestorLimits()
	if e.CgroupErr != nil {
		return e
	}
	e.CgroupErr = e.Parent.CheckWritable()
	unit, managed := systemd.FindUnit(e.Parent.GetSystemdCgroup())
	switch {
	case !managed:
	case unit.IsForeign:
		e.prefersInherited = e.Parent.V2
	case !e.Parent.V2:
		e.examineV1Unit(unit)
	case parent == "":
		e.examineV2Unit(unit)
	}
	return e
}

// SelectMode returns the enforcement that --enforce auto selects for limit, or "" for none.
func (e *Environment) SelectMode(limit limits.Size) status.Enforcement {
	canInherit := e.explicitParent == "" && e.Ancestors.Limit != limits.Unlimited && e.Ancestors.Limit <= limit
	switch {
	case canInherit && (e.CgroupErr != nil || e.prefersInherited):
		return status.Inherited
	case e.CgroupErr == nil:
		return NewCgroupState(cgroup.Paths{V2: e.Parent.V2}).Enforcement
	}
	return ""
}

// CanMeasureWithoutCgroup reports whether --memory unlimited selects sampled enforcement.
func (e *Environment) CanMeasureWithoutCgroup() bool {
	return e.explicitParent == "" && e.SelectMode(limits.Unlimited) == ""
}

// InvalidError marks an error that is caused by the settings, not by the machine.
type InvalidError struct{ error }

// NewInvalidError marks err as an InvalidError.
func NewInvalidError(err error) error { return InvalidError{err} }

// CreateBackend puts a task's limits in force. statusPath is stored on the cgroup for recover.
func (e *Environment) CreateBackend(t config.Task, statusPath string) (*Instance, error) {
	l, err := t.Limits.Resolve(e.Ancestors.Limit)
	if err != nil {
		return nil, NewInvalidError(err)
	}
	if t.Enforce == config.Sampled {
		return createTreeBackend(e.newTreeState(status.Sampled), t, l, "--enforce sampled")
	}
	if e.CgroupErr == nil && t.Enforce != config.Cgroup && e.SelectMode(l.Memory) == status.Inherited {
		if b, err := e.createInheritedBackend(t, l); err == nil { // otherwise a setting needs a cgroup
			return b, nil
		}
	}
	if e.CgroupErr == nil {
		b, err := e.createCgroupBackend(t, l, statusPath)
		if _, unsupported := errors.AsType[*cgroup.UnsupportedError](err); err == nil || unsupported {
			return b, err
		}
		e.CgroupErr = err
	}
	if t.Enforce != config.Cgroup && l.EffectiveLimit() == limits.Unlimited && e.CanMeasureWithoutCgroup() {
		return createMeasuringBackend(t, l)
	}
	if t.Enforce == config.Cgroup || e.SelectMode(l.Memory) != status.Inherited {
		return nil, e.newUnavailableError(l.Memory)
	}
	return e.createInheritedBackend(t, l)
}

func (e *Environment) createInheritedBackend(t config.Task, l limits.ResolvedLimits) (*Instance, error) {
	if t.Watch {
		return nil, errors.New("--watch cannot change an inherited limit; omit it, and see oomshim doctor")
	}
	l.Request, l.Memory = min(l.Request, e.Ancestors.Limit), e.Ancestors.Limit
	return createTreeBackend(e.newTreeState(status.Inherited), t, l, "an inherited limit")
}

func (e *Environment) createCgroupBackend(t config.Task, l limits.ResolvedLimits, statusPath string) (b *Instance, err error) {
	parent, ancestors := e.Parent, e.Ancestors
	needsScope, err := e.needsScopeFor(l, t.Watch)
	if err != nil {
		return nil, err
	}
	if needsScope {
		parent, ancestors, err = e.moveToScope(t)
		if err != nil {
			return nil, err
		}
		if ancestors.Limit < l.Ancestor { // a user's scope is beneath user@.service, which may have a limit
			l, _ = l.Resolve(ancestors.Limit)
		}
	}
	m, err := parent.Create(l, ancestors, cgroup.CreateOptions{Stall: t.StallFraction > 0, Resizable: t.Watch, StatusPath: statusPath, Transient: needsScope})
	if err != nil {
		return nil, err
	}
	b = newCgroupInstance(m, l, true)
	b.Limits, b.State.SeesAncestors = l, parent.SeesAncestors()
	return b, nil
}

// createMeasuringBackend returns the backend of a task that has no limit and no cgroup.
func createMeasuringBackend(t config.Task, l limits.ResolvedLimits) (*Instance, error) {
	b, err := createTreeBackend(state.Backend{Enforcement: status.Sampled}, t, l, "sampled enforcement, which --memory unlimited selects here")
	if err == nil {
		b.Container = unlimitedContainer{b.Container}
	}
	return b, err
}

// unlimitedContainer refuses a later limit, which only sampling would enforce.
type unlimitedContainer struct{ Container }

func (c unlimitedContainer) Apply(l limits.ResolvedLimits) error {
	if l.Memory != limits.Unlimited {
		return fmt.Errorf("the task has no cgroup that could enforce a limit of %s; start it with --enforce sampled, or see oomshim doctor", l.Memory)
	}
	return c.Container.Apply(l)
}

func createTreeBackend(s state.Backend, t config.Task, l limits.ResolvedLimits, mode string) (*Instance, error) {
	if t.StallFraction > 0 {
		return nil, newNeedsCgroupError("--term-stall", mode)
	}
	if t.GraceMemory.IsEnabled() {
		return nil, newNeedsCgroupError("--grace-memory", mode)
	}
	if err := rejectCgroupSettings(l, mode); err != nil {
		return nil, err
	}
	if !procfs.CanListChildren() {
		return nil, errors.New("without a cgroup the task is tracked through /proc/PID/task/TID/children, which is missing; mount /proc, on a kernel with CONFIG_PROC_CHILDREN")
	}
	tree, err := procfs.NewChildTree()
	if err != nil {
		return nil, err
	}
	return newTreeInstance(s, l, tree, true)
}

func rejectCgroupSettings(l limits.ResolvedLimits, mode string) error {
	switch {
	case l.Request < l.Memory:
		return newNeedsCgroupError("--memory-request", mode)
	case l.Swap > 0:
		return newNeedsCgroupError("--swap", mode)
	case l.CPUs > 0:
		return newNeedsCgroupError("--cpus", mode)
	case l.CPURequest > 0:
		return newNeedsCgroupError("--cpu-request", mode)
	case l.Pids > 0:
		return newNeedsCgroupError("--pids", mode)
	}
	return nil
}

func newNeedsCgroupError(flag, mode string) error {
	return fmt.Errorf("%s needs a cgroup of the task's own, and is unsupported under %s; omit it, or see oomshim doctor", flag, mode)
}
