package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// doctorScript writes the files that expectDiagnosis checks.
const doctorScript = "oomshim doctor >doctor.txt; oomshim doctor --json >doctor.json\n"

// diagnosis is the output of oomshim doctor --json.
type diagnosis struct {
	Enforcement status.Enforcement   `json:"enforcement"`
	Available   []status.Enforcement `json:"available"`
	Unit        string               `json:"unit"`
	NewScope    bool                 `json:"new_scope"`
	CgroupError string               `json:"obstacle"`
	Advice      []string             `json:"advice"`
}

// expectDiagnosis checks that doctor's text and JSON both name the expected
// enforcement. An empty one means that run would refuse.
func (s *sandbox) expectDiagnosis(expected status.Enforcement) diagnosis {
	s.Helper()
	actual := decodeJSON[diagnosis](s, s.readFile("doctor.json"))
	summary := "would refuse"
	available := []status.Enforcement{status.Sampled}
	if expected != "" {
		summary = "would use " + string(expected)
		available = []status.Enforcement{expected, status.Sampled}
	}
	hasCgroup := expected == status.CgroupV1 || expected == status.CgroupV2
	if actual.Enforcement != expected || !slices.Equal(actual.Available, available) || (actual.CgroupError == "") != hasCgroup {
		s.Errorf("doctor reports %+v, expected enforcement %q", actual, expected)
	}
	expectContains(s, "doctor's text", s.readFile("doctor.txt"), append([]string{summary, actual.CgroupError, actual.Unit}, actual.Advice...)...)
	return actual
}

func TestDoctorAgreesWithRun(t *testing.T) {
	t.Parallel()
	runInModes(t, []mode{modeCgroup, modeInherited}, func(s *sandbox) {
		if s.mode == modeInherited {
			s.setMemoryLimit("128M")
		}
		task := s.runScript(doctorScript + "oomshim run -s status.json -m 128M true")
		task.requireSuccess()
		expectEqual(s, "enforcement", *task.status.Enforcement, s.getExpectedEnforcement())
		s.expectDiagnosis(s.getExpectedEnforcement())
	})
}

// expectAdviceWorks runs a leak with the flags that pattern's first group matches in the refusal's message.
func (c *command) expectAdviceWorks(pattern string, expected status.Enforcement) {
	c.Helper()
	skipUnlessInstalled(c, "leak")
	match := regexp.MustCompile(pattern).FindStringSubmatch(c.status.Message)
	if match == nil {
		c.Fatalf("no advice matches %q\n%s", pattern, c)
	}
	c.removeFiles("done")
	task := c.runScript("oomshim run -s status.json -g 60s " + match[1] + "-- leak threads 1 512 done")
	task.requireLimitOOM(status.ByThreshold, true)
	c.expectCleanupCompleted()
	expectEqual(c, "enforcement", *task.status.Enforcement, expected)
}

// requireRefusal checks that the shim refused to launch a payload that creates the file "ran".
func (c *command) requireRefusal() {
	c.Helper()
	c.requireResult(status.Failed, status.LaunchFailed, 125)
	c.expectNoFile("ran")
}

func TestRefusalGivesAdviceThatWorks(t *testing.T) {
	s := newSandbox(t, modeInherited)
	s.skipIfAncestorLimit()
	refused := s.runScript(doctorScript + "oomshim run -s status.json -m 256M touch ran")
	refused.requireRefusal()
	expectContains(t, "stderr", refused.stderr.String(), s.expectDiagnosis("").CgroupError)
	refused.expectAdviceWorks(`: oomshim run (--enforce .*)-- COMMAND`, status.Sampled)
	s.wrapperArgv = nil // instead of sudo
	refused.expectAdviceWorks(`sudo oomshim run (.*)-- COMMAND`, selectByCgroupVersion(status.CgroupV1, status.CgroupV2))
}

func TestLimitBelowAnInheritedLimitIsRefused(t *testing.T) {
	s := newSandbox(t, modeInherited)
	s.setMemoryLimit("256M")
	refused := s.runScript("oomshim run -s status.json -m 64M touch ran")
	refused.requireRefusal()
	refused.expectAdviceWorks(`existing .* limit: oomshim run (.*)-- COMMAND`, status.Inherited)
}

func TestEnforceCgroupRefusesAnInheritedLimit(t *testing.T) {
	t.Parallel()
	refused := newSandbox(t, modeInherited).runTask("-m", "128M", "--enforce", "cgroup", "touch", "ran")
	refused.requireRefusal()
	expectContains(t, "message", refused.status.Message, "--enforce cgroup", "sudo oomshim run")
}

func TestSettingsThatNeedACgroupAreRefused(t *testing.T) {
	t.Parallel()
	runInModes(t, []mode{modeInherited, modeSampled}, func(s *sandbox) {
		s.writeFile("spec.json", "{}")
		settings := []string{"--memory-request 64M", "--swap 16M", "--cpus 1", "--cpu-request 1", "--pids 50", "--term-stall 50%"}
		if s.mode == modeInherited {
			settings = append(settings, "--watch --spec spec.json")
		}
		for _, setting := range settings {
			flags := strings.Fields(setting)
			refused := s.runTask(append(flags, "-m", "128M", "touch", "ran")...)
			refused.requireRefusal()
			expectContains(s, "message", refused.status.Message, flags[0], string(s.mode))
		}
	})
}
