package shim

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/shim/state"
)

// initialPIDNamespace is the kernel's fixed inode number for the namespace that contains every process.
const initialPIDNamespace = 0xEFFFFFFC

// errNotOwned is wrapped by each reason for which this process may only read a task whose state file is not locked.
var errNotOwned = errors.New("the task is left unchanged")

var (
	errCopy            = fmt.Errorf("%w: its state file is a copy", errNotOwned)
	errSupervised      = fmt.Errorf("%w: another process has locked its cgroup", errNotOwned)
	errOtherHost       = fmt.Errorf("%w: it was started on another host", errNotOwned)
	errOtherNamespace  = fmt.Errorf("%w: it was started in another PID namespace", errNotOwned)
	errHiddenNamespace = fmt.Errorf("%w, which is not visible from this one", errOtherNamespace)
)

func identifyMachine() state.Machine {
	host, _ := os.Hostname()
	bootID, _ := kernfs.Read("/proc/sys/kernel/random/boot_id", nil)
	namespace, _ := readPIDNamespace("self")
	return state.Machine{Host: host, BootID: string(bytes.TrimSpace(bootID)), PIDNamespace: namespace}
}

func readPIDNamespace(pid string) (inode uint64, err error) {
	var st unix.Stat_t
	err = unix.Stat("/proc/"+pid+"/ns/pid", &st)
	return st.Ino, err
}

// sharesPIDs reports whether a pid names the same process on both machines.
func sharesPIDs(a, b state.Machine) bool {
	return a.BootID == b.BootID && a.PIDNamespace == b.PIDNamespace
}

// checkMachine returns nil if this process can see the processes of task, or if none can have survived.
func checkMachine(task *state.State) error {
	stored, local := task.Machine, identifyMachine()
	switch {
	case sharesPIDs(stored, local):
		return nil
	case stored.Host != local.Host:
		return fmt.Errorf("%w; run oomshim status on %q", errOtherHost, stored.Host)
	case stored.BootID != local.BootID, task.ShimIsInit:
		return nil
	}
	if err := checkNamespaceExited(stored.PIDNamespace, local.PIDNamespace); err != nil {
		return fmt.Errorf("%w; run oomshim status in that namespace", err)
	}
	return nil
}

// checkNamespaceExited returns nil if no process is left in the PID namespace stored.
// Only a process in the initial namespace can establish that.
func checkNamespaceExited(stored, local uint64) error {
	if stored == initialPIDNamespace {
		return errOtherNamespace
	}
	entries, err := os.ReadDir("/proc")
	seesAll := err == nil && local == initialPIDNamespace
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		namespace, err := readPIDNamespace(entry.Name())
		if err == nil && namespace == stored {
			return errOtherNamespace
		}
		if kernfs.IgnoreGone(err) != nil && mayBeInNestedNamespace(entry.Name()) {
			seesAll = false
		}
	}
	if !seesAll {
		return errHiddenNamespace
	}
	return nil
}

// mayBeInNestedNamespace also works for another user's process, whose namespace cannot be read.
func mayBeInNestedNamespace(pid string) bool {
	text, err := kernfs.Read("/proc/"+pid+"/status", nil)
	return err != nil || len(bytes.Fields(kernfs.FindField(text, "NSpid:"))) > 1
}
