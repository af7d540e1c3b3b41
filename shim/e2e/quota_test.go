package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Go reads the quota of the innermost cgroup alone.
func TestPayloadSeesTheEnclosingCPUQuotaAndItsChanges(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	dir, quotaFile, flags := s.cgroupDir, "cpu.max", ""
	if !isCgroupV2 { // a task has a cpu cgroup only for a CPU setting
		dir = filepath.Join("/sys/fs/cgroup/cpu", findOwnCgroup("cpu"), filepath.Base(s.cgroupDir))
		quotaFile, flags = "cpu.cfs_quota_us", "--cpu-request 1"
		s.makeDirectory(dir, 0o755)
		s.allCgroupDirs = append(s.allCgroupDirs, dir)
	}
	requireNoError(t, os.WriteFile(filepath.Join(dir, quotaFile), []byte("150000"), 0))
	task := s.startReadyTask(strings.Fields("-m 64M " + flags + " payload touch=ready wait=finish")...)
	readQuota := func() int64 {
		return parseLeadingInt(readText(filepath.Join(dir, filepath.Base(s.findTaskCgroup()), quotaFile)))
	}
	expectEqual(t, "the task's quota", readQuota(), 150000)
	requireNoError(t, os.WriteFile(filepath.Join(dir, quotaFile), []byte("300000"), 0))
	waitUntil(t, "the task's quota is raised", func() bool { return readQuota() == 300000 })
	task.finish()
	task.requireSuccess()
	expectEqual(t, "cpu.throttled_seconds", task.status.CPU.ThrottledSeconds, nil)
}
