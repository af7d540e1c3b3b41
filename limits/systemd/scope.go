package systemd

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/oomshim/oomshim/limits/kernfs"
)

// scopeManager returns the manager that creates the scope. Only root can always use u.Manager.
func (u Unit) scopeManager() Manager {
	if uid := os.Geteuid(); uid != 0 {
		return Manager(strconv.Itoa(uid))
	}
	return u.Manager
}

// OutermostExitedCgroup returns the outermost cgroup that StartTransientScope moves this process out of.
func (u Unit) OutermostExitedCgroup() string { return u.outermostExitedCgroupFor(u.scopeManager()) }

func (u Unit) outermostExitedCgroupFor(m Manager) string {
	rest, ok := strings.CutPrefix(u.Cgroup, "/user.slice/")
	if slice, _, _ := strings.Cut(rest, "/"); ok && m != u.Manager && slice != "user-"+string(m)+".slice" {
		return "/user.slice/" + slice // after su, the scope is in another user's slice
	}
	return u.Cgroup
}

// CheckReachable returns an error if a process in u cannot get a transient scope.
func (u Unit) CheckReachable() error {
	switch m := u.scopeManager(); {
	case m == System:
		return nil
	case m != u.Manager && (u.IsService() || u.Manager == System && !u.IsLogin()):
		return fmt.Errorf("%s is not delegated, and a scope in the user's service manager would outlive it", u.Name)
	case !kernfs.Exists(m.socketPath()):
		return fmt.Errorf("the user's systemd is not running (%s does not exist)", m.socketPath())
	}
	return nil
}

// ScopeOptions are the settings of a transient scope.
type ScopeOptions struct {
	TasksMax uint64
	// StopTimeout is how long the task may need to stop. TimeoutStopSec is above it.
	StopTimeout time.Duration
	// Controllers are those to delegate, or nil for all.
	Controllers []string
}

// StartTransientScope moves this process to a new delegated scope, which has the slice of u
// and stops with u.
func (u Unit) StartTransientScope(options ScopeOptions) error {
	return u.scopeManager().call(func(ctx context.Context, conn *systemd.Conn) error { return u.startScope(ctx, conn, options) })
}

func (u Unit) startScope(ctx context.Context, conn *systemd.Conn, options ScopeOptions) error {
	delegation := systemd.Property{Name: "Delegate", Value: dbus.MakeVariant(true)}
	if options.Controllers != nil {
		delegation = systemd.Property{Name: "DelegateControllers", Value: dbus.MakeVariant(options.Controllers)}
	}
	properties := []systemd.Property{
		systemd.PropDescription("oomshim task"),
		systemd.PropPids(0), // the sender, whose pid may differ in systemd's PID namespace
		delegation,
		{Name: "TasksMax", Value: dbus.MakeVariant(options.TasksMax)},
		{Name: "TimeoutStopUSec", Value: dbus.MakeVariant(uint64(options.StopTimeout.Microseconds() + dbusTimeout.Microseconds()))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	mode := "fail"
	if u.Manager == u.scopeManager() { // a manager cannot refer to another manager's units
		mode = "ignore-requirements" // otherwise BindsTo restarts a service that is stopping
		properties = append(append(properties, systemd.PropSlice(u.Slice)), u.dependencyProperties(ctx, conn)...)
	}
	name := fmt.Sprintf("oomshim-%d-%08x.scope", os.Getpid(), rand.Uint32()) // must differ from the pattern of task cgroups
	results := make(chan string, 1)
	if _, err := conn.StartTransientUnitContext(ctx, name, mode, properties, results); err != nil {
		return fmt.Errorf("start systemd scope %s: %w", name, err)
	}
	select {
	case result := <-results:
		if result != "done" {
			return fmt.Errorf("start systemd scope %s: job result %q", name, result)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("start systemd scope %s: timed out after %s", name, dbusTimeout)
	}
}

func (u Unit) dependencyProperties(ctx context.Context, conn *systemd.Conn) []systemd.Property {
	if !u.IsService() { // BindsTo would stop the new scope if this process is the last in u
		return []systemd.Property{{Name: "PartOf", Value: dbus.MakeVariant([]string{u.Name})}}
	}
	if state, err := conn.GetUnitPropertyContext(ctx, u.Name, "ActiveState"); err == nil {
		switch state.Value.Value() {
		case "active":
			return []systemd.Property{systemd.PropBindsTo(u.Name), systemd.PropAfter(u.Name)}
		case "inactive", "failed": // with KillMode=process, the caller can outlive the service
			return nil
		}
	}
	// Ordered after a oneshot service, the scope would wait for its own task.
	return []systemd.Property{systemd.PropBindsTo(u.Name)}
}
