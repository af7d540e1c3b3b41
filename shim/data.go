package shim

import (
	"errors"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/blocking"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/state"
)

// dataTimeout keeps a hung file server from blocking the status.
const dataTimeout = 10 * time.Second

func toAbsolutePath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// readSizeAs returns the size of a regular file that user can read, or nil. It uses
// that user's credentials, because the payload may have left a link to any file.
func readSizeAs(user *state.User, path string) *int64 {
	var st unix.Stat_t
	err := blocking.RunWithTimeout(dataTimeout, func() error {
		if c := (*config.User)(user).Credential(); c != nil {
			runtime.LockOSThread() // never unlocked: these calls change one thread, which exits with the goroutine
			groups := make([]int, len(c.Groups))
			for i, gid := range c.Groups {
				groups[i] = int(gid)
			}
			if err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(c.Gid)), unix.Setfsuid(int(c.Uid))); err != nil {
				return err
			}
		}
		if err := unix.Stat(path, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			return errors.Join(err, unix.EINVAL)
		}
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Fstat(fd, &st)
	})
	if err != nil {
		return nil
	}
	return &st.Size
}
