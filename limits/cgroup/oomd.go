package cgroup

import (
	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
)

// CountOOMDKills returns how often systemd-oomd has killed the task's cgroup or one beneath it.
// It sends a plain SIGKILL, which no counter of the kernel shows.
func (p Paths) CountOOMDKills() (count int64, err error) {
	if !p.V2 {
		return 0, nil
	}
	err = walk(p.Memory, func(dir string) error {
		// The first is written before the kill, since systemd 251. The second counts processes, after the kill.
		count += max(readIntXattr(dir, "user.oomd_ooms"), min(readIntXattr(dir, "user.oomd_kill"), 1))
		return nil
	})
	return count, err
}

// readIntXattr returns 0 for an extended attribute that cannot be read.
func readIntXattr(dir, name string) int64 {
	var buf [24]byte
	n, _ := unix.Getxattr(dir, name, buf[:])
	return kernfs.ParseInt(buf[:max(n, 0)])
}
