package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// readKernelLimitMiB returns the memory limit of the sandbox's only task.
func (s *sandbox) readKernelLimitMiB() int {
	s.Helper()
	return int(parseLeadingInt(s.readFile(s.findTaskCgroup()+"/"+memoryLimitFile)) >> 20)
}

func (s *sandbox) waitForKernelLimit(mib int) {
	s.Helper()
	waitUntil(s, fmt.Sprintf("the kernel's limit is %d MiB", mib), func() bool { return s.readKernelLimitMiB() == mib })
}

// startWatchedTask writes spec to spec.json, and starts a ready task that watches that file.
func (s *sandbox) startWatchedTask(spec string, args ...string) *command {
	s.Helper()
	s.skipUnlessCgroup()
	s.writeFile("spec.json", spec)
	return s.startReadyTask(append([]string{"--spec", "spec.json", "--watch"}, args...)...)
}

func TestLimitIncreaseAppliesHoweverTheFileIsChanged(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.startWatchedTask(`{"memory": "64M"}`, "payload", "touch=ready", "wait=grow", "alloc=150")
	s.writeFile("spec.json", `{"memory": "100M"}`)
	s.waitForKernelLimit(100)
	s.replaceFile("spec.json", `{"memory": "120M"}`)
	s.waitForKernelLimit(120)
	for _, mib := range []int{140, 256} { // as Kubernetes updates a ConfigMap
		s.runScript(fmt.Sprintf(`mkdir v%[1]d; echo '{"memory": "%[1]dM"}' >v%[1]d/spec.json; ln -s v%[1]d next; mv -T next data
			test -L spec.json || ln -sf data/spec.json spec.json`, mib)).requireExitCode(0)
		s.waitForKernelLimit(mib)
	}
	s.touchFile("grow")
	task.wait()
	task.requireSuccess()
	expectMiB(t, "limit_bytes", task.status.Memory.LimitBytes, 256, 256)
}

func TestLimitDecreaseWaitsForTheTaskToShrink(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startWatchedTask(`{"memory": "256M", "grace": "1m"}`, "payload", "alloc=150", "touch=ready", "wait=shrink", "free", "wait=finish")
	s.replaceFile("spec.json", `{"memory": "100M"}`)
	waitUntil(t, "request_bytes is 100 MiB", func() bool { return *task.queryStatus().Memory.RequestBytes == 100<<20 })
	request := s.readFile(s.findTaskCgroup() + selectByCgroupVersion("/memory.soft_limit_in_bytes", "/memory.low"))
	expectEqual(t, "the kernel's request", strings.TrimSpace(request), s.probeStoredRequest("104857600"))
	expectEqual(t, "the kernel's limit", s.readKernelLimitMiB(), 256)
	s.touchFile("shrink")
	s.waitForKernelLimit(100)
	task.finish()
	task.requireSuccess()
}

func TestLimitDecreaseGracefullyTerminatesATaskThatDoesNotShrink(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.startWatchedTask(`{"memory": "256M", "grace": "2s"}`, "payload", "cleanup=done", "alloc=150", "touch=ready", "sleep=2m")
	s.writeFile("spec.json", `{"memory": "100M"}`)
	task.wait()
	oom := task.requireLimitOOM(status.ByResize, true)
	expectEqual(t, "kernel_kills", oom.KernelKills, 0)
	s.expectCleanupCompleted()
}

func TestLimitDecreaseReclaimsPageCache(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startWatchedTask(`{"memory": "256M"}`, "sh", "-c", "dd if=/dev/zero of=big bs=1M count=200 status=none; exec payload touch=ready wait=finish")
	s.replaceFile("spec.json", `{"memory": "32M"}`)
	s.waitForKernelLimit(32)
	task.finish()
	task.requireSuccess()
}

func TestThresholdFollowsAResize(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	task := s.startWatchedTask(`{"memory": "1G", "grace": "30s"}`, "payload", "cleanup=done", "sleep=1s", "touch=ready", "wait=grow", "leak=512", "sleep=2m")
	s.writeFile("spec.json", `{"memory": "256M"}`)
	s.waitForKernelLimit(256)
	s.touchFile("grow")
	task.wait()
	task.requireLimitOOM(status.ByThreshold, true)
	s.expectCleanupCompleted()
}

func TestInvalidEditIsReportedAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	s.writeFile("spec.json", `{"memory": "64M"}`)
	task := s.newScript("exec oomshim run --spec spec.json --watch -s status.json payload touch=ready wait=finish 2>stderr").start()
	s.waitForFile("ready")
	for spec, expectedError := range map[string]string{`{"memory": "1,5G"}`: "comma", `{"memory": `: "line 1", `{"memry": "1G"}`: `"memory"`} {
		s.writeFile("spec.json", spec)
		waitUntil(t, "stderr contains "+expectedError, func() bool { return strings.Contains(s.readFile("stderr"), expectedError) })
		expectEqual(t, "the kernel's limit", s.readKernelLimitMiB(), 64)
	}
	s.writeFile("spec.json", `{"memory": "80M"}`)
	s.waitForKernelLimit(80)
	task.finish()
	task.requireSuccess()
}

func TestCPUQuotaThrottles(t *testing.T) {
	task := newSandbox(t, modeCgroup).runTask("-m", "64M", "--cpus", "0.1", "--cpu-request", "0.1", "--timeout", "2s", "sh", "-c", "while :; do :; done")
	task.requireResult(status.Failed, status.TimedOut, 124)
	if cpu := task.status.CPU; requireNonNil(t, "throttled_seconds", cpu.ThrottledSeconds) == 0 || *cpu.UserSeconds+*cpu.SystemSeconds > 0.5 {
		t.Errorf("expected the task to be throttled to 0.1 cores\n%s", task)
	}
}

func TestPidsLimitsTheProcessCount(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.runTask("-m", "64M", "--pids", "1", "true").requireSuccess()
	task := s.runTask("-m", "64M", "--pids", "3", "sh", "-c", "sleep 0.2; for i in 1 2 3 4 5; do sleep 0.9 & echo $i; done")
	task.requireResult(status.Failed, "", 2)
	expectEqual(t, "the started children", task.stdout.String(), "1\n2\n")
}

// cgroup v1 rejects a CPU quota above an ancestor's, after the weight has been written.
func TestFailedLimitUpdateChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	s.writeFile("spec.json", `{"memory": "64M"}`)
	failure := selectByCgroupVersion(`"cpus": 2`, `"pids": 10`) // on v2, the outer task's cgroup lacks the pids controller
	task := s.runTask("-m", "256M", "--cpus", "1", "sh", "-c", `exec oomshim run --spec spec.json --watch sh -c "$0" 2>log`,
		`read_limits() { for dir in $(find /sys/fs/cgroup -type d -name $(grep -o 'oomshim-[0-9a-f]*$' /proc/self/cgroup | tail -n 1)); do
			cat $dir/cpu.shares $dir/cpu.weight $dir/`+memoryLimitFile+` 2>/dev/null; done; }
		read_limits >before; echo '{"memory": "96M", "cpu_request": 2, `+failure+`}' >spec.json
		until grep -q 'limits unchanged' log; do sleep 0.05; done; read_limits >after; true`)
	task.requireSuccess()
	expectContains(t, "the limits", s.readFile("before"), "67108864\n", selectByCgroupVersion("1024\n", "100\n"))
	s.expectFile("after", s.readFile("before"))
}
