package signals

import (
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// os/signal does not report a signal's sender, which distinguishes a Ctrl-C (the
// payload also gets it from the terminal) from kill -INT (it does not). So an
// assembly handler copies the start of each siginfo to a pipe. That also saves
// each launch the two threads that os/signal starts.

// receiverPipe is the descriptor that the handler writes to.
var receiverPipe int64 //nolint:unused // read by the assembly

// runtimeHandler is the Go runtime's signal handler, to which faultHandler passes real faults.
var runtimeHandler uintptr //nolint:unused // read by the assembly

// getEntryPoints returns the addresses of the two handlers and of their sigreturn trampoline.
// faultHandler queues only a signal that a process sent.
func getEntryPoints() (handler, faultHandler, restorer uintptr)

// sigaction is the kernel's struct on amd64 and arm64.
type sigaction struct {
	handler, flags, restorer uintptr
	mask                     uint64
}

const (
	sigIgn = 1
	// SA_SIGINFO, SA_RESTORER, SA_ONSTACK (goroutine stacks are too small) and SA_RESTART.
	handlerFlags = 0x4 | 0x04000000 | 0x08000000 | 0x10000000
)

// Receiver queues the signals that this process receives. A process has at most one.
type Receiver struct {
	// FD is readable while a signal is queued.
	FD int
}

// NewReceiver starts catching every signal but those of job control and of the runtime.
// A signal that the caller ignores, as nohup does SIGHUP, stays ignored.
func NewReceiver() (Receiver, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return Receiver{}, fmt.Errorf("create signal pipe: %w", err)
	}
	receiverPipe = int64(pipe[1])
	handler, faultHandler, restorer := getEntryPoints()
	runtimeHandler = swapAction(unix.SIGURG, nil).handler
	for sig := syscall.Signal(1); sig <= maxSignal; sig++ {
		catch := sigaction{handler: handler, flags: handlerFlags, restorer: restorer, mask: ^uint64(0)}
		switch sig {
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT, unix.SIGURG, sigCancel, sigSetXID:
			continue
		case unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS:
			catch.handler = faultHandler
		default:
		}
		// Almost no signal is ignored, so restoring those takes fewer calls than asking first.
		if previous := swapAction(sig, &catch); previous.handler == sigIgn {
			swapAction(sig, &previous)
		}
	}
	return Receiver{FD: pipe[0]}, nil
}

// Next dequeues the oldest signal, without blocking.
func (r Receiver) Next() (info Info, ok bool) {
	n, _ := unix.Read(r.FD, unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)))
	return info, n > 0
}

// RaiseWithDefaultAction terminates this process with sig. It returns if this is PID 1.
func RaiseWithDefaultAction(sig syscall.Signal) {
	swapAction(sig, &sigaction{})
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
}

// swapAction calls rt_sigaction, which cannot fail for a catchable signal.
func swapAction(sig syscall.Signal, action *sigaction) (old sigaction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig),
		uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)), unsafe.Sizeof(old.mask), 0, 0)
	return old
}
