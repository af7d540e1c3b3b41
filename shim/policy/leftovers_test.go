package policy

import (
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

func TestLeftoverWait(t *testing.T) {
	// Each function returns the leftover process at ms after the main process's exit.
	idle := func(ms int) fakeProcess {
		return fakeProcess{cpuMS: ms / 25, io: process.IO{Transferred: limits.Size(ms) * 60, RunQueueTime: toDuration(ms / 5)}}
	}
	computesFor3s := func(ms int) fakeProcess { return fakeProcess{cpuMS: min(ms, 3000)} }
	computes := func(ms int) fakeProcess { return fakeProcess{cpuMS: ms * 6 / 100} }
	writes := func(ms int) fakeProcess { return fakeProcess{io: process.IO{Transferred: limits.Size(ms) * 70}} }
	starves := func(int) fakeProcess { return fakeProcess{state: process.StateRunning} }
	queues := func(ms int) fakeProcess { return fakeProcess{io: process.IO{RunQueueTime: toDuration(ms / 3)}} }
	filters := func(ms int) fakeProcess { return fakeProcess{cpuMS: ms, io: process.IO{ReadsPipe: true}} }
	neverReads := func(int) fakeProcess { return fakeProcess{io: process.IO{ReadsPipe: true, Unread: 1}} }
	awaitsInput := func(int) fakeProcess { return fakeProcess{io: process.IO{ReadsPipe: true}} }
	writesSlowlyFor3s := func(ms int) fakeProcess {
		return fakeProcess{io: process.IO{ReadsPipe: true, AtEndOfInput: true, Transferred: limits.Size(min(ms, 3000))}}
	}
	inSession := func(session int) func(int) fakeProcess {
		return func(ms int) fakeProcess {
			return fakeProcess{session: session, cpuMS: ms, io: process.IO{ReadsPipe: true, Unread: 1}}
		}
	}
	failed := Result{status.Failed, "", 3}
	for name, c := range map[string]struct {
		read                        func(ms int) fakeProcess
		exitCode                    int
		timeout                     time.Duration
		released, interrupted, fail bool
		expectedMS                  int
		result                      Result
	}{
		"an idle process gets one second":          {read: idle, expectedMS: 1000, result: succeeded},
		"work ends the wait a second after it":     {read: computesFor3s, expectedMS: 4000, result: succeeded},
		"CPU time counts until the timeout":        {read: computes, expectedMS: 20000, result: timedOut},
		"so does I/O":                              {read: writes, expectedMS: 20000, result: timedOut},
		"so does waiting for a CPU":                {read: starves, expectedMS: 20000, result: timedOut},
		"even between sleeps":                      {read: queues, expectedMS: 20000, result: timedOut},
		"the task's timeout also ends the wait":    {read: computes, timeout: 5 * time.Second, expectedMS: 5000, result: timedOut},
		"and so does an interrupt":                 {read: computes, interrupted: true, expectedMS: 1000, result: timedOut},
		"a timeout of 0 waits one second":          {read: neverReads, released: true, expectedMS: 1000, result: succeeded},
		"unread input fails the task":              {read: neverReads, expectedMS: 8000, result: timedOut},
		"but keeps the code of one that failed":    {read: neverReads, exitCode: 3, expectedMS: 8000, result: failed},
		"an empty pipe with a writer is idle":      {read: awaitsInput, expectedMS: 1000, result: succeeded},
		"any progress of a reader extends it":      {read: writesSlowlyFor3s, expectedMS: 11000, result: succeeded},
		"after a failure, work does not count":     {read: computes, exitCode: 3, expectedMS: 1000, result: failed},
		"unless the process reads a pipe":          {read: filters, exitCode: 3, expectedMS: 20000, result: failed},
		"a daemon never counts":                    {read: inSession(2), expectedMS: 1000, result: succeeded},
		"the main process's session is no daemon":  {read: inSession(1), expectedMS: 20000, result: timedOut},
		"a process that cannot be read is awaited": {read: idle, fail: true, expectedMS: 21000, result: timedOut},
	} {
		p := newTestPolicy(state.Task{LeftoverTimeout: 20 * time.Second, Timeout: c.timeout})
		if c.released {
			p.Task.LeftoverTimeout = 0
		}
		ms, noticeCount := 0, 0
		for o := observeUsage(1).withExit(c.exitCode); !p.TermSent && ms < 60000; o = observeUsage(1) {
			leftover := c.read(ms)
			leftover.pid, o.Interrupted = 2, c.interrupted
			snapshot := newSnapshot(leftover)
			snapshot.Failed = c.fail
			noticeCount += len(decide(p, toDuration(ms), o, snapshot).Notice.Processes)
			ms += 10
		}
		isAnnounced := c.expectedMS > 1000 && !c.fail
		if ms < c.expectedMS || ms > c.expectedMS+20 || ComputeResult(p.State) != c.result || (noticeCount == 1) != isAnnounced {
			t.Errorf("%s: terminated at %d ms with %+v after %d notices, expected %d ms and %+v", name, ms, ComputeResult(p.State), noticeCount, c.expectedMS, c.result)
		}
	}
}
