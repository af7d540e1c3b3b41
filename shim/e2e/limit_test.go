package e2e

import (
	"fmt"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestLimitAppliesBeneathTheCallerFromTheFirstInstruction(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	files := selectByCgroupVersion("memory.limit_in_bytes memory.soft_limit_in_bytes memory.memsw.limit_in_bytes", "memory.max memory.low memory.swap.max")
	task := s.runTask("-m", "100M", "--memory-request", "50M", "sh", "-c", fmt.Sprintf("cat /proc/self/cgroup; cd %s/%s; cat %s", s.cgroupDir, taskCgroupPattern, files))
	task.requireSuccess()
	expectedValues := fmt.Sprintf("\n104857600\n%s\n%s\n", s.probeStoredRequest("52428800"), selectByCgroupVersion("104857600", "0"))
	expectContains(t, "stdout", task.stdout.String(), memoryCgroupPrefix+s.cgroupPath+"/oomshim-", expectedValues)
}

func TestParentFlagSelectsTheParentCgroup(t *testing.T) {
	t.Parallel()
	parent := newSandbox(t, modeCgroup)
	parent.skipUnlessCgroup()
	caller := newSandbox(t, modeCgroup)
	task := caller.runTask("-m", "64M", "--parent", parent.cgroupPath, "cat", "/proc/self/cgroup")
	task.requireSuccess()
	expectContains(t, "stdout", task.stdout.String(), parent.cgroupPath+"/oomshim-")
	if isCgroupV2 { // an explicit parent keeps its controllers enabled
		parent.writeFile(parent.cgroupDir+"/cgroup.subtree_control", "-memory")
	}
	refused := caller.runTask("-m", "64M", "--parent", parent.cgroupPath+"/missing", "touch", "ran")
	refused.requireRefusal()
	expectContains(t, "stderr", refused.stderr.String(), "no cgroup", "--parent")
}

func TestRuntimesSeeTheLimit(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "java", "node")
	s := newSandbox(t, modeCgroup)
	java := s.runTask("-m", "300M", "java", "-XshowSettings:system", "-version")
	java.requireExitCode(0)
	expectContains(t, "java's settings", java.stderr.String(), "Memory Limit: 300.00M")
	node := s.runTask("-m", "300M", "node", "-p", "process.constrainedMemory()")
	node.requireExitCode(0)
	if !isCgroupV2 {
		expectEqual(t, "node's limit", node.stdout.String(), "314572800\n")
		return
	}
	// Node.js reads memory.high: the threshold plus the page cache, up to half of the reserve.
	thresholdMiB := float64(*node.status.Memory.TermAtBytes) / (1 << 20)
	expectMiB(t, "node's limit", new(parseLeadingInt(node.stdout.String())), thresholdMiB, (thresholdMiB+300)/2)
}

func TestLowerAncestorLimitLowersTheThreshold(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.setMemoryLimit("256M")
	task := s.runTask("-m", "4G", "-g", "30s", "payload", "cleanup=done", "leak=512", "sleep=2m")
	oom := task.requireLimitOOM(status.ByThreshold, true)
	s.expectCleanupCompleted()
	expectEqual(t, "origin", oom.Origin, status.FromParent)
	expectContains(t, "advice", oom.Advice, "a higher --memory will not help")
}

func TestLimitDefaultsToTheRequestAndThenTheAncestorLimit(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	s.skipIfAncestorLimit()
	task := s.runTask("touch", "ran")
	task.requireResult(status.Error, status.Invalid, 125)
	expectContains(t, "stderr", task.stderr.String(), "--memory")
	s.expectNoFile("ran")

	task = s.runTask("--memory-request", "48M", "true")
	task.requireSuccess()
	expectMiB(t, "limit_bytes", task.status.Memory.LimitBytes, 48, 48)

	s.setMemoryLimit("200M")
	task = s.runTask("true")
	task.requireSuccess()
	expectMiB(t, "limit_bytes", task.status.Memory.LimitBytes, 200, 200)
}

func TestUnlimitedMeasuresABurstBetweenSamples(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.runTask("-m", "unlimited", "payload", "sleep=1s", "alloc=100", "free")
	task.requireSuccess()
	memory := task.status.Memory
	expectEqual(t, "limit_bytes", memory.LimitBytes, nil)
	expectEqual(t, "term_at_bytes", memory.TermAtBytes, nil)
	expectMiB(t, "peak_unreclaimable_bytes", memory.PeakUnreclaimableBytes, 99, 110)
	expectMiB(t, "sufficient_limit_bytes", memory.SufficientLimitBytes, 111, 128)
	s.runTask("-m", fmt.Sprint(*memory.SufficientLimitBytes), "payload", "alloc=100", "sleep=100ms").requireSuccess()
}
