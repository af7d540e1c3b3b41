package mesos

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/status"
)

// shimBinary is the path of oomshim.
type shimBinary string

func findShim() (shimBinary, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("locate oomshim: %w; mount /proc", err)
	}
	path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "oomshim"))
	if err != nil {
		return "", fmt.Errorf("locate oomshim: %w; install both programs in one directory", err)
	}
	return shimBinary(path), nil
}

// configureDefaults sets defaults.NoTaskCgroups from the enforcement that oomshim would select.
func (b shimBinary) configureDefaults(defaults *config.ExecutorDefaults, logger *log.Logger) error {
	if defaults.Enforce == config.Sampled {
		defaults.NoTaskCgroups = true
		return nil
	}
	var diagnosis struct {
		Obstacle *string `json:"obstacle"`
	}
	output, err := exec.Command(string(b), "doctor", "--json", "--parent="+defaults.Parent).Output()
	if err == nil {
		err = json.Unmarshal(output, &diagnosis, lenientJSON)
	}
	if err != nil {
		return fmt.Errorf("run %q doctor: %w; install both programs from one release", b, err)
	}
	if diagnosis.Obstacle != nil {
		defaults.NoTaskCgroups = true
		logger.Printf("tasks cannot have their own cgroups: %q; run the executor as root, or with --enforce sampled", *diagnosis.Obstacle)
	}
	return nil
}

// shimProcess implements process.
type shimProcess struct {
	binary     shimBinary
	cmd        *exec.Cmd
	statusPath string
}

func (b shimBinary) start(invocation config.Invocation, statusPath string) (process, error) {
	if err := os.Remove(statusPath); err != nil && !errors.Is(err, os.ErrNotExist) { // it would be read as this task's status
		return nil, err
	}
	cmd := exec.Command(string(b), slices.Concat([]string{"run"}, invocation.Flags, []string{"--status=" + statusPath})...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(invocation.Stdin), os.Stdout, os.Stderr
	// If the executor is killed, even with its process group, each shim terminates its task. The kernel sends
	// Pdeathsig when the forking thread exits; in Go only a thread that is locked to a goroutine exits early.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start oomshim run: %w", err)
	}
	return &shimProcess{b, cmd, statusPath}, nil
}

func (p *shimProcess) terminate(grace *time.Duration) error {
	var err error
	if grace == nil {
		err = p.cmd.Process.Signal(syscall.SIGTERM)
	} else if p.cmd.Process.Signal(syscall.Signal(0)) == nil { // the pid is not reaped yet
		err = queueTermSignal(p.cmd.Process.Pid, int32(min(max(grace.Milliseconds(), 1), math.MaxInt32)))
	}
	if err != nil && !errors.Is(err, os.ErrProcessDone) && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("send SIGTERM to oomshim run: %w", err)
	}
	return nil
}

// queueTermSignal is sigqueue(3) for SIGTERM. The shim takes the value as the grace period.
func queueTermSignal(pid int, graceMilliseconds int32) error {
	const siQueue = -1
	info := struct { // siginfo_t on 64-bit Linux
		signal, errno, code, _ int32
		pid, uid, value        int32
		_                      [100]byte
	}{signal: int32(unix.SIGTERM), code: siQueue, pid: int32(os.Getpid()), uid: int32(os.Getuid()), value: graceMilliseconds}
	if _, _, errno := unix.Syscall(unix.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(unix.SIGTERM), uintptr(unsafe.Pointer(&info))); errno != 0 {
		return errno
	}
	return nil
}

func (p *shimProcess) wait() (status.Status, error) {
	exitErr := p.cmd.Wait()
	result, err := readStatus(p.statusPath)
	// A shim that was killed leaves its task to the watchdog or to oomshim wait. The latter
	// would block forever on a path that the shim never acquired, for which oomshim status fails.
	if errors.Is(err, os.ErrNotExist) && exec.Command(string(p.binary), "status", p.statusPath).Run() == nil {
		_ = exec.Command(string(p.binary), "wait", p.statusPath).Run() // it exits with the task's code
		result, err = readStatus(p.statusPath)
	}
	if err != nil {
		return result, fmt.Errorf("oomshim run wrote no status (%w): %w; see stderr in the sandbox", cmp.Or(exitErr, errors.New("exit status 0")), err)
	}
	return result, nil
}

// readStatus bounds the read and validates the state, since tasks can write to the sandbox.
func readStatus(path string) (status.Status, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return status.Status{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, status.MaxBytes))
	if err != nil {
		return status.Status{}, err
	}
	result, err := status.Decode(data)
	if err != nil || !slices.Contains([]status.State{status.Finished, status.Failed, status.Killed, status.Error}, result.State) {
		return status.Status{}, fmt.Errorf("%s is not a final status", path)
	}
	return result, nil
}
