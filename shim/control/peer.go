package control

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/signals/procfs"
)

// maxAncestorCount bounds the search through a peer's ancestors.
const maxAncestorCount = 1024

var errPeerInsideTask = errors.New("a task cannot be controlled from inside itself; run this command outside the task")

// authorizePeer accepts this process's user and root, unless the peer is in the task.
// The shim is a child subreaper, so every process of its task descends from it.
func authorizePeer(peer *unix.Ucred) error {
	if peer.Uid != 0 && int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("uid %d cannot control a task of uid %d", peer.Uid, os.Geteuid())
	}
	pid := int(peer.Pid)
	for range maxAncestorCount {
		if pid == 0 { // above the root of this PID namespace
			return nil
		}
		if pid != int(peer.Pid) && startedBeforeShim(pid) {
			return nil
		}
		parentPID, err := procfs.ReadParentPID(pid) // also 0 if /proc hides pid
		switch {
		case err != nil && !errors.Is(err, os.ErrPermission):
			return fmt.Errorf("verify pid %d: %w", peer.Pid, err)
		case parentPID == os.Getpid():
			return errPeerInsideTask
		case parentPID == 0 && errors.Is(unix.Kill(pid, 0), unix.ESRCH):
			pid = int(peer.Pid) // an ancestor has exited, and its children have a new parent
		default:
			pid = parentPID
		}
	}
	return fmt.Errorf("the ancestors of pid %d cannot be verified", peer.Pid)
}

// readShimStartTime returns 0 after an error, which no process precedes.
var readShimStartTime = sync.OnceValue(func() int64 {
	shim, _ := procfs.Identify(os.Getpid())
	return shim.StartTime
})

// startedBeforeShim ends the search early: such a process cannot descend from the shim.
func startedBeforeShim(pid int) bool {
	ancestor, _ := procfs.Identify(pid) // StartTime is 0 if it is unknown
	return ancestor.StartTime != 0 && ancestor.StartTime < readShimStartTime()
}
