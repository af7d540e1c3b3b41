package shim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/status"
)

const (
	shell       = "/bin/sh"
	defaultPath = "/usr/local/bin:/usr/bin:/bin"
)

// pidVariables are those in which systemd names a service's main process.
var pidVariables = []string{"LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"}

// program is a payload that is ready to fork.
type program struct {
	path       string
	args, env  []string
	dir        string
	credential *syscall.Credential
}

// execError is a command that cannot be executed.
type execError struct {
	name  string
	cause error
}

func (e *execError) Unwrap() error { return e.cause }

func (e *execError) Error() string {
	switch {
	case errors.Is(e.cause, unix.ENOENT):
		return fmt.Sprintf("cannot run %.200q: not found; check the name and PATH, and for a script its #! line", e.name)
	case errors.Is(e.cause, unix.EACCES):
		return fmt.Sprintf("cannot run %.200q: permission denied; it must be an executable file (chmod +x), in directories that the task's user may enter", e.name)
	}
	return fmt.Sprintf("cannot run %.200q: %v", e.name, e.cause)
}

func (e *execError) getExitCode() int {
	switch {
	case errors.Is(e.cause, unix.ENOENT), errors.Is(e.cause, unix.ENOTDIR):
		return status.ExitNotFound
	case errors.Is(e.cause, unix.EAGAIN), errors.Is(e.cause, unix.ENOMEM): // the fork failed, not the command
		return status.ExitShim
	}
	return status.ExitNotExecutable
}

// findProgram searches as execvp does. exec.LookPath would use the shim's PATH
// and working directory, and would report a file that is not executable as not found.
func findProgram(t config.Task) (program, error) {
	name := cmp.Or(t.Program, t.Command[0])
	p := program{path: name, args: t.Command, env: t.Environ(), dir: t.Cwd, credential: t.User.Credential()}
	if strings.Contains(name, "/") {
		return p.withOwnPID(name), nil
	}
	searchPath := defaultPath
	for _, entry := range p.env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			searchPath = value
		}
	}
	failure := unix.ENOENT
	for dir := range strings.SplitSeq(searchPath, ":") {
		p.path = cmp.Or(dir, ".") + "/" + name
		exists, executable := checkExecutable(resolveInDir(t.Cwd, p.path))
		if executable {
			return p.withOwnPID(name), nil
		}
		if exists {
			failure = unix.EACCES
		}
	}
	return p, &execError{name, failure}
}

func checkExecutable(path string) (isRegularFile, executable bool) {
	var st unix.Stat_t
	isRegularFile = unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG
	return isRegularFile, isRegularFile && unix.Access(path, unix.X_OK) == nil
}

// withOwnPID returns a program whose pid replaces the shim's in the variables by which a
// service manager addresses its main process. The pid is only known between fork and exec,
// where Go runs no code, so a shell sets them and then executes the command called name.
func (p program) withOwnPID(name string) program {
	var assignments string
	for _, entry := range p.env {
		if variable, value, _ := strings.Cut(entry, "="); slices.Contains(pidVariables, variable) && value == strconv.Itoa(os.Getpid()) {
			assignments += " " + variable + "=$$"
		}
	}
	if assignments == "" || name != p.args[0] { // a shell cannot pass another argv[0]
		return p
	}
	_, hasShell := checkExecutable(shell)
	if _, executable := checkExecutable(resolveInDir(p.dir, p.path)); !executable || !hasShell { // fork reports a missing program
		return p
	}
	var env, unexportable []string
	for _, entry := range p.env {
		if variable, _, _ := strings.Cut(entry, "="); !isShellName(variable) {
			unexportable = append(unexportable, entry)
		} else if variable != "LISTEN_PIDFDID" { // it identifies the shim, and is optional
			env = append(env, entry)
		}
	}
	script := "export" + assignments + `; exec "$@"`
	if !slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "PWD=") }) {
		script = "unset PWD; " + script
	}
	if len(unexportable) > 0 { // a shell may drop these from the environment
		p.args = slices.Concat([]string{"/usr/bin/env", "--"}, unexportable, p.args)
	}
	p.path, p.args, p.env = shell, append([]string{shell, "-c", script, "oomshim"}, p.args...), env
	return p
}

// setLimitVariables tells the payload its finite limits. It removes the values that an outer shim has set.
func setLimitVariables(env []string, l limits.ResolvedLimits) []string {
	const limitPrefix, thresholdPrefix = "OOMSHIM_MEMORY_LIMIT_BYTES=", "OOMSHIM_TERM_AT_BYTES="
	env = slices.DeleteFunc(env, func(entry string) bool {
		return strings.HasPrefix(entry, limitPrefix) || strings.HasPrefix(entry, thresholdPrefix)
	})
	if limit := l.EffectiveLimit(); limit != limits.Unlimited {
		env = append(env, limitPrefix+strconv.FormatInt(int64(limit), 10))
	}
	if l.ThresholdEnabled() {
		env = append(env, thresholdPrefix+strconv.FormatInt(int64(l.Threshold), 10))
	}
	return env
}

func isShellName(name string) bool {
	const letters, digits = "_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", "0123456789"
	return strings.IndexAny(name, letters) == 0 && strings.Trim(name, letters+digits) == ""
}

// resolveInDir returns the shim's path for one that the payload uses from dir.
func resolveInDir(dir, path string) string {
	if dir == "" || filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// fork does not use os/exec, which forks a probe first. Descriptors above 2 are inherited.
func (p program) fork(sys *syscall.SysProcAttr) (pid int, err error) {
	sys.Credential = p.credential
	attr := &syscall.ProcAttr{Dir: p.dir, Env: p.env, Files: []uintptr{0, 1, 2}, Sys: sys}
	err = sched.WithOriginalPriority(func() error { // recovering an earlier task raises the priority
		pid, err = syscall.ForkExec(p.path, p.args, attr)
		if errors.Is(err, unix.ENOEXEC) { // a script with no #! line
			pid, err = syscall.ForkExec(shell, append([]string{shell, p.path}, p.args[1:]...), attr)
		}
		return err
	})
	if err != nil {
		return 0, &execError{p.path, err}
	}
	return pid, nil
}
