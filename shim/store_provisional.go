package shim

import (
	"fmt"
	"time"

	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/shim/status"
)

// launchWriteTimeout is how long a busy disk may delay the payload's start.
const launchWriteTimeout = 10 * time.Second

// provisionalState is the part of a store that keeps a status in a termination log,
// for an OOM kill that includes the shim and its watchdog.
type provisionalState struct {
	hasProvisionalStatus bool
	// provisionalReason is the memory reason that has been written, or empty.
	provisionalReason status.Reason
}

// startProvisionalStatus is called before the payload starts. It makes no system call unless the target is in place.
func (s *store) startProvisionalStatus() {
	if !s.target.IsInPlace() {
		return
	}
	parent, err := cgroup.FindParent("")
	if err == nil {
		s.hasProvisionalStatus, err = parent.IsInOOMGroup()
	}
	if err != nil {
		s.logger.Debug(fmt.Sprintf("read memory.oom.group: %v", err))
	}
	if s.hasProvisionalStatus {
		s.target.WriteProvisional(report.BuildProvisionalStatus(*s.state), launchWriteTimeout)
	}
}

// updateProvisionalStatus rewrites the provisional status once a memory reason is decided.
// Once the task has exited, the next write is the preliminary or the final status.
func (s *store) updateProvisionalStatus() {
	if !s.hasProvisionalStatus || s.state.HasFinalUsage || s.state.Reason == s.provisionalReason {
		return
	}
	s.provisionalReason = s.state.Reason
	s.target.WriteProvisional(report.BuildProvisionalStatus(*s.state), flushTimeout)
}
