package e2e

import (
	"os/exec"
	"slices"
	"testing"
)

// graceDiagnosis is the part of oomshim doctor --json that concerns a graceful shutdown.
type graceDiagnosis struct {
	OOMGroup             *bool  `json:"oom_group"`
	RealTimePriority     bool   `json:"real_time_priority"`
	FreeGraceMemoryBytes *int64 `json:"free_grace_memory_bytes"`
}

func (s *sandbox) readGraceDiagnosis() graceDiagnosis {
	s.Helper()
	s.runScript(doctorScript).requireExitCode(0)
	return decodeJSON[graceDiagnosis](s, s.readFile("doctor.json"))
}

func TestDoctorReportsRealTimePriority(t *testing.T) {
	t.Parallel()
	skipUnlessInstalled(t, "chrt")
	runInModes(t, []mode{modeCgroup, modeInherited}, func(s *sandbox) {
		argv := slices.Concat(s.wrapperArgv, []string{"chrt", "--rr", "1", "true"})
		expected, text := exec.Command(argv[0], argv[1:]...).Run() == nil, "real-time        not available"
		if expected {
			text = "real-time        available"
		}
		expectEqual(s, "real_time_priority", s.readGraceDiagnosis().RealTimePriority, expected)
		expectContains(s, "doctor's text", s.readFile("doctor.txt"), text)
	})
}

func TestDoctorReportsFreeGraceMemoryAndTheOOMGroup(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.setMemoryLimit("256M")
	actual := s.readGraceDiagnosis()
	expectMiB(t, "free_grace_memory_bytes", actual.FreeGraceMemoryBytes, 56, 64)
	expectContains(t, "doctor's text", s.readFile("doctor.txt"), " MiB free")
	expectEqual(t, "free_grace_memory_bytes without a cgroup", newSandbox(t, modeInherited).readGraceDiagnosis().FreeGraceMemoryBytes, nil)
	if !isCgroupV2 {
		expectEqual(t, "oom_group", actual.OOMGroup, nil)
		return
	}
	expectEqual(t, "oom_group", requireNonNil(t, "oom_group", actual.OOMGroup), false)
	s.writeFile(s.cgroupDir+"/memory.oom.group", "1")
	actual = s.readGraceDiagnosis()
	expectEqual(t, "oom_group", requireNonNil(t, "oom_group", actual.OOMGroup), true)
	expectMiB(t, "free_grace_memory_bytes", actual.FreeGraceMemoryBytes, 0, 0)
	expectContains(t, "doctor's text", s.readFile("doctor.txt"), "memory.oom.group set")
}
