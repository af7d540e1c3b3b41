package procfs

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/signals/process"
)

// startShell runs a script that ends by blocking, and returns its pid once it is in the expected state.
func startShell(t *testing.T, script string, stdin *os.File, expected process.State) int {
	t.Helper()
	dir := t.TempDir()
	cmd := exec.Command("sh", "-c", script)
	cmd.Dir, cmd.Stdin, cmd.SysProcAttr = dir, stdin, &unix.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
		_ = cmd.Wait()
	})
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		_, readyErr := os.Stat(filepath.Join(dir, "ready"))
		if activity, _ := ReadActivity(cmd.Process.Pid); readyErr == nil && activity.State == expected {
			return cmd.Process.Pid
		}
	}
	t.Fatalf("%q did not reach state %d", script, expected)
	return 0
}

func TestWaitingForAChildIsRecognized(t *testing.T) {
	for _, script := range []string{": >ready; sleep 60; exit", "sleep 60 & : >ready; wait"} {
		activity, err := ReadActivity(startShell(t, script, os.Stdin, process.StateWaitingForChild))
		if err != nil || activity.ParentPID != os.Getpid() || !activity.InShimSession {
			t.Errorf("%q: actual %+v, %v", script, activity, err)
		}
	}
}

func TestPipeInputIsMeasuredWithoutConsumingIt(t *testing.T) {
	inherited, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer inherited.Close()
	writer.Close()
	for setup, expected := range map[string]process.IO{
		":":                                      {},
		"echo abc >p & exec <p; wait":            {ReadsPipe: true, Unread: 4},
		"echo abc >p & exec 3<p 4<&3; wait":      {ReadsPipe: true, Unread: 4},
		": >p & exec <p; wait":                   {ReadsPipe: true, AtEndOfInput: true},
		": >p & exec 3<p; wait":                  {},
		"sleep 60 >p & exec <p":                  {ReadsPipe: true},
		"exec 3<>p 4<p; echo jobserver-token >p": {},
	} {
		pid := startShell(t, "mkfifo p; "+setup+"; : >ready; exec sleep 60", inherited, process.StateSleeping)
		for range 2 {
			readings, err := ReadIO([]int{pid})
			if err != nil {
				t.Fatal(err)
			}
			expected.Transferred, expected.RunQueueTime = max(readings[0].Transferred, 1), readings[0].RunQueueTime
			if readings[0] != expected {
				t.Errorf("%q: actual %+v, expected %+v", setup, readings[0], expected)
			}
		}
	}
}
