package systemd

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const (
	dbusTimeout   = 25 * time.Second // the D-Bus default
	systemBusPath = "/run/dbus/system_bus_socket"
)

// Manager identifies a service manager: System, or the uid of a user manager.
type Manager string

// System is the system service manager.
const System Manager = ""

// socketPath does not rely on XDG_RUNTIME_DIR, which su and cron leave unset.
func (m Manager) socketPath() string {
	if m == System {
		return "/run/systemd/private"
	}
	return "/run/user/" + string(m) + "/systemd/private"
}

// call runs request with a connection to m, which is closed after dbusTimeout.
func (m Manager) call(request func(context.Context, *systemd.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), dbusTimeout)
	defer cancel()
	// The library dials once for calls and once for signals; both share one connection here.
	conn, err := systemd.NewConnection(sync.OnceValues(func() (*dbus.Conn, error) { return m.dial(ctx) }))
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	return request(ctx, conn)
}

// dial uses the manager's private socket, which needs no bus daemon and is faster. That
// of the system manager accepts only root.
func (m Manager) dial(ctx context.Context) (*dbus.Conn, error) {
	socket := m.socketPath()
	if m == System && os.Geteuid() != 0 {
		socket = systemBusPath
	}
	conn, err := dbus.Dial("unix:path="+socket, dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))})
	if err == nil && socket == systemBusPath {
		err = conn.Hello()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
