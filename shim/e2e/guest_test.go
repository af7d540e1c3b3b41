//go:build guest

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// These tests exhaust the memory, the swap or the PIDs of the whole machine, or freeze its file system.

func newGuestSandbox(t *testing.T) *sandbox {
	t.Helper()
	skipUnless(t, inGuest, "the test is safe only in the guest")
	return newSandbox(t, modeCgroup)
}

// lockInMemory keeps a file in the page cache until the test ends.
func lockInMemory(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	requireNoError(t, err)
	defer file.Close()
	info, err := file.Stat()
	requireNoError(t, err)
	pages, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, syscall.Munmap(pages)) })
	requireNoError(t, syscall.Mlock(pages))
}

func TestHostOOM(t *testing.T) {
	s := newGuestSandbox(t)
	// Otherwise the kernel evicts and rereads these programs for minutes before it kills.
	for _, program := range []string{"/proc/self/exe", binDir + "/oomshim", binDir + "/payload"} {
		lockInMemory(t, program)
	}
	swapDevice := strings.Fields(s.readFile("/proc/swaps"))[5] // v1 lets the host swap out any task
	s.requireOutput("swapoff", swapDevice)
	defer s.requireOutput("swapon", swapDevice)
	// One task allocates most of the RAM, so that each run has little left to fill.
	ballast := s.startTask("-m", "unlimited", "sh", "-c",
		fmt.Sprintf("echo -1000 >/proc/self/oom_score_adj; exec payload alloc=%d touch=full wait=finish", readTotalRAM(t)>>20-450))
	s.waitForFile("full")
	for range selectRunCount(1, 10) {
		for request, reason := range map[string]status.Reason{"100M": status.RequestExceeded, "250M": status.OutsidePressure} {
			s.removeFiles("ready")
			task := s.startReadyTask("-m", "300M", "--memory-request", request, "payload", "alloc=150", "touch=ready", "sleep=4m")
			consumer := s.startTask("-m", "unlimited", "payload", "leak=600", "sleep=4m")
			task.wait()
			task.requireResult(status.Failed, reason, 137)
			expectEqual(t, "origin", requireNonNil(t, "oom", task.status.OOM).Origin, status.FromHost)
			expectContains(t, "message", task.status.Message, "the machine ran out of memory")
			consumer.terminate()
		}
	}
	ballast.finish()
	ballast.requireSuccess()
}

func TestLimitAppliesOnAHostWithSwap(t *testing.T) {
	s := newGuestSandbox(t)
	expectContains(t, "/proc/swaps", s.readFile("/proc/swaps"), "/dev/")
	s.runTask("-m", "64M", "payload", "alloc=200").requireLimitOOM(status.ByThreshold, true)
	s.runTask("-m", "64M", "--term-at", "off", "payload", "alloc=200").requireLimitOOM(status.ByKernel, false)
}

func TestSwapIsAllowedInAdditionToTheLimit(t *testing.T) {
	s := newGuestSandbox(t)
	s.runTask("-m", "64M", "--swap", "64M", "payload", "alloc=100").requireSuccess()
	oom := s.runTask("-m", "64M", "--swap", "64M", "payload", "alloc=200").requireLimitOOM(status.ByThreshold, true)
	expectMiB(t, "swap_bytes", oom.Breakdown.SwapBytes, 40, 80)
}

func TestPayloadDoesNotInheritTheShimsOOMKillExemption(t *testing.T) {
	t.Parallel()
	task := newGuestSandbox(t).runScript(`echo -1000 >/proc/self/oom_score_adj
		exec oomshim run -m 64M -s status.json sh -c 'cat /proc/self/oom_score_adj; sleep 0.5; cat /proc/$PPID/oom_score_adj'`)
	task.requireSuccess()
	expectEqual(t, "oom_score_adj of the payload and the shim", task.stdout.String(), "0\n-1000\n")
}

func TestForkStormExitsAfterTheGracePeriod(t *testing.T) {
	s := newGuestSandbox(t)
	const script = `trap '' TERM; storm() { while :; do storm & done; }; touch ready; storm 2>/dev/null`
	task := s.startReadyTask("-m", "512M", "--pids", "100", "-g", "1s", "bash", "-c", script)
	waitUntil(t, "the task has over 90 processes", func() bool { return len(listCgroupPIDs(s.cgroupDir)) > 90 })
	task.terminate()
	task.expectExitAfterGracePeriod()
}

func TestProcessThatCannotBeKilledIsReported(t *testing.T) {
	s := newGuestSandbox(t)
	// A write to a frozen file system sleeps uninterruptibly. The status file is on a tmpfs meanwhile.
	task := s.runScript(`tmp=$(mktemp -d -p /dev/shm); sync; fsfreeze --freeze /
		oomshim run -m 64M --timeout 1s -g 0.1 -s $tmp/status.json sh -c 'exec >/dev/null 2>&1; : >blocked'; code=$?
		fsfreeze --unfreeze /; mv $tmp/status.json .; rmdir $tmp; exit $code`)
	task.requireResult(status.Failed, status.TimedOut, 124)
	expectContains(t, "problems", strings.Join(task.status.Problems, "\n"), "outlived SIGKILL", "cgroup was not removed")
	expectContains(t, "recover's output", s.requireOutput("oomshim", "recover", "--parent", s.cgroupPath), "removed")
}

func TestPayloadStartsInItsCgroupWithoutClone3(t *testing.T) {
	t.Parallel()
	task := newGuestSandbox(t).newCommand("payload", "noclone3=oomshim run -s status.json "+strings.Join(buildSlowLeakArgs(), " "))
	task.statusFile = "status.json"
	task.run().requireLimitOOM(status.ByThreshold, true)
}
