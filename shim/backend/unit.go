package backend

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/limits/systemd"
	"github.com/oomshim/oomshim/shim/config"
)

// examineV2Unit requires a new scope unless unit is delegated, because systemd would disable
// the memory controller there at its next reload.
func (e *Environment) examineV2Unit(unit systemd.Unit) {
	e.Unit = unit
	isWritable, isUserUnit := e.CgroupErr == nil, unit.Manager != systemd.System
	// A user manager owns the cgroups of all its units, and marks none as delegated.
	if e.Parent.IsDelegated(unit.Cgroup) || !isUserUnit && e.Parent.IsOwnedByUser(unit.Cgroup) || isUserUnit && isWritable && e.Parent.HasLeaf() {
		return
	}
	if e.Parent.IsReadOnly() { // a scope would be too
		return
	}
	err := unit.CheckReachable()
	if err == nil && unit.CanReadProperties() {
		e.properties, err = unit.ReadProperties()
	}
	switch {
	case err != nil:
		e.CgroupErr = err
	case e.properties.IsUnknown:
		e.Unit, e.prefersInherited = systemd.Unit{}, true
	case !e.properties.IsDelegated || !isWritable:
		e.CgroupErr = e.checkScopeKeepsSettings()
		e.NeedsScope = e.CgroupErr == nil
	}
}

// examineV1Unit requires a new scope if systemd may move the payload out of its memory cgroup.
// Only root can get a scope that prevents this, and it never leaves a memory cgroup that is not systemd's.
func (e *Environment) examineV1Unit(unit systemd.Unit) {
	e.Unit = unit
	if e.CgroupErr != nil || unit.Manager != systemd.System || os.Geteuid() != 0 || !e.Parent.IsCallerPlacedBySystemd(unit.Cgroup) {
		return
	}
	var err error
	e.properties, err = unit.ReadProperties()
	if err == nil && !e.properties.IsUnknown {
		e.movableControllers, err = unit.ListMovableControllers(e.properties)
	}
	if slices.Contains(e.movableControllers, "memory") {
		err = e.checkScopeKeepsSettings()
		e.NeedsScope = err == nil
	}
	if e.explicitParent == "" {
		e.CgroupErr = err
	}
}

// needsScopeFor also considers the other v1 controllers that l needs, or that a resizable task may need later.
func (e *Environment) needsScopeFor(l limits.ResolvedLimits, isResizable bool) (bool, error) {
	if e.NeedsScope || len(e.movableControllers) == 0 {
		return e.NeedsScope, nil
	}
	for _, r := range cgroup.ListRequirements(l) {
		if !slices.Contains(e.movableControllers, r.Controller) {
			continue
		}
		err := e.checkScopeKeepsSettings()
		if err == nil || e.explicitParent != "" {
			return err == nil, nil
		}
		return false, &cgroup.UnsupportedError{Flag: r.Flag, Cause: fmt.Errorf("systemd would undo it unless the unit has Delegate=yes: %w", err)}
	}
	return isResizable && e.checkScopeKeepsSettings() == nil, nil
}

// checkScopeKeepsSettings returns an error if a payload in a new scope would escape
// anything that applies to the caller. It also sets tasksMax.
func (e *Environment) checkScopeKeepsSettings() error {
	settings, err := e.Parent.ReadExitedSettings(e.Unit.OutermostExitedCgroup())
	if err != nil {
		return err
	}
	e.tasksMax = settings.MaxPids
	escaped := slices.Concat(settings.Restrictions, e.properties.Settings)
	if e.Unit.IsService() { // a desktop gives preferences to the sessions and scopes that have the focus
		escaped = append(escaped, settings.Preferences...)
	}
	if len(escaped) == 0 {
		escaped, err = e.Unit.ListExitedAncestorSettings()
	}
	if err == nil && len(escaped) == 0 {
		escaped, err = e.listUnexplainedPrograms()
	}
	if len(escaped) > 0 {
		return fmt.Errorf("%s is not delegated, and a new scope would escape its limits (%s)", e.Unit.Name, strings.Join(escaped, ", "))
	}
	return err
}

// listUnexplainedPrograms finds the BPF programs of other software, and of settings that package systemd does not know.
func (e *Environment) listUnexplainedPrograms() ([]string, error) {
	counts, err := e.Parent.CountExitedPrograms(e.Unit.OutermostExitedCgroup())
	isExplained := counts == cgroup.ProgramCounts{}
	if err == nil && counts == (cgroup.ProgramCounts{Ingress: 1, Egress: 1}) {
		isExplained, err = e.Unit.HasImplicitFirewall(e.properties)
	}
	if err != nil || isExplained {
		return nil, err
	}
	return []string{"an attached BPF program"}, nil
}

func (e *Environment) moveToScope(t config.Task) (parent *cgroup.Parent, ancestors cgroup.AncestorLimits, err error) {
	options := systemd.ScopeOptions{TasksMax: e.tasksMax, StopTimeout: t.Grace + t.HookTimeout}
	// On v1 every unit of the slice gains the scope's controllers, and cpu would change how they share the CPU.
	if !e.Parent.V2 && t.Limits.CPUs+t.Limits.CPURequest == 0 && !t.Watch {
		options.Controllers = []string{"memory", "pids"}
	}
	if err := e.Unit.StartTransientScope(options); err != nil {
		return nil, ancestors, err
	}
	parent, err = cgroup.FindParent(e.explicitParent)
	if err != nil {
		return nil, ancestors, err
	}
	ancestors, err = parent.ReadAncestorLimits()
	return parent, ancestors, cmp.Or(err, parent.CheckWritable())
}
