// Package systemd identifies units, reads their settings, and creates transient scopes,
// whose cgroups systemd delegates to the shim.
package systemd

import (
	"path"
	"strings"

	"github.com/oomshim/oomshim/limits/kernfs"
)

const rootSlice = "-.slice"

// Unit is the systemd service or scope that a process runs in.
type Unit struct {
	Name, Slice string
	Cgroup      string  // the path as in /proc/self/cgroup
	Manager     Manager // the service manager that runs the unit
	// IsForeign is set if the path shows that another program has created the cgroup, and only
	// named it like a unit, as Nomad does in /nomad.slice/share.slice.
	IsForeign bool
}

// FindUnit returns the unit that a cgroup of systemd's hierarchy belongs to, if systemd manages it.
func FindUnit(cgroup string) (u Unit, managed bool) {
	u, managed = parseUnit(cgroup)
	return u, managed && kernfs.Exists("/run/systemd/system")
}

func parseUnit(cgroup string) (Unit, bool) {
	u := Unit{Slice: rootSlice}
	for name := range strings.SplitSeq(strings.TrimPrefix(cgroup, "/"), "/") {
		u.Cgroup += "/" + name
		switch kind := path.Ext(name); {
		case kind == ".slice":
			u.IsForeign = u.IsForeign || !isChildSlice(u.Slice, name)
			u.Slice = strings.TrimPrefix(name, "_")
		case kind == ".service" && strings.HasPrefix(name, "user@") && u.Manager == System:
			u.Slice, u.Manager = rootSlice, Manager(strings.TrimSuffix(strings.TrimPrefix(name, "user@"), kind))
		default:
			u.Name = strings.TrimPrefix(name, "_") // systemd's escape for names like "cpu.service"
			return u, kind == ".service" || kind == ".scope"
		}
	}
	return u, false
}

// isChildSlice reports whether systemd would put the slice name in parent, whose name it must extend.
func isChildSlice(parent, name string) bool {
	return parent == rootSlice || strings.HasPrefix(strings.TrimPrefix(name, "_"), strings.TrimSuffix(parent, ".slice")+"-")
}

// IsLogin reports whether the unit is a login session.
func (u Unit) IsLogin() bool {
	return u.Manager == System && strings.HasPrefix(u.Name, "session-") && !u.IsService()
}

// IsService reports whether the unit is a service and not a scope.
func (u Unit) IsService() bool { return strings.HasSuffix(u.Name, ".service") }

// listSystemUnits returns the system manager's units that contain u, the outermost first.
func (u Unit) listSystemUnits() (units []Unit) {
	var cgroup string
	for name := range strings.SplitSeq(strings.TrimPrefix(u.Cgroup, "/"), "/") {
		cgroup += "/" + name
		units = append(units, Unit{Name: strings.TrimPrefix(name, "_"), Cgroup: cgroup})
		if path.Ext(name) != ".slice" {
			break
		}
	}
	return units
}
