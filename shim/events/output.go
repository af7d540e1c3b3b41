package events

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/statusfile"
)

const writeFlags = unix.O_WRONLY | unix.O_APPEND | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC

// OpenMode says whether Open creates a missing file.
type OpenMode int

// The modes. A process that recovers a task creates no file at a path that the payload may have changed.
const (
	OpenExisting OpenMode = 0
	OpenOrCreate OpenMode = unix.O_CREAT
)

// output is a file, a device or a pipe that many processes may append to. Its path
// is resolved only once, so that a payload cannot redirect later events.
type output struct {
	fd int
	// needsReader is set while fd is an O_PATH descriptor of a FIFO that has had no reader.
	needsReader bool
}

func (o *output) open(path string, mode OpenMode) (err error) {
	if inheritedFD, ok := statusfile.ParseDescriptorPath(path); ok {
		if err := statusfile.CheckInheritedDescriptor(inheritedFD); err != nil {
			return err
		}
		o.fd, err = unix.FcntlInt(uintptr(inheritedFD), unix.F_DUPFD_CLOEXEC, 0)
		return err
	}
	o.fd, err = unix.Open(path, writeFlags|int(mode)|unix.O_NOFOLLOW, 0o666)
	if errors.Is(err, unix.ENXIO) {
		return o.openFIFO(path)
	}
	switch {
	case errors.Is(err, unix.ELOOP):
		return errors.New("is a symbolic link; name the file itself")
	case errors.Is(err, unix.ENOENT) && mode == OpenOrCreate:
		return fmt.Errorf("%w; create its directory first", err)
	case err != nil:
		return fmt.Errorf("%w; name a file that this user can write to", err)
	}
	return nil
}

func (o *output) openFIFO(path string) (err error) {
	o.fd, err = unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	var info unix.Stat_t
	if err := unix.Fstat(o.fd, &info); err != nil || info.Mode&unix.S_IFMT != unix.S_IFIFO {
		o.close()
		return errors.New("is a socket or an absent device; name a file or a FIFO")
	}
	o.needsReader = true
	return nil
}

// write appends line in one system call, which keeps it whole. It returns EAGAIN if a pipe
// stays full for timeout, and ENXIO or EPIPE if it has no reader.
func (o *output) write(line []byte, timeout time.Duration) error {
	if o.needsReader {
		fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(o.fd), writeFlags, 0)
		if err != nil {
			return err
		}
		o.close()
		*o = output{fd: fd}
	}
	for {
		// An inherited descriptor may be in blocking mode, so poll comes first.
		readyCount, err := unix.Poll([]unix.PollFd{{Fd: int32(o.fd), Events: unix.POLLOUT}}, int(timeout.Milliseconds()))
		if err != nil {
			return err
		} else if readyCount == 0 {
			return unix.EAGAIN
		}
		length, err := unix.Write(o.fd, line)
		switch {
		case errors.Is(err, unix.EAGAIN): // another writer has filled the pipe
		case err == nil && length < len(line):
			return io.ErrShortWrite
		default:
			return err
		}
	}
}

func (o *output) close() { unix.Close(o.fd) }
