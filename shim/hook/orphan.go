package hook

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/signals/process"
	"github.com/oomshim/oomshim/signals/procfs"
)

const orphanPollInterval = 10 * time.Millisecond

// ResolveGate is called by the watchdog of a Runner whose process was killed. A hook that
// waits at the gate runs if its start was recorded, and otherwise exits.
func ResolveGate(gateFD int, recorded bool) {
	line := gateCancel
	if recorded {
		line = gateOpen
	}
	_, _ = unix.Write(gateFD, []byte(line)) // EPIPE means that no hook is waiting
}

// DiscardOutput keeps an isolated hook from blocking on its output after its Runner's process has exited.
func DiscardOutput(outputFD int) {
	go func() { _, _ = io.Copy(io.Discard, os.NewFile(uintptr(outputFD), "pipe")) }()
}

// WaitForOrphan enforces the timeout of a hook whose shim was killed. Its exit code is lost.
func WaitForOrphan(id process.ID, deadline time.Time) (timedOut bool, err error) {
	alive, err := procfs.IsAlive(id)
	if !alive {
		return false, err
	}
	for alive && !timedOut {
		time.Sleep(orphanPollInterval)
		timedOut = time.Now().After(deadline)
		alive, err = procfs.IsAlive(id)
	}
	_ = unix.Kill(-id.PID, unix.SIGKILL)
	return timedOut, err
}
