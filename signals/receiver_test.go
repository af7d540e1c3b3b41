package signals

import (
	"os"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// startReceiver installs the assembly handler, which stays for the rest of the process.
func startReceiver(t *testing.T) Receiver {
	t.Helper()
	receiver, err := NewReceiver()
	if err != nil {
		t.Fatal(err)
	}
	return receiver
}

func waitForSignal(receiver Receiver) Info {
	for ready := 0; ready <= 0; { // the signal itself may interrupt the poll
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(receiver.FD), Events: unix.POLLIN}}, -1)
	}
	info, _ := receiver.Next()
	return info
}

func TestReceiverQueuesEachSignalWithItsSender(t *testing.T) {
	receiver := startReceiver(t)
	for _, sig := range []syscall.Signal{unix.SIGUSR1, unix.SIGTERM, unix.SIGUSR1, unix.SIGWINCH, unix.SIGABRT, unix.SIGSEGV, unix.SIGXCPU, minRealTime, maxSignal} {
		if err := Send(sig, os.Getpid()); err != nil {
			t.Fatal(err)
		}
		if info := waitForSignal(receiver); info.Signal() != sig || info.WasSentToGroupOf(os.Getpid()) || info.WasCausedByReceiver() {
			t.Errorf("%s from kill(2) was received as %+v", Name(sig), info)
		}
	}
	if info, more := receiver.Next(); more {
		t.Errorf("%+v is still queued", info)
	}
}

func TestOwnFaultStillPanics(t *testing.T) {
	receiver := startReceiver(t)
	defer func() {
		_, panicked := recover().(runtime.Error)
		if _, queued := receiver.Next(); queued || !panicked {
			t.Errorf("queued %t, panicked %t", queued, panicked)
		}
	}()
	var missing *Receiver
	t.Log(missing.FD)
}

func TestOwnBrokenPipeIsRecognized(t *testing.T) {
	receiver := startReceiver(t)
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		t.Fatal(err)
	}
	unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	_, _ = unix.Write(pipe[1], []byte{0})
	if info := waitForSignal(receiver); info.Signal() != unix.SIGPIPE || !info.WasCausedByReceiver() {
		t.Errorf("actual %+v", info)
	}
}

func TestForwardKeepsTheQueuedValue(t *testing.T) {
	receiver := startReceiver(t)
	expected := Info{number: minRealTime + 1, code: siQueue, senderPID: 7, value: 42, valueHigh: 43}
	if err := expected.Forward(os.Getpid()); err != nil {
		t.Fatal(err)
	}
	if actual := waitForSignal(receiver); actual != expected {
		t.Errorf("actual %+v, expected %+v", actual, expected)
	}
}
