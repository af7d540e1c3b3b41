package signals

import (
	"cmp"
	"maps"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Suspender suspends a task that has no freezer. SIGSTOP stops a whole process,
// including a cleanup thread beside the leak, so single threads are suspended with
// ptrace where that is permitted. A tracer is a thread, so all calls must come
// from one locked thread.
type Suspender struct {
	listPIDs func() ([]int, error)
	// canTrace is false in a process that does not call Reap, as a tracer must.
	canTrace bool
	frozen   []int
	traced   map[int]bool // by tid; false while its detach is pending
	stopped  map[int]int  // tid to pid, for threads suspended with SIGSTOP
}

// NewSuspender returns a Suspender for the processes that listPIDs returns.
func NewSuspender(listPIDs func() ([]int, error), canTrace bool) *Suspender {
	return &Suspender{listPIDs: listPIDs, canTrace: canTrace, traced: map[int]bool{}, stopped: map[int]int{}}
}

// Freeze stops every process.
func (s *Suspender) Freeze() (err error) {
	s.frozen, err = s.listPIDs()
	return cmp.Or(err, Send(unix.SIGSTOP, s.frozen...))
}

// Thaw continues every process that has no thread suspended with SIGSTOP.
func (s *Suspender) Thaw() error {
	s.CompletePendingDetaches()
	pids := s.frozen
	s.frozen = nil
	return s.Continue(pids)
}

// Continue sends SIGCONT to pids: at Thaw if the task is frozen, and at Resume
// for a process that is suspended.
func (s *Suspender) Continue(pids []int) error {
	if s.frozen != nil {
		s.frozen = append(s.frozen, pids...)
		return nil
	}
	suspended := slices.Collect(maps.Values(s.stopped))
	pids = slices.Compact(slices.Sorted(slices.Values(pids)))
	return Send(unix.SIGCONT, slices.DeleteFunc(pids, func(pid int) bool { return slices.Contains(suspended, pid) })...)
}

// Suspend keeps a thread of the frozen task stopped after Thaw.
func (s *Suspender) Suspend(pid, tid int) error {
	_, traced := s.traced[tid]
	if traced || s.canTrace && ptrace(unix.PTRACE_SEIZE, tid, 0) && ptrace(unix.PTRACE_INTERRUPT, tid, 0) {
		s.traced[tid] = true
		return nil
	}
	return s.SuspendUntraced(pid, tid)
}

// SuspendUntraced is Suspend for a thread that another process may want to trace. It stops the whole process.
func (s *Suspender) SuspendUntraced(pid, tid int) error {
	s.stopped[tid] = pid
	s.frozen = append(s.frozen, pid) // it may have started after Freeze
	return Send(unix.SIGSTOP, pid)
}

// Resume undoes Suspend. The task must be frozen.
func (s *Suspender) Resume(pid, tid int) error {
	s.frozen = append(s.frozen, pid) // a freezer may have frozen it instead of Freeze
	if s.traced[tid] {
		s.traced[tid] = false
	}
	delete(s.stopped, tid)
	return nil
}

// ResumeAll continues every process and thread, whoever stopped it.
func (s *Suspender) ResumeAll() error {
	for tid := range s.traced {
		s.traced[tid] = false
	}
	clear(s.stopped)
	pids, err := s.listPIDs()
	s.frozen = append(s.frozen, pids...)
	return cmp.Or(err, s.Thaw())
}

// CompletePendingDetaches detaches from resumed threads, which is only possible
// once they have reached their ptrace stop.
func (s *Suspender) CompletePendingDetaches() {
	for tid, suspended := range s.traced {
		if suspended {
			continue
		}
		var info unix.Siginfo
		if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(tid), 0, uintptr(unsafe.Pointer(&info)), 0, 0); errno != 0 {
			if unix.Kill(tid, 0) != nil {
				delete(s.traced, tid)
			}
			continue
		}
		if info.Code>>8 == unix.PTRACE_EVENT_STOP || info.Signo == int32(unix.SIGSTOP) {
			info.Signo = 0 // this Suspender caused the stop; any other signal must be delivered
		}
		ptrace(unix.PTRACE_DETACH, tid, uintptr(info.Signo))
		delete(s.traced, tid)
	}
}

func ptrace(request, tid int, data uintptr) (ok bool) {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0)
	return errno == 0
}
