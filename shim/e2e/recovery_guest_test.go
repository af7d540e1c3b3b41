//go:build guest

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// The exemption needs CAP_SYS_RESOURCE, which a host's root may lack.
func TestWatchdogsHookIsNotExemptFromTheOOMKiller(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.setMemoryLimit("256M")
	task := s.newScript(`echo 200 >/proc/self/oom_score_adj
		exec oomshim run -m 64M -s status.json --on-exit 'cat /proc/self/oom_score_adj >hook' payload touch=ready sleep=2m`).start()
	s.waitForFile("ready")
	waitUntil(t, "the shim is exempt", func() bool { return readProcFile(task.cmd.Process.Pid, "oom_score_adj") == "-1000\n" })
	s.killProcess(task.waitForWatchdog())
	expectEqual(t, "the new watchdog's oom_score_adj", readProcFile(task.waitForWatchdog(), "oom_score_adj"), "-1000\n")
	task.killShim()
	task.wait()
	task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	s.expectFile("hook", "200\n")
}

func TestLastShimDisablesOnlyTheControllersThatShimsEnabled(t *testing.T) {
	t.Parallel()
	if !isCgroupV2 {
		return // v1 has no cgroup.subtree_control
	}
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	subtreeControl := s.cgroupDir + "/cgroup.subtree_control"
	last := s.startReadyTask("-m", "64M", "payload", "touch=ready", "sleep=2m")
	s.runTask("-m", "64M", "--cpus", "1", "true").requireSuccess()
	s.writeFile(subtreeControl, "+pids")
	sibling := s.cgroupDir + "/sibling"
	s.makeDirectory(sibling, 0o755)
	s.writeFile(sibling+"/pids.max", "7")
	expectEqual(t, "the enabled controllers", strings.TrimSpace(s.readFile(subtreeControl)), "cpu memory pids")
	last.terminate()
	expectEqual(t, "the problem count", len(last.status.Problems), 0)
	s.expectFile(subtreeControl, "pids\n")
	s.expectFile(sibling+"/pids.max", "7\n")

	// This shim starts in a cgroup that already has a controller. The sandbox checks that it removes the leaf.
	requireNoError(t, syscall.Rmdir(sibling))
	s.runTask("-m", "64M", "--pids", "100", "true").requireSuccess()
	s.expectFile(subtreeControl, "pids\n")
	s.writeFile(subtreeControl, "-pids")
}
