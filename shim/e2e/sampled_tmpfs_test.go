//go:build !guest

package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// newTmpfsSandbox returns a sandbox for --enforce sampled, and a directory on tmpfs that its commands know as $SHM.
func newTmpfsSandbox(t *testing.T) (s *sandbox, dir string) {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "oomshim-test-")
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, os.RemoveAll(dir)) })
	s = newSandbox(t, modeSampled)
	s.env = append(s.env, "SHM="+dir)
	return s, dir
}

// waitForUsage waits until the running status shows from minMiB to maxMiB.
func (c *command) waitForUsage(minMiB, maxMiB int64) {
	c.Helper()
	c.waitForFile(c.getStateFile())
	waitUntil(c, fmt.Sprintf("the usage is %d to %d MiB", minMiB, maxMiB), func() bool {
		usage := c.queryStatus().Memory.UsageBytes
		return usage != nil && *usage >= minMiB<<20 && *usage <= maxMiB<<20
	})
}

func TestSampledLeakToTmpfsGetsSIGTERM(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	s := newSandbox(t, modeSampled)
	// The leak ends below the limit, so that a late sample cannot cause a SIGKILL.
	task := s.runTask("-m", "128M", "-g", "60s", "leak", "tmpfs", "1", "122", "done")
	task.expectGracefulOOM(status.Sampled, "done")
	expectEqual(t, "cause", task.status.OOM.Cause, status.CauseShmem)
}

func TestSampledCountsOnlyTheGrowthOfTheTasksTmpfsFiles(t *testing.T) {
	t.Parallel()
	s, dir := newTmpfsSandbox(t)
	// Each is above the limit. The task reads the first, and appends to the second.
	for _, name := range []string{"/input", "/log"} {
		requireNoError(t, os.WriteFile(dir+name, make([]byte, 80<<20), 0o600))
	}
	task := s.startTask("-m", "64M", "bash", "-ec", `
		exec 3<$SHM/input 4>>$SHM/log 5>$SHM/output
		head -c 24M /dev/zero >&5; payload wait=append
		head -c 16M /dev/zero >&4; payload wait=close
		exec 4>&- 5>&-; rm $SHM/output; payload wait=finish`)
	task.waitForUsage(24, 36)
	s.touchFile("append")
	task.waitForUsage(40, 52)
	s.touchFile("close")
	task.waitForUsage(16, 23)
	task.finish()
	task.requireSuccess()
}

func TestSampledCountsAMappedTmpfsFileOnce(t *testing.T) {
	t.Parallel()
	s, _ := newTmpfsSandbox(t)
	task := s.startTask("-m", "80M", "bash", "-ec", `
		exec 3>$SHM/data; head -c 40M /dev/zero >&3; payload wait=map; exec payload reread=$SHM/data wait=grow alloc=16 wait=finish`)
	task.waitForUsage(40, 52)
	s.touchFile("map")
	payloadPID := *task.queryStatus().Payload.PID
	waitUntil(t, "the file is mapped", func() bool { return parseIntField(readProcFile(payloadPID, "status"), "RssShmem:") >= 39<<10 })
	s.touchFile("grow")
	task.waitForUsage(56, 68)
	task.finish()
	task.requireSuccess()
}
