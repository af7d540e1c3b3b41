package control

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

var (
	// ErrShimExited means that a shim exited before it received a request.
	ErrShimExited = errors.New("the task is no longer running")
	// ErrDenied is wrapped by the error for a shim that refuses this process.
	ErrDenied = errors.New("access denied")
)

// Task is a running task, as its shim described it.
type Task struct {
	Status status.Status
	// StatusPath is absolute, or empty if the task has no status file.
	StatusPath string
	// ShimPID is 0 if the shim is outside this process's PID namespace.
	ShimPID int
	UID     int
	// RunID is unique to this run, unlike the id and the pid.
	RunID string

	socket socket
}

// Stop terminates the task as SIGTERM to its shim does, and returns once it has finished.
func (t Task) Stop() error {
	err := t.socket.execute(request{Stop: true})
	if errors.Is(err, ErrShimExited) {
		return nil
	}
	return err
}

// UpdateLimits returns once the kernel has the new limits. With force, a task that does
// not fit in them has its grace period to shrink, and the error may be ErrTerminated.
func (t Task) UpdateLimits(changes limits.Changes, force bool) error {
	return t.socket.execute(request{Update: &changes, Force: force})
}

// socket is the control socket of one shim.
type socket struct {
	directory directory
	name      socketName
}

// connect opens the socket, and removes it if its shim has died.
func (s socket) connect() (connection, error) {
	directoryFD, err := s.directory.open()
	if err != nil {
		return connection{}, err
	}
	defer unix.Close(directoryFD)
	// Root must not follow a symbolic link that the directory's owner has planted.
	pathFD, err := unix.Openat(directoryFD, s.name.String(), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return connection{}, ErrShimExited
	} else if err != nil {
		return connection{}, err
	}
	defer unix.Close(pathFD)
	var info unix.Stat_t
	if err := unix.Fstat(pathFD, &info); err != nil || info.Mode&unix.S_IFMT != unix.S_IFSOCK || int(info.Uid) != s.directory.uid {
		return connection{}, fmt.Errorf("%w: not a socket of uid %d", ErrDenied, s.directory.uid)
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return connection{}, err
	}
	err = unix.Connect(fd, &unix.SockaddrUnix{Name: formatFDPath(pathFD)})
	if err == nil {
		return newConnection(fd), nil
	}
	unix.Close(fd)
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		_ = unix.Unlinkat(directoryFD, s.name.String(), 0) // another client may have removed it
		return connection{}, ErrShimExited
	case errors.Is(err, unix.EAGAIN):
		return connection{}, errors.New("a shim's connection backlog is full; check whether it is stopped")
	}
	return connection{}, err
}

// readTask returns the task of the socket's shim.
func (s socket) readTask() (Task, error) {
	conn, err := s.connect()
	if err != nil {
		return Task{}, err
	}
	defer conn.close()
	_ = unix.Shutdown(conn.fd, unix.SHUT_WR) // it only saves the shim from waiting for a request
	return s.readGreeting(conn, ResponseTimeout)
}

// readGreeting verifies the shim's user, and reads its running status.
func (s socket) readGreeting(conn connection, timeout time.Duration) (Task, error) {
	peer, err := readPeerCredentials(conn.fd)
	if err != nil {
		return Task{}, err
	}
	if int(peer.Uid) != s.directory.uid {
		return Task{}, fmt.Errorf("%w: pid %d has uid %d, expected %d", ErrDenied, peer.Pid, peer.Uid, s.directory.uid)
	}
	task := Task{ShimPID: int(peer.Pid), UID: s.directory.uid, RunID: s.name.runID, socket: s}
	greeting, err := task.receiveResponse(conn, timeout)
	if err != nil {
		return Task{}, err
	}
	task.StatusPath = string(greeting.StatusPath)
	if err := json.Unmarshal(greeting.Status, &task.Status); err != nil {
		return Task{}, fmt.Errorf("decode the status from shim pid %d: %w", task.ShimPID, err)
	}
	return task, nil
}

// execute sends req, and waits for its result.
func (s socket) execute(req request) error {
	conn, err := s.connect()
	if err != nil {
		return err
	}
	defer conn.close()
	task, err := s.readGreeting(conn, requestTimeout)
	if err != nil {
		return err
	}
	if err := send(conn.fd, req); errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return ErrShimExited
	} else if err != nil {
		return err
	}
	resp, err := task.receiveResponse(conn, requestTimeout)
	for err == nil && resp.Code == codePending {
		resp, err = task.receiveResponse(conn, requestTimeout)
		if errors.Is(err, ErrShimExited) {
			return fmt.Errorf("shim pid %d was killed before it completed the request; its watchdog terminates the task", task.ShimPID)
		}
	}
	return err
}

var responseBuffers = sync.Pool{New: func() any { return new([maxMessageBytes]byte) }}

// receiveResponse returns an error unless the response's code is codeOK or codePending.
func (t Task) receiveResponse(conn connection, timeout time.Duration) (response, error) {
	buffer := responseBuffers.Get().(*[maxMessageBytes]byte)
	defer responseBuffers.Put(buffer)
	resp, err := receive[response](conn, buffer[:], timeout)
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET):
		return resp, ErrShimExited
	case errors.Is(err, os.ErrDeadlineExceeded):
		return resp, fmt.Errorf("shim pid %d did not respond within %s; check whether it is stopped", t.ShimPID, timeout)
	case err != nil:
		return resp, fmt.Errorf("read from shim pid %d: %w", t.ShimPID, err)
	}
	switch resp.Code {
	case codeOK, codePending:
		return resp, nil
	case codeDenied:
		return resp, fmt.Errorf("%w: %s", ErrDenied, resp.Message)
	case codeTerminated:
		return resp, ErrTerminated
	default:
		return resp, errors.New(resp.Message)
	}
}
