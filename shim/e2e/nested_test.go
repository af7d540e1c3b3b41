package e2e

import (
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestNestedShimsBothReportTheOuterLimit(t *testing.T) {
	for name, test := range map[string]struct{ outerFlags, innerFlags string }{
		"the outer acts first":   {"", "-m 1G"},
		"the inner acts first":   {"--term-at 99%", "-m 1G"},
		"the inner has no limit": {"--term-at 99%", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			s.skipUnlessCgroup()
			outer := s.runTask(strings.Fields("-m 192M " + test.outerFlags + " oomshim run -s inner.json " + test.innerFlags + " payload leak=384 sleep=4m")...)
			expectEqual(t, "the outer oom.origin", outer.requireLimitOOM(status.ByThreshold, true).Origin, status.FromTask)
			inner := s.waitForStatusFile("inner.json")
			inner.requireStatus(status.Failed, status.LimitReached, 137)
			expectEqual(t, "the inner oom.origin", inner.status.OOM.Origin, status.FromParent)
			expectContains(t, "the inner message", inner.status.Message, "the 192 MiB limit of its parent")
		})
	}
}

func TestOuterShimDoesNotClaimTheInnerLimit(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.skipUnlessCgroup()
	s.runTask("-m", "256M", "oomshim", "run", "-m", "64M", "payload", "leak=128", "sleep=4m").requireResult(status.Failed, "", 137)
}
