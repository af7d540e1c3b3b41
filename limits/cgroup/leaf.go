package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
)

// A v2 cgroup that contains processes cannot enable the memory controller for its
// children. So the first shim moves those processes to one shared leaf cgroup, tasks
// become siblings of that leaf, and the last shim to exit moves the processes back.
const leafName = "oomshim.leaf"

// controllersXattr is the extended attribute of a leaf that lists the controllers that shims have enabled in its parent.
const controllersXattr = "user.oomshim.controllers"

// readOwnControllers returns the controllers that shims have enabled in dir. The first release and
// kernels before 5.7 keep no list, and then the result is every controller that a shim may enable.
func readOwnControllers(dir string) []string {
	var buf [64]byte
	n, err := unix.Getxattr(path.Join(dir, leafName), controllersXattr, buf[:])
	if err != nil {
		return []string{"memory", "cpu", "pids"}
	}
	return strings.Fields(string(buf[:n]))
}

// writeOwnControllers does nothing if dir has no leaf.
func writeOwnControllers(dir string, controllers []string) {
	unique := slices.Compact(slices.Sorted(slices.Values(controllers)))
	_ = unix.Setxattr(path.Join(dir, leafName), controllersXattr, []byte(strings.Join(unique, " ")), 0)
}

// leafLockTimeout allows for holders that each move a few processes, at about 10 ms each.
const leafLockTimeout = 30 * time.Second

// HasLeaf reports whether a shim has already created a leaf cgroup in p.
func (p *Parent) HasLeaf() bool { return kernfs.Exists(path.Join(p.Dir, leafName)) }

// enableControllers enables the available controllers for the children of dir. The
// library would write the file on every launch, and each write waits for dying cgroups.
func enableControllers(dir string, controllers []string) error {
	var files fileSet
	enabled, available := files.readFields(dir+"/cgroup.subtree_control"), files.readFields(dir+"/cgroup.controllers")
	missing := slices.DeleteFunc(slices.Clone(controllers), func(c string) bool {
		return slices.Contains(enabled, c) || !slices.Contains(available, c)
	})
	if files.err != nil || len(missing) == 0 {
		return files.err
	}
	writeOwnControllers(dir, append(readOwnControllers(dir), missing...)) // first, in case this process is killed
	return writeSubtreeControl(dir, "+", missing)
}

// moveToLeaf enables controllers in a cgroup that may contain processes. The caller
// must create its task's cgroup before it calls unlock, or the move may be undone.
func moveToLeaf(dir string, controllers []string) (unlock func(), err error) {
	unlock, err = lockLeaf(dir)
	if err != nil {
		return nil, err
	}
	leaf := path.Join(dir, leafName)
	err = os.Mkdir(leaf, 0o755)
	if err == nil {
		writeOwnControllers(dir, nil)
	}
	move := func() error {
		moveProcesses(dir, leaf)
		return nil
	}
	moveAndEnable := func() error {
		moveProcesses(dir, leaf)
		return enableControllers(dir, controllers)
	}
	if err == nil || errors.Is(err, os.ErrExist) {
		err = retryOnEBUSY(moveAndEnable)
	}
	if errors.Is(err, unix.EOPNOTSUPP) && canDisableControllers(dir) { // dir has both processes and controllers
		err = runWithoutControllers(dir, move)
		if err == nil {
			err = retryOnEBUSY(moveAndEnable)
		}
	}
	if err != nil {
		unlock()
		return nil, errors.Join(err, restoreFromLeaf(dir))
	}
	return unlock, nil
}

// restoreFromLeaf undoes moveToLeaf if dir contains no task. With controllers still
// enabled, systemd could not start the unit's next command.
func restoreFromLeaf(dir string) error {
	// Each shim checks after removing its own cgroup, so the last one sees no other.
	if unused, err := hasUnusedLeaf(dir); !unused {
		return err
	}
	unlock, err := lockLeaf(dir)
	if err != nil {
		return err
	}
	defer unlock()
	if unused, err := hasUnusedLeaf(dir); !unused {
		return err
	}
	othersRemain, err := disableOwnControllers(dir)
	if err != nil {
		return err
	}
	leaf := path.Join(dir, leafName)
	moveBack := func() error {
		moveProcesses(leaf, dir)
		return removeDir(leaf)
	}
	switch {
	case !othersRemain:
		return retryOnEBUSY(moveBack)
	case canDisableControllers(dir):
		return runWithoutControllers(dir, moveBack)
	}
	_ = removeDir(leaf) // no process can return to dir, so a leaf that has any stays
	return nil
}

