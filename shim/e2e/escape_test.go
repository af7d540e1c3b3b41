package e2e

import (
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// escapeScript moves a payload's shell to the shim's memory cgroup.
var escapeScript = "echo 0 >" + memoryMountPoint + `$(grep ` + memoryCgroupPrefix + ` /proc/$PPID/cgroup | cut -d: -f3)/cgroup.procs`

func (c *command) requireEscape(exitCode int) {
	c.Helper()
	c.requireResult(status.Failed, "", exitCode)
	expectContains(c, "problems", strings.Join(c.status.Problems, "\n"), "left the task's cgroup")
}

func TestPayloadThatLeavesItsCgroupFails(t *testing.T) {
	t.Parallel()
	for payloadCode, expected := range map[string]int{"0": 125, "3": 3} {
		s := newSandbox(t, modeCgroup)
		s.skipUnlessCgroup()
		s.writeFile("task.sh", escapeScript+"; exec payload wait=finish exit="+payloadCode)
		task := s.newScript("exec oomshim run -s status.json -m 64M sh task.sh 2>log").start()
		waitUntil(t, "the shim has logged the escape", func() bool { return strings.Contains(s.readFile("log"), "the main process is no longer in") })
		task.finish()
		task.requireEscape(expected)
	}
}

func TestChildThatExceedsTheLimitOutsideTheCgroupFailsTheTask(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	skipUnlessInstalled(t, "python3")
	// Shared memory has no transparent huge pages by default, of which each would be only one fault.
	s.writeFile("fill.py", "import mmap; mmap.mmap(-1, 200 << 20)[::4096] = bytes(200 << 8)")
	s.runTask("-m", "32M", "sh", "-c", "("+escapeScript+"; exec python3 -I fill.py); true").requireEscape(125)
}

func TestMappingPageCacheOfAnotherCgroupIsNoEscape(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "python3")
	s := newSandbox(t, modeCgroup)
	s.writeFile("data", strings.Repeat("x", 64<<20))
	s.runTask("-m", "32M", "python3", "-Ic", "import mmap; f = open('data'); mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)[::4096]").requireSuccess()
}
