package control

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

// The protocol is one JSON message a packet, on a SOCK_SEQPACKET socket:
//
//  1. The shim sends a response with the running status, or refuses the peer.
//  2. The client sends one request, unless it has already shut down its side to read only the status.
//  3. The shim sends a pending response at once and every heartbeatInterval, and then the final one.
//
// Both sides ignore unknown keys, since shims of an older version may still be running.
const (
	// ResponseTimeout is how long a client that lists or finds tasks waits for a shim.
	ResponseTimeout   = time.Second
	heartbeatInterval = 500 * time.Millisecond
	// requestTimeout is how long either side waits for each message of a stop or an update. It
	// is longer, because the shim has just responded, and terminating many tasks loads the host.
	requestTimeout  = 15 * time.Second
	maxMessageBytes = status.MaxBytes + 2*unix.PathMax
)

// ErrTerminated is the result of a forced update whose task did not shrink in its grace period.
var ErrTerminated = errors.New("the task did not shrink to the new limit within its grace period, and was terminated")

// request has exactly one of Stop and Update set.
type request struct {
	Stop   bool            `json:"stop,omitzero"`
	Update *limits.Changes `json:"update,omitzero"`
	Force  bool            `json:"force,omitzero"`
}

type responseCode string

const (
	codeOK         responseCode = "ok"
	codePending    responseCode = "pending"
	codeDenied     responseCode = "denied"
	codeFailed     responseCode = "failed"
	codeTerminated responseCode = "terminated"
)

type response struct {
	Code    responseCode   `json:"code"`
	Message string         `json:"message,omitzero"`
	Status  jsontext.Value `json:"status,omitzero"`
	// StatusPath is bytes, because a path need not be valid UTF-8.
	StatusPath []byte `json:"status_path,omitzero"`
}

// connection is a connected, non-blocking socket.
type connection struct {
	fd   int
	file *os.File // owns fd, and provides read deadlines
}

func newConnection(fd int) connection {
	return connection{fd, os.NewFile(uintptr(fd), "control socket")}
}

func (c connection) close() { c.file.Close() }

func readPeerCredentials(fd int) (*unix.Ucred, error) {
	return unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
}

// send never blocks: it fails if the peer has stopped reading.
func send[T request | response](fd int, message T) error {
	data, err := json.Marshal(message, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return unix.Send(fd, data, unix.MSG_NOSIGNAL)
}

// receive reads one message into buffer and decodes it. It returns io.EOF if the
// peer has closed the connection, and os.ErrDeadlineExceeded after timeout.
func receive[T request | response](c connection, buffer []byte, timeout time.Duration) (message T, err error) {
	if err := c.file.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return message, err
	}
	length, err := c.file.Read(buffer)
	if err != nil {
		return message, err
	}
	err = json.Unmarshal(buffer[:length], &message)
	return message, err
}
