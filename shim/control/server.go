package control

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

const (
	listenBacklog       = 128
	maxRequestBytes     = 1024
	acceptRetryInterval = 100 * time.Millisecond
)

// Handler executes requests for a Server. Its methods are called concurrently.
type Handler interface {
	// ReadStatus returns the running status.
	ReadStatus() status.Status
	// RequestStop starts the termination of the task, as SIGTERM to the shim does.
	RequestStop()
	// UpdateLimits returns once the kernel has the new limits, or with the reason why
	// it has not. With force, that may be ErrTerminated.
	UpdateLimits(changes limits.Changes, force bool) error
}

// Server answers the clients of one task.
type Server struct {
	handler     Handler
	statusPath  string
	directoryFD int
	name        string
	listener    *os.File

	// mu orders the start of a request before or after Close.
	mu             sync.Mutex
	closed         chan struct{}
	activeRequests sync.WaitGroup
}

// Listen registers the task, and serves it until Close. statusPath is absolute, or empty.
func Listen(id, statusPath string, handler Handler) (*Server, error) {
	s := &Server{handler: handler, statusPath: statusPath, name: newSocketName(id, statusPath).String(), closed: make(chan struct{})}
	var errs []error
	for _, base := range listBaseDirectories(os.Geteuid()) {
		err := s.listenIn(base)
		if err == nil {
			go s.acceptConnections()
			return s, nil
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

func (s *Server) listenIn(base string) (err error) {
	s.directoryFD, err = createDirectory(base)
	if err != nil {
		return err
	}
	fd, err := createListener(s.directoryFD, s.name)
	if err != nil {
		unix.Close(s.directoryFD)
		return err
	}
	s.listener = os.NewFile(uintptr(fd), "control listener")
	return nil
}

// createListener gives the socket its name only once it listens, because clients
// remove a socket that refuses connections.
func createListener(directoryFD int, name string) (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	temporaryName := "." + name
	err = unix.Bind(fd, &unix.SockaddrUnix{Name: formatFDPath(directoryFD) + "/" + temporaryName})
	if err == nil {
		err = unix.Listen(fd, listenBacklog)
	}
	if err == nil {
		err = unix.Renameat(directoryFD, temporaryName, directoryFD, name)
	}
	if err != nil {
		_ = unix.Unlinkat(directoryFD, temporaryName, 0) // it exists only if bind succeeded
		unix.Close(fd)
		return -1, os.NewSyscallError("listen", err)
	}
	return fd, nil
}

// Close unregisters the task, and tells the clients that wait for a stop that it has finished.
func (s *Server) Close() {
	_ = unix.Unlinkat(s.directoryFD, s.name, 0) // on a failure, the next client removes it
	unix.Close(s.directoryFD)
	s.mu.Lock()
	close(s.closed)
	s.mu.Unlock()
	s.activeRequests.Wait()
	s.listener.Close()
}

// acceptConnections waits in the runtime's network poller, until Close. A blocking
// accept would keep a thread, and the runtime's monitor would poll it after each client.
func (s *Server) acceptConnections() {
	listener, err := s.listener.SyscallConn()
	if err != nil {
		return
	}
	_ = listener.Read(func(listenFD uintptr) (done bool) {
		for {
			fd, _, err := unix.Accept4(int(listenFD), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
			switch {
			case err == nil:
				s.serveConnection(fd)
			case errors.Is(err, unix.EAGAIN) || s.isClosed():
				return false
			default: // out of descriptors or memory
				time.Sleep(acceptRetryInterval)
			}
		}
	})
}

func (s *Server) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

// serveConnection sends the running status. It runs on the accepting goroutine, because
// waking another thread and the network poller would cost more than the status itself.
// Errors of send and receive mean that the client has left, and are ignored.
func (s *Server) serveConnection(fd int) {
	peer, err := readPeerCredentials(fd)
	if err == nil {
		err = authorizePeer(peer)
	}
	if err != nil {
		_ = send(fd, response{Code: codeDenied, Message: err.Error()})
		unix.Close(fd)
		return
	}
	_ = send(fd, response{Code: codeOK, Status: s.handler.ReadStatus().MarshalLine(), StatusPath: []byte(s.statusPath)})
	var firstByte [1]byte
	if length, _, err := unix.Recvfrom(fd, firstByte[:], unix.MSG_PEEK); length == 0 && err == nil { // no request follows
		unix.Close(fd)
		return
	}
	go s.serveRequest(newConnection(fd))
}

func (s *Server) serveRequest(conn connection) {
	defer conn.close()
	req, err := receive[request](conn, make([]byte, maxRequestBytes), requestTimeout)
	if err != nil || !s.beginRequest() {
		return
	}
	defer s.activeRequests.Done()
	// A client that has timed out has reported a failure, so its request must not run.
	if send(conn.fd, response{Code: codePending}) != nil {
		return
	}
	result := make(chan response, 1)
	go func() { result <- s.executeRequest(req) }()
	for {
		select {
		case final := <-result:
			_ = send(conn.fd, final)
			return
		case <-time.After(heartbeatInterval):
			if send(conn.fd, response{Code: codePending}) != nil {
				return
			}
		}
	}
}

// beginRequest makes Close wait for a request. It returns false after Close.
func (s *Server) beginRequest() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return false
	}
	s.activeRequests.Add(1)
	return true
}

func (s *Server) executeRequest(req request) response {
	var err error
	switch {
	case req.Stop:
		s.handler.RequestStop()
		<-s.closed
	case req.Update != nil:
		err = s.handler.UpdateLimits(*req.Update, req.Force)
	default:
		err = errors.New("unsupported request: the task runs under an older oomshim")
	}
	switch {
	case errors.Is(err, ErrTerminated):
		<-s.closed // so that the status exists when the client returns
		return response{Code: codeTerminated}
	case err != nil:
		return response{Code: codeFailed, Message: err.Error()}
	}
	return response{Code: codeOK}
}