// canDisableControllers reports whether the controllers of dir can be disabled and enabled again
// without a loss: no child but the leaf has settings, and each may be enabled beside processes.
func canDisableControllers(dir string) bool {
	var files fileSet
	isDomainController := func(c string) bool { return c != "cpu" && c != "cpuset" && c != "pids" }
	enabled := files.readFields(dir + "/cgroup.subtree_control")
	children, err := listChildren(dir)
	return cmp.Or(files.err, err) == nil && len(children) == 1 && len(enabled) > 0 && !slices.ContainsFunc(enabled, isDomainController)
}

// runWithoutControllers calls move while the controllers of dir are disabled. Otherwise
// the kernel moves no process between dir and its leaf.
func runWithoutControllers(dir string, move func() error) error {
	var files fileSet
	enabled := files.readFields(dir + "/cgroup.subtree_control")
	if err := cmp.Or(files.err, writeSubtreeControl(dir, "-", enabled)); err != nil {
		return err
	}
	err := retryOnEBUSY(func() error {
		if err := move(); err != nil {
			return err
		}
		return writeSubtreeControl(dir, "+", enabled)
	})
	if err != nil {
		_ = writeSubtreeControl(dir, "+", enabled)
	}
	return err
}

// writeSubtreeControl enables controllers if sign is "+", and disables them if it is "-".
func writeSubtreeControl(dir, sign string, controllers []string) error {
	if len(controllers) == 0 {
		return nil
	}
	return kernfs.Write(dir+"/cgroup.subtree_control", sign+strings.Join(controllers, " "+sign))
}

// disableOwnControllers reports whether controllers that another program enabled remain.
func disableOwnControllers(dir string) (othersRemain bool, err error) {
	var files fileSet
	enabled := files.readFields(dir + "/cgroup.subtree_control")
	own := slices.DeleteFunc(readOwnControllers(dir), func(c string) bool { return !slices.Contains(enabled, c) })
	if err := cmp.Or(files.err, writeSubtreeControl(dir, "-", own)); err != nil {
		return false, err
	}
	writeOwnControllers(dir, nil)
	return len(enabled) > len(own), nil
}

func hasUnusedLeaf(dir string) (bool, error) {
	if !kernfs.Exists(path.Join(dir, leafName)) {
		return false, nil
	}
	children, err := listChildren(dir)
	return err == nil && !slices.ContainsFunc(children, isTaskDir), err
}

// lockLeaf blocks in the kernel, because many polling shims would starve the lock's holder.
func lockLeaf(dir string) (unlock func(), err error) {
	lock, err := kernfs.Open(dir + "/cgroup.subtree_control") // not dir, which an outer shim may have locked
	if err != nil {
		return nil, err
	}
	if unix.Flock(lock.FD, unix.LOCK_EX|unix.LOCK_NB) == nil { // avoids the goroutine if there is no contention
		return lock.Close, nil
	}
	locked := make(chan error, 1)
	go func() { locked <- unix.Flock(lock.FD, unix.LOCK_EX) }()
	select {
	case err = <-locked:
	case <-time.After(leafLockTimeout):
		go func() {
			<-locked //nolint:errcheck // the caller has the timeout as its error
			lock.Close()
		}()
		return nil, fmt.Errorf("lock %s: timed out after %s", dir, leafLockTimeout)
	}
	if err != nil {
		lock.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return lock.Close, nil
}

// moveProcesses ignores errors, because the caller's next step fails if a process remains.
func moveProcesses(from, to string) {
	pids, _ := readPIDs(from)
	for _, pid := range pids {
		_ = kernfs.Write(to+"/cgroup.procs", strconv.Itoa(pid))
	}
}
