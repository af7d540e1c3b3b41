// Package hook starts the --on-threshold command, and runs the --on-exit command: that one
// once, even if the process that starts it is killed.
//
// Starting a process and recording that it has started cannot be one step. So the hook's
// shell first waits at a gate: a pipe that the starting process and its watchdog can both
// write to. The starting process records the pid and then opens the gate. If it is killed,
// the watchdog opens the gate for a hook that was recorded, and cancels one that was not.
package hook

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/blocking"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/descriptors"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

const (
	shell = "/bin/sh"
	// gateScript takes the gate's descriptor. Its $0 is the hook.
	gateScript = `read OOMSHIM_GATE <&%[1]d && test "$OOMSHIM_GATE" = open && exec ` + shell + ` -c "$0" %[1]d<&-`
	gateOpen   = "open\n"
	gateCancel = "cancel\n"
	// maxShellFD is the highest descriptor that every shell can redirect.
	maxShellFD = 9

	// killTimeout bounds the wait for a hook that does not exit on SIGKILL.
	killTimeout = time.Second
	// pipeTimeout bounds the wait for a write to the hook's stdin, and for the end of its output.
	pipeTimeout = time.Second
)

// pipe is a blocking pipe. The zero value is none, and its descriptors are -1.
type pipe struct{ reader, writer *os.File }

func newPipe() (pipe, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return pipe{}, os.NewSyscallError("pipe2", err)
	}
	return pipe{os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe")}, nil
}

func (p pipe) close() {
	_ = p.reader.Close()
	_ = p.writer.Close()
}

// Runner runs one hook. Create it before the watchdog, which needs its descriptors.
type Runner struct {
	isolated bool
	gate     pipe
	// output carries an isolated hook's stdout and stderr, so that the hook never keeps
	// this process's own streams open after it has exited.
	output pipe
}

// NewRunner returns a Runner. An isolated one is for a process that did not launch the task: its
// hook gets none of this process's variables, descriptors or terminal, and its output goes to stderr.
func NewRunner(isolated bool) (r *Runner, err error) {
	r = &Runner{isolated: isolated}
	r.gate, err = newPipe()
	if err == nil && isolated {
		r.output, err = newPipe()
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// GetWatchdogFDs returns the descriptors for ResolveGate and DiscardOutput. output is -1 unless r is isolated.
func (r *Runner) GetWatchdogFDs() (gate, output int) {
	return int(r.gate.writer.Fd()), int(r.output.reader.Fd())
}

// Close releases the descriptors.
func (r *Runner) Close() {
	r.gate.close()
	r.output.close()
}

// Run runs the task's hook with result on its stdin. The hook's command starts only after record has returned.
func (r *Runner) Run(task *state.Task, result status.Status, record func(pid int)) (status.Hook, error) {
	pid, err := r.start(task, result)
	if err != nil {
		return status.Hook{}, err
	}
	if r.isolated {
		waitForOutput := r.relayOutput()
		defer waitForOutput()
	}
	record(pid)
	_, _ = r.gate.writer.WriteString(gateOpen) // the pipe is empty, and this process is a reader
	return waitForChild(pid, task.HookTimeout), nil
}

func (r *Runner) start(task *state.Task, result status.Status) (pid int, err error) {
	stdin, err := newStdin(result)
	if err != nil {
		return 0, err
	}
	defer stdin.Close()
	files, gateFD, err := r.listFiles(stdin)
	if err != nil {
		return 0, err
	}
	args := []string{shell, "-c", fmt.Sprintf(gateScript, gateFD), task.Hook}
	sys := &syscall.SysProcAttr{Setpgid: !r.isolated, Setsid: r.isolated, Credential: (*config.User)(task.User).Credential()}
	attr := &syscall.ProcAttr{Dir: task.Cwd, Env: buildEnvironment(task, result, r.isolated), Files: files, Sys: sys}
	if r.isolated {
		return forkShell(args, attr, "/")
	}
	return forkShell(args, attr, "")
}

// forkShell starts in fallbackDir if it cannot start in attr.Dir.
func forkShell(args []string, attr *syscall.ProcAttr, fallbackDir string) (pid int, err error) {
	fork := func() error {
		pid, err = syscall.ForkExec(shell, args, attr)
		return err
	}
	if sched.WithOriginalPriority(fork) != nil { // the payload may have removed the directory, or its user may not enter it
		attr.Dir = fallbackDir
		err = sched.WithOriginalPriority(fork)
	}
	return pid, err
}

// newStdin returns a pipe that already contains result, so that the hook can read it if this process is killed.
func newStdin(result status.Status) (*os.File, error) {
	stdin, err := newPipe()
	if err != nil {
		return nil, err
	}
	// A pipe buffers a whole status unless its user is over the kernel's quota. Then the write continues in the background.
	_ = blocking.RunWithTimeout(pipeTimeout, func() error {
		_, err := stdin.writer.Write(result.MarshalIndent())
		return cmp.Or(err, stdin.writer.Close())
	})
	return stdin.reader, nil
}

// listFiles returns the hook's descriptors. The gate gets the first number that the caller has not passed.
func (r *Runner) listFiles(stdin *os.File) (files []uintptr, gateFD int, err error) {
	if r.isolated {
		files = []uintptr{stdin.Fd(), r.output.writer.Fd(), r.output.writer.Fd(), r.gate.reader.Fd()}
		gateFD = len(files) - 1
		files, err = descriptors.CloseOthers(files)
		return files, gateFD, err
	}
	files = []uintptr{stdin.Fd(), 1, 2}
	for len(files) < maxShellFD && descriptors.IsInherited(len(files)) {
		files = append(files, uintptr(len(files)))
	}
	return append(files, r.gate.reader.Fd()), len(files), nil
}

// relayOutput copies the output of a hook that has started to stderr.
func (r *Runner) relayOutput() (waitForEnd func()) {
	_ = r.output.writer.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.Copy(stderrWriter{}, r.output.reader)
	}()
	return func() {
		select {
		case <-done:
		case <-time.After(pipeTimeout):
		}
	}
}

// stderrWriter never fails, so that a broken stderr does not block the hook.
type stderrWriter struct{}

func (stderrWriter) Write(data []byte) (int, error) {
	_ = blocking.WriteAll(unix.Stderr, data)
	return len(data), nil
}

// waitForChild reaps the hook only after killing its process group, so that the group's id is not reused.
func waitForChild(pid int, timeout time.Duration) (outcome status.Hook) {
	outcome.TimedOut = blocking.RunWithTimeout(timeout, func() error {
		return unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}) != nil
	_ = unix.Kill(-pid, unix.SIGKILL)
	var waitStatus syscall.WaitStatus
	err := blocking.RunWithTimeout(killTimeout, func() error {
		_, err := syscall.Wait4(pid, &waitStatus, 0, nil)
		return err
	})
	if err == nil && !outcome.TimedOut {
		outcome.ExitCode = new(process.DecodeExit(waitStatus).ShellCode())
	}
	return outcome
}
