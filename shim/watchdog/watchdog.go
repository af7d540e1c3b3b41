// Package watchdog starts the process that finishes a task if its supervisor is killed. That
// process waits for the end of a pipe that only the supervisor holds open.
package watchdog

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/descriptors"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/signals"
)

// Command is the hidden command that a watchdog runs.
const Command = "watchdog"

// The descriptors of a watchdog. Having lockFD open holds the cgroup's lock.
const (
	executableFD = 3 + iota
	StateFileFD
	TargetFD
	lockFD
	HookGateFD
	HookOutputFD
)

const (
	// shellName is the shell's argv[0]. BusyBox selects its applet by the last component.
	shellName = "oomshim-watchdog/sh"
	// A waiting shell uses a tenth of the memory of a second Go process. It retries after
	// SIGTERM, which systemd sends when a service's main process exits, and which kills a Go
	// process that is still starting.
	script = `trap '' HUP INT QUIT TERM USR1 USR2 PIPE; read _; while /proc/self/fd/3 ` + Command + `; test $? = 143; do :; done`
	// isolatedVariable is the only variable of an isolated watchdog.
	isolatedVariable = "OOMSHIM_ISOLATED_WATCHDOG"
)

// Options describe a watchdog. A descriptor of -1 is passed as closed.
type Options struct {
	StateFile, Target, Lock, HookGate, HookOutput int
	// Isolated is for a supervisor that did not launch the task. The watchdog then gets
	// neither its environment nor its streams, which its caller may read to their end.
	Isolated bool
	// WithoutShell is for a /bin/sh that starts but does not work.
	WithoutShell bool
}

// Process is a watchdog that this process started.
type Process struct {
	PID int
	// livenessFD is the write end of the pipe that the watchdog reads.
	livenessFD int
}

// Start starts a watchdog.
func Start(options Options) (*Process, error) {
	var livenessPipe [2]int
	if err := unix.Pipe2(livenessPipe[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	defer unix.Close(livenessPipe[0])
	pid, err := fork(livenessPipe[0], options)
	if err != nil {
		unix.Close(livenessPipe[1])
		return nil, err
	}
	sched.ResetPriority(pid)
	return &Process{PID: pid, livenessFD: livenessPipe[1]}, nil
}

func fork(stdin int, o Options) (pid int, err error) {
	executable, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0) // an upgrade may replace the file
	if err != nil {
		return 0, err
	}
	defer unix.Close(executable)
	attr := &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{Setsid: true}, Files: []uintptr{
		uintptr(stdin), 1, 2, executableFD: uintptr(executable), StateFileFD: uintptr(o.StateFile), TargetFD: uintptr(o.Target),
		lockFD: uintptr(o.Lock), HookGateFD: uintptr(o.HookGate), HookOutputFD: uintptr(o.HookOutput),
	}}
	if o.Isolated {
		null, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return 0, err
		}
		defer unix.Close(null)
		attr.Dir, attr.Env = "/", []string{isolatedVariable + "=1"}
		attr.Files[unix.Stdout], attr.Files[unix.Stderr] = uintptr(null), uintptr(null)
		attr.Files, err = descriptors.CloseOthers(attr.Files)
		if err != nil {
			return 0, err
		}
	}
	if !o.WithoutShell {
		pid, err = syscall.ForkExec("/bin/sh", []string{shellName, "-c", script}, attr)
	}
	if o.WithoutShell || err != nil {
		pid, err = syscall.ForkExec("/proc/self/fd/3", []string{"oomshim", Command}, attr)
	}
	return pid, err
}

// Stop kills and reaps the watchdog.
func (p *Process) Stop() {
	_ = unix.Kill(p.PID, unix.SIGKILL)
	_, _ = unix.Wait4(p.PID, nil, 0, nil)
	p.Release()
}

// Release closes the pipe. A watchdog that is alive then finishes the task.
func (p *Process) Release() { unix.Close(p.livenessFD) }

// WaitForSupervisorExit is called by the watchdog. isolated is the option with which it was started.
func WaitForSupervisorExit() (isolated bool, err error) {
	if _, err := signals.NewReceiver(); err != nil { // it is never read, so signals have no effect
		return false, err
	}
	if mode, err := unix.FcntlInt(executableFD, unix.F_GETFL, 0); err != nil || mode&unix.O_PATH == 0 {
		return false, errors.New("this command is only for oomshim's own use")
	}
	for fd := executableFD; fd <= HookOutputFD; fd++ {
		unix.CloseOnExec(fd)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	return os.Getenv(isolatedVariable) != "", nil
}
