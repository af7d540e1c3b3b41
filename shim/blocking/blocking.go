// Package blocking wraps operations that can block indefinitely, such as I/O on a
// hung file server or on a pipe that has no reader.
package blocking

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// RunWithTimeout returns the result of operation, or an error after timeout. An
// operation that times out keeps running in its goroutine.
func RunWithTimeout(timeout time.Duration, operation func() error) error {
	done := make(chan error, 1)
	go func() { done <- operation() }()
	select {
	case err := <-done:
		return err
	case <-time.After(timeout):
		return fmt.Errorf("timed out after %s", timeout)
	}
}

// WriteAll writes data to fd, which may be non-blocking. Unlike os.File, it does
// not raise SIGPIPE for a broken stdout or stderr.
func WriteAll(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		switch {
		case err == nil:
			data = data[n:]
		case errors.Is(err, unix.EAGAIN):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return nil
}
