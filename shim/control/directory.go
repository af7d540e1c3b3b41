// Package control lets a user list, stop and resize running tasks without a daemon.
// Each long-running shim listens on a Unix socket in a private directory of its user.
package control

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// RuntimeDirectoryVariable names the one directory that replaces the default base directories.
const RuntimeDirectoryVariable = "OOMSHIM_RUNTIME_DIR"

const directoryPrefix = "oomshim-"

// listBaseDirectories returns the candidate parents of uid's socket directory. A shim
// uses the first that works, and a client searches all. They do not depend on TMPDIR or
// XDG_RUNTIME_DIR, which differ between a login, cron and a service of one user.
func listBaseDirectories(uid int) []string {
	if base := os.Getenv(RuntimeDirectoryVariable); base != "" {
		return []string{base}
	}
	return []string{"/run", "/tmp", "/run/user/" + strconv.Itoa(uid), "/dev/shm"}
}

func joinDirectoryPath(base string, uid int) string {
	return filepath.Join(base, directoryPrefix+strconv.Itoa(uid))
}

// directory is the location of a user's sockets.
type directory struct {
	path string
	uid  int
}

// open returns an O_PATH descriptor, and fails unless only d.uid can access the directory.
// Another user may have created the path first, since its parent can be world-writable.
func (d directory) open() (int, error) {
	fd, err := unix.Open(d.path, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open %q: %w", d.path, err)
	}
	var info unix.Stat_t
	err = unix.Fstat(fd, &info)
	if err == nil && (int(info.Uid) != d.uid || info.Mode&0o077 != 0) {
		err = fmt.Errorf("owner %d and mode %04o, expected owner %d and mode 0700", info.Uid, info.Mode&0o7777, d.uid)
	}
	if err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("verify %q: %w", d.path, err)
	}
	return fd, nil
}

// createDirectory opens this user's socket directory in base, and creates it if necessary.
func createDirectory(base string) (int, error) {
	path := joinDirectoryPath(base, os.Geteuid())
	if err := unix.Mkdir(path, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, fmt.Errorf("mkdir %q: %w", path, err)
	}
	return directory{path, os.Geteuid()}.open()
}

// formatFDPath returns a path to the file that fd refers to. It is immune to renames,
// and fits in a socket address however long the real path is.
func formatFDPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// A socket is named IDHASH-STATUSHASH-RUNID. The hashes let a client find a task
// without waking every shim, and keep users' text out of the path.
type socketName struct {
	idHash, statusHash, runID string
}

func newSocketName(id, statusPath string) socketName {
	return socketName{hashText(id), hashStatusPath(statusPath), fmt.Sprintf("%016x", rand.Uint64())}
}

// parseSocketName rejects the temporary name of a socket that is not listening yet.
func parseSocketName(text string) (socketName, bool) {
	parts := strings.Split(text, "-")
	if len(parts) != 3 || strings.Trim(text, "0123456789abcdef-") != "" {
		return socketName{}, false
	}
	return socketName{parts[0], parts[1], parts[2]}, true
}

func (n socketName) String() string { return n.idHash + "-" + n.statusHash + "-" + n.runID }

func hashText(text string) string {
	hash := fnv.New64a()
	hash.Write([]byte(text))
	return fmt.Sprintf("%016x", hash.Sum64())
}

// hashStatusPath identifies the directory of path by its inode, because a directory
// has many paths. It returns "" if path is empty or the directory is inaccessible.
func hashStatusPath(path string) string {
	parent, name := filepath.Split(path) // not Dir, which resolves ".." without following links
	var info unix.Stat_t
	if path == "" || unix.Stat(parent+".", &info) != nil {
		return ""
	}
	return hashText(fmt.Sprint(info.Dev, info.Ino, "/", name))
}
