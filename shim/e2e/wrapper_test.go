//go:build !guest

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/status"
)

func TestStreamsDirectoryAndEnvironment(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.makeDirectory("sub", 0o755)
	task := s.newTask("-m", "64M", "--cwd", "sub", "--env", "A=1", "--env", "A=x=y", "sh", "-c", `cat; pwd -P; echo "$A" >&2`)
	task.cmd.Stdin = strings.NewReader("in\n")
	task.run().requireResult(status.Finished, "", 0)
	expectEqual(t, "stdout", task.stdout.String(), "in\n"+s.resolvePath("sub")+"\n")
	expectEqual(t, "stderr", task.stderr.String(), "x=y\n")
}

func TestPayloadInheritsTheCallersProcessState(t *testing.T) {
	t.Parallel()
	// Each probe reads its own process, because a shell changes its signal mask around a fork.
	const probes = `$run ls /proc/self/fd; $run grep -E '^(Sig(Ign|Blk)|Umask)' /proc/self/status; $run cat /proc/self/limits
		$run cut -d' ' -f5,6,19,41 /proc/self/stat; $run env | grep -Ev "^(_|OOMSHIM_(MEMORY_LIMIT|TERM_AT)_BYTES)=" | sort`
	for name, setupScript := range map[string]string{
		"descriptors": "exec 3</dev/null 4>/dev/null 9>/dev/null",
		"nohup":       "trap '' HUP INT",
		"limits":      "ulimit -Sn 100; ulimit -Ss 4000; umask 027; renice -n 19 $$ >/dev/null",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			s.runScript(fmt.Sprintf("%s; { %s; } >unwrapped; run='oomshim run -m 64M -s status.json --on-exit true --'; { %[2]s; } >wrapped", setupScript, probes)).requireSuccess()
			expectContains(t, "the probes' output", s.readFile("unwrapped"), "SigIgn")
			s.expectFile("wrapped", s.readFile("unwrapped"))
		})
	}
}

func TestSIGHUPIsIgnoredUnderNohup(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.newScript("trap '' HUP; exec oomshim run -m 64M -s status.json payload log=signals touch=ready wait=signals").start()
	s.waitForFile("ready")
	task.sendSignal(syscall.SIGHUP)
	task.sendSignal(syscall.SIGUSR1)
	task.wait()
	task.requireSuccess()
	s.waitForFile("signals")
	expectNotContains(t, "the forwarded signals", s.readFile("signals"), "HUP")
}

func TestOOMScoreFollowsTheRequest(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "unlimited", "--memory-request", fmt.Sprint(readTotalRAM(t)/2), "sh", "-c",
		`cat /proc/self/oom_score_adj; sleep 0.2; cat /proc/$PPID/oom_score_adj`)
	task.requireSuccess()
	expectEqual(t, "oom_score_adj of the payload and the shim", task.stdout.String(), "500\n"+s.readFile("/proc/self/oom_score_adj"))
}

// Under SCHED_FIFO, threads of equal priority can spin on each other forever and starve the machine.
func TestOnlyTheShimIsRealTimeAndItUsesRoundRobin(t *testing.T) {
	skipUnlessRoot(t)
	skipUnlessInstalled(t, "chrt")
	s := newSandbox(t, modeCgroup)
	skipUnless(t, s.runScript("chrt -r 1 true").exitCode == 0, "real-time priority is not permitted")
	task := s.startTask("-m", "256M", "--on-exit", "chrt -p $$ >hook", "sh", "-c", "until test -e finish; do sleep 0.05; done; chrt -p $$ >payload")
	readPolicy := func(pid int) uint32 {
		attr, err := unix.SchedGetAttr(pid, 0)
		requireNoError(t, err)
		return attr.Policy
	}
	watchdogPID := task.waitForWatchdog()
	waitUntil(t, "the shim has SCHED_RR", func() bool { return readPolicy(task.cmd.Process.Pid) == unix.SCHED_RR })
	waitUntil(t, "the watchdog has SCHED_OTHER", func() bool { return readPolicy(watchdogPID) == unix.SCHED_NORMAL })
	task.finish()
	task.requireSuccess()
	expectContains(t, "the payload's policy", s.readFile("payload"), "SCHED_OTHER")
	expectContains(t, "the hook's policy", s.readFile("hook"), "SCHED_OTHER")
}

func TestOrphansAreReapedWhenTheShimIsPID1(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t)
	skipUnlessInstalled(t, "unshare")
	s := newSandbox(t, modeCgroup)
	s.writeFile("orphans", `for i in 1 2 3 4 5; do (sh -c 'echo $$ >>pids; exit 9' &); done
		until [ "$(cat pids | wc -l)" = 5 ]; do sleep 0.01; done 2>/dev/null
		for pid in $(cat pids); do while [ -e /proc/$pid ]; do sleep 0.01; done; done
		exit $((40 + PPID))`)
	// On v2 the shim cannot create a cgroup, because it cannot see or move the unshare process in the parent.
	flags := selectByCgroupVersion("", "--enforce sampled")
	s.runScript("unshare --pid --fork --mount-proc oomshim run "+flags+" -m 64M --timeout 30s -s status.json sh orphans").requireResult(status.Failed, "", 41)
}

func TestShimMemoryIsIndependentOfTheOutputSize(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.runScript(`oomshim run -m 64M -s status.json --data result sh -c '
		head -c 128M /dev/zero | tee result; grep RssAnon /proc/$PPID/status >shim' >/dev/null`)
	task.requireSuccess()
	if kib := parseIntField(s.readFile("shim"), "RssAnon:"); kib == 0 || kib > 4096 {
		t.Errorf("the shim's RssAnon is %d KiB, expected 1 to 4096", kib)
	}
	expectEqual(t, "data.path", task.status.Data.Path, s.resolvePath("result"))
	expectMiB(t, "data.size_bytes", task.status.Data.SizeBytes, 128, 128)
	if size := len(s.readFile("status.json")); size > 4096 {
		t.Errorf("the status has %d bytes, expected at most 4096", size)
	}
}
