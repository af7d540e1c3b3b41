package cgroup

import (
	"errors"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
)

// ListTasks returns the cgroups that shims have created, innermost first: those
// beneath an explicit Parent, and otherwise all that are visible.
func (p *Parent) ListTasks() (tasks []Paths, err error) {
	dirs, err := findTaskDirs(p.searchRoot())
	indexByName := map[string]int{}
	for _, dir := range dirs {
		indexByName[path.Base(dir)] = len(tasks)
		tasks = append(tasks, Paths{V2: p.V2, Memory: dir})
	}
	if p.V2 || len(tasks) == 0 {
		return tasks, err
	}
	for _, controller := range v1Controllers {
		m, notMounted := p.findMount(controller.hierarchy, p.own[controller.hierarchy])
		if notMounted != nil {
			continue
		}
		dirs, findErr := findTaskDirs(m.point)
		err = errors.Join(err, findErr)
		for _, dir := range dirs {
			if index, ok := indexByName[path.Base(dir)]; ok {
				*controller.dir(&tasks[index]) = dir
			}
		}
	}
	return tasks, err
}

func (p *Parent) searchRoot() string {
	if p.explicit {
		return p.Dir
	}
	return p.memory.point
}

// RemoveUnusedLeaves restores the cgroups, in the range of ListTasks, that have a
// leaf but no task: a shim may be killed between creating the two.
func (p *Parent) RemoveUnusedLeaves() error {
	return walk(p.searchRoot(), func(dir string) error {
		if unix.Access(dir, unix.W_OK) != nil {
			return nil
		}
		return restoreFromLeaf(dir)
	})
}

func findTaskDirs(root string) (dirs []string, err error) {
	err = walk(root, func(dir string) error {
		if dir != root && isTaskDir(dir) {
			dirs = append(dirs, dir)
		}
		return nil
	})
	return dirs, err
}

// LockWithin locks the cgroup. The lock is nil if the cgroup does not exist, and the
// error is EWOULDBLOCK if another process still holds the lock after timeout.
func (p Paths) LockWithin(timeout time.Duration) (*kernfs.File, error) {
	const pollInterval = 5 * time.Millisecond
	deadline := time.Now().Add(timeout)
	for {
		lock, err := tryLock(p.Memory)
		if !errors.Is(err, unix.EWOULDBLOCK) || !time.Now().Before(deadline) {
			return lock, kernfs.IgnoreGone(err)
		}
		time.Sleep(pollInterval)
	}
}

// DuplicateLock returns a second descriptor for lock, which is held until both are closed.
func DuplicateLock(lock *kernfs.File) (*kernfs.File, error) {
	fd, err := unix.FcntlInt(uintptr(lock.FD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return &kernfs.File{FD: fd}, nil
}

// LockIfStale locks the cgroup if no shim does and the caller may remove it; otherwise
// lock is nil. It also returns the path of the task's status file, if it has one.
func (p Paths) LockIfStale() (lock *kernfs.File, statusPath string) {
	if unix.Access(p.Memory, unix.W_OK) != nil {
		return nil, ""
	}
	lock, _ = tryLock(p.Memory)
	var st unix.Stat_t
	if lock == nil || unix.Fstat(lock.FD, &st) != nil || int(st.Uid) != os.Geteuid() { // root follows no path that a user chose
		return lock, ""
	}
	buf := make([]byte, unix.PathMax)
	n, _ := unix.Fgetxattr(lock.FD, statusPathXattr, buf)
	return lock, string(buf[:max(n, 0)])
}
