package supervisor

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
)

// The results of a resize that was accepted, and not applied.
var (
	ErrSuperseded       = errors.New("superseded by a later update or edit")
	ErrResizeTerminated = errors.New("terminated for not shrinking")
)

// Resize is a request to change the limits, from oomshim update or from --watch.
type Resize struct {
	Changes limits.Changes
	// Force gives a task that does not fit its grace period to shrink, instead of refusing.
	Force bool
	// OnResult is called exactly once, with nil if the kernel has the limits. It must not block.
	OnResult func(error)
}

// Queue passes requests from other goroutines to the event loop.
type Queue struct {
	// wakeFD is an eventfd that wakes the event loop.
	wakeFD int

	// awake is held by the event loop except while it sleeps. closed is written under both locks.
	awake sync.Mutex

	mu      sync.Mutex
	closed  bool
	resizes []Resize

	// Only the event loop uses the remaining fields. The limits are unresolved, so that a
	// default request or threshold follows the memory limit. requested includes pending.
	applied, requested limits.Limits
	pending            *Resize
}

// NewQueue returns an empty Queue for a task that was launched with configured. It must be
// called before Run, or on the event loop.
func NewQueue(configured limits.Limits) (*Queue, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("create eventfd: %w", err)
	}
	q := &Queue{wakeFD: fd, applied: configured, requested: configured}
	q.awake.Lock()
	return q, nil
}

// RequestResize queues resize, and returns without waiting for its result.
func (q *Queue) RequestResize(resize Resize) {
	if !q.enqueue(resize) {
		resize.OnResult(policy.ErrNotRunning)
	}
}

// Query runs read while the event loop sleeps, so read may use the state and the backend.
// Waking the loop would double a query's cost. It returns false, without running read, if
// the loop has ended.
func (q *Queue) Query(read func()) bool {
	q.awake.Lock()
	defer q.awake.Unlock()
	if !q.closed {
		read()
	}
	return !q.closed
}

// enqueue adds resize and wakes the event loop, unless that has ended.
func (q *Queue) enqueue(resize Resize) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	q.resizes = append(q.resizes, resize)
	_, _ = unix.Write(q.wakeFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // the counter cannot overflow
	return true
}

func (q *Queue) getFD() int {
	if q == nil {
		return -1
	}
	return q.wakeFD
}

// acceptResizes passes the queued resizes to the policy. It precedes the Step that gets sample.
func (s *Supervisor) acceptResizes(sample limits.Sample) {
	q := s.Requests
	if q == nil {
		return
	}
	var count [8]byte
	_, _ = unix.Read(q.wakeFD, count[:]) // EAGAIN if nothing was queued
	q.mu.Lock()
	resizes := q.resizes
	q.resizes = nil
	q.mu.Unlock()
	for _, resize := range resizes {
		s.acceptResize(resize, sample)
	}
	// A resize without Force must never terminate a task that has grown since it was accepted.
	if q.pending != nil && !q.pending.Force {
		if err := s.policy.CheckResize(*s.State.PendingLimits, sample, false); err != nil {
			s.policy.RecordResizeFailure(s.Clock.Now(), false)
			q.completeResize(err)
		}
	}
}

func (s *Supervisor) acceptResize(resize Resize, sample limits.Sample) {
	q := s.Requests
	requested := resize.Changes.ApplyTo(q.requested)
	resolved, err := requested.Resolve(s.State.Limits.Ancestor)
	if err == nil {
		err = s.policy.CheckResize(resolved, sample, resize.Force)
	}
	if err != nil {
		resize.OnResult(err)
		return
	}
	if q.pending != nil {
		q.pending.OnResult(ErrSuperseded)
	}
	q.pending = &resize
	q.requested = requested
	s.policy.RequestResize(s.Clock.Now(), resolved)
}

// completeResize reports the result of the pending resize, if there is one.
func (q *Queue) completeResize(err error) {
	if q == nil || q.pending == nil {
		return
	}
	if err == nil {
		q.applied = q.requested
	}
	q.requested = q.applied
	q.pending.OnResult(err)
	q.pending = nil
}

// answerRequests ends an iteration. After the last one, it closes the queue.
func (s *Supervisor) answerRequests() {
	q := s.Requests
	if q == nil {
		return
	}
	hasExited := s.State.Phase == state.PhaseExited
	switch {
	case s.State.PendingLimits == nil:
		q.completeResize(nil)
	case s.State.Cause == state.CauseResize:
		q.completeResize(ErrResizeTerminated)
	case s.State.Cause != state.CauseNone || hasExited:
		q.completeResize(policy.ErrNotRunning)
	}
	q.mu.Lock()
	q.closed = hasExited
	q.mu.Unlock()
	if hasExited {
		q.awake.Unlock()
	}
	for i := 0; hasExited && i < len(q.resizes); i++ { // nothing is appended once closed is set
		q.resizes[i].OnResult(policy.ErrNotRunning)
	}
}
