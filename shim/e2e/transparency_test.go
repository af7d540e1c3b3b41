//go:build !guest

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestVariablesThatNameTheServicePIDNameThePayload(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	const asService = `exec env -i PATH="$PATH" LISTEN_FDS=1 LISTEN_PID=$$ WATCHDOG_PID=$$ SYSTEMD_EXEC_PID=1 oomshim run -m 64M -s status.json `
	task := s.runScript(asService + "--env discovery.type='a b' env")
	task.requireSuccess()
	pid := *task.status.Payload.PID
	expectContains(t, "the environment", task.stdout.String(),
		fmt.Sprintf("LISTEN_PID=%d\n", pid), fmt.Sprintf("WATCHDOG_PID=%d\n", pid), "SYSTEMD_EXEC_PID=1\n", "LISTEN_FDS=1\n", "discovery.type=a b\n")

	task = s.runScript(asService + "cat /proc/self/cmdline")
	expectEqual(t, "argv", strings.ReplaceAll(task.stdout.String(), "\x00", " "), "cat /proc/self/cmdline ")
	s.runScript(asService+"./missing").requireResult(status.Failed, status.LaunchFailed, 127)
}

func TestDeathByASignalGetsOneLineAsInAShell(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	for signal, expected := range map[string]string{
		"SEGV": "oomshim: Was killed by SIGSEGV (Segmentation fault), which oomshim did not send.\n",
		"37":   "oomshim: Was killed by SIGRTMIN+3, which oomshim did not send.\n",
		"INT":  "", "PIPE": "",
	} {
		task := s.runTask("-m", "64M", "sh", "-c", "ulimit -c 0; kill -"+signal+" $$")
		expectEqual(t, "stderr after "+signal, strings.Replace(task.stderr.String(), ", core dumped", "", 1), expected)
	}
}

func TestRealTimeSignalCanBeTheTerminationSignal(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "64M", "--term-signal", "RTMIN+3", "sh", "-c", "touch ready; exec sleep 60")
	task.terminate()
	task.requireResult(status.Killed, "", 128+37)
	expectEqual(t, "ending.signal", task.status.Termination.Signal, "SIGRTMIN+3")
}

func TestShimDoesNotForwardItsOwnSIGPIPE(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	// The reader of stderr has exited before the shim writes its first verbose line.
	s.runScript("exec 2> >(:); wait $!; exec oomshim run -v -m 64M -s status.json sleep 0.5").requireResult(status.Finished, "", 0)
}
