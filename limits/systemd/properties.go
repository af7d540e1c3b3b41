package systemd

import (
	"context"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/dbus"

	"github.com/oomshim/oomshim/limits/kernfs"
)

// selectiveMigrationVersion is the first systemd that moves a unit's processes only in the v1
// hierarchies that the unit gains or loses. Earlier ones move them in all, at every reload.
const selectiveMigrationVersion = 247

var (
	// filterSettings are enforced by BPF programs or firewall rules that refer to the unit's
	// cgroup. No control file shows them, and only the system manager applies them.
	filterSettings = []string{
		"IPAddressAllow", "IPAddressDeny", "IPIngressFilterPath", "IPEgressFilterPath", "BPFProgram", "DevicePolicy", "DeviceAllow",
		"SocketBindAllow", "SocketBindDeny", "RestrictNetworkInterfaces", "BindNetworkInterface", "NFTSet",
	}
	// oomdSettings make systemd-oomd monitor the unit's cgroup.
	oomdSettings = []string{"ManagedOOMSwap", "ManagedOOMMemoryPressure"}
)

// Properties are a unit's settings as its manager reports them.
type Properties struct {
	// IsUnknown is set for a cgroup that another program has named like a scope.
	IsUnknown   bool
	IsDelegated bool
	// Settings are those that are bound to the unit's cgroup and that no control file shows, such as "IPAddressDeny=".
	Settings []string

	values map[string]any
}

// CanReadProperties is false for a unit of another user's manager, as after su.
func (u Unit) CanReadProperties() bool { return u.Manager == System || u.Manager == u.scopeManager() }

// ReadProperties queries the unit's manager.
func (u Unit) ReadProperties() (Properties, error) {
	var values map[string]any
	err := u.Manager.call(func(ctx context.Context, conn *systemd.Conn) (err error) {
		kind := path.Ext(u.Name)
		values, err = conn.GetUnitTypePropertiesContext(ctx, u.Name, strings.ToUpper(kind[1:2])+kind[2:])
		return err
	})
	if err != nil {
		return Properties{}, fmt.Errorf("read the settings of %s: %w", u.Name, err)
	}
	return u.parseProperties(values), nil
}

func (u Unit) parseProperties(values map[string]any) Properties {
	p := Properties{values: values, IsDelegated: values["Delegate"] == true, IsUnknown: !u.IsService() && values["ControlGroup"] == ""}
	if u.Manager == System {
		p.Settings = p.listSetProperties(filterSettings)
	}
	p.Settings = append(p.Settings, p.listSetProperties(oomdSettings)...)
	return p
}

func (p Properties) listSetProperties(names []string) (settings []string) {
	for _, name := range names {
		if isSet(p.values[name]) {
			settings = append(settings, name+"=")
		}
	}
	return settings
}

// isSet reports whether a property that is a policy name or a list differs from its default.
func isSet(value any) bool {
	switch value := value.(type) {
	case string:
		return value != "" && value != "auto"
	case []any: // a structure, such as the flag and the list of RestrictNetworkInterfaces
		return slices.ContainsFunc(value, isSet)
	}
	list := reflect.ValueOf(value)
	return list.Kind() == reflect.Slice && list.Len() > 0
}

// ListExitedAncestorSettings returns the filters of the units above u that StartTransientScope moves this process out of.
func (u Unit) ListExitedAncestorSettings() (settings []string, err error) {
	outermost := u.OutermostExitedCgroup()
	for _, ancestor := range u.listSystemUnits() {
		if len(ancestor.Cgroup) < len(outermost) || ancestor.Cgroup == u.Cgroup {
			continue
		}
		p, err := ancestor.ReadProperties()
		if err != nil {
			return nil, err
		}
		settings = append(settings, p.listSetProperties(filterSettings)...)
	}
	return settings, nil
}

// HasImplicitFirewall reports whether systemd attaches a program for ingress and one for egress
// to u without a filter of u's own: to count its traffic, or for the address lists of a slice,
// which it compiles into the programs of every unit there. p holds the properties of u.
func (u Unit) HasImplicitFirewall(p Properties) (bool, error) {
	if p.values["IPAccounting"] == true {
		return true, nil
	}
	for _, ancestor := range append(u.listSystemUnits(), Unit{Name: rootSlice}) {
		if ancestor.Cgroup == u.Cgroup {
			continue
		}
		inherited, err := ancestor.ReadProperties()
		if err != nil || isSet(inherited.values["IPAddressAllow"]) || isSet(inherited.values["IPAddressDeny"]) {
			return err == nil, err
		}
	}
	return false, nil
}

// ListMovableControllers returns the v1 controllers, of those that a task can use, in whose
// hierarchies systemd may move a process of u back to the unit's cgroup. p holds the properties of u.
func (u Unit) ListMovableControllers(p Properties) ([]string, error) {
	var version string
	if !p.IsDelegated {
		err := u.Manager.call(func(ctx context.Context, conn *systemd.Conn) (err error) {
			version, err = conn.GetManagerPropertyContext(ctx, "Version")
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("read the version of systemd: %w", err)
		}
	}
	return p.listMovableControllers(version), nil
}

// listMovableControllers omits the controllers that the unit has for itself. It gains and
// loses any other whenever a unit beside it starts or stops needing that controller.
func (p Properties) listMovableControllers(version string) []string {
	stable, _ := p.values["DelegateControllers"].([]string)
	if !p.IsDelegated && kernfs.ParseInt([]byte(strings.TrimLeft(version, `"v`))) < selectiveMigrationVersion {
		return []string{"memory", "cpu", "pids"}
	}
	hasLimit := func(name string) bool {
		limit, ok := p.values[name].(uint64)
		return ok && limit != ^uint64(0)
	}
	isOwn := map[string]bool{
		"memory": p.values["MemoryAccounting"] == true || hasLimit("MemoryMax") || hasLimit("MemoryLimit"),
		"cpu":    hasLimit("CPUQuotaPerSecUSec") || hasLimit("CPUWeight") || hasLimit("CPUShares"),
		"pids":   p.values["TasksAccounting"] == true || hasLimit("TasksMax"),
	}
	return slices.DeleteFunc([]string{"memory", "cpu", "pids"}, func(c string) bool { return isOwn[c] || slices.Contains(stable, c) })
}
