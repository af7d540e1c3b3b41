package policy

import (
	"cmp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// actions summarizes one iteration.
type actions struct{ setCause, signal, throttle, kill, resize bool }

// step is one line of a script: at ms, the observation must cause exactly the expected actions.
type step struct {
	ms       int
	observed observation
	expected actions
	// before, if set, is called first.
	before func(*Policy, time.Duration)
}

// script is a task with a limit of 100 MiB, a threshold of 90 MiB and a grace period of 8 s.
type script struct {
	request, ancestor    limits.Size // in MiB
	metadata             state.Metadata
	steps                []step
	result               Result
	cause                state.Cause
	origin               status.Origin
	forced, killTimedOut bool
}

func resolveLimits(memory, request, ancestor limits.Size) limits.ResolvedLimits {
	l, _ := limits.Limits{Memory: memory * limits.MiB, Request: request * limits.MiB}.Resolve(cmp.Or(ancestor*limits.MiB, limits.Unlimited))
	return l
}

func newSample(size limits.Size) limits.Sample {
	return limits.Sample{UnreclaimableUsage: size, TaskUsage: size, ChargedUsage: size, Anon: size}
}

type observation Observation

func observeUsage(mib limits.Size) observation {
	return observation{Sample: newSample(mib * limits.MiB)}
}

func (o observation) withExit(code int) observation {
	o.MainExit = &process.Exit{Code: code}
	return o
}

func (o observation) withSignal(sig syscall.Signal) observation {
	o.MainExit = &process.Exit{Signal: sig}
	return o
}

func (o observation) withStopRequest() observation {
	o.StopRequested = true
	return o
}

func (o observation) withStall(total time.Duration) observation {
	o.Sample.Stall = total
	return o
}

func (o observation) withCache(mib limits.Size) observation {
	o.Sample.ChargedUsage += mib * limits.MiB
	return o
}

func (o observation) withLargerConsumer() observation {
	o.Sample.OtherConsumerLarger = true
	return o
}

func (o observation) withOOMKill(own, parent int64) observation {
	o.Sample.OOMKills, o.Sample.OwnOOMs, o.Sample.ParentOOMs = 1, own, parent
	return o
}

var (
	noProcesses         = observation{Empty: true}
	noActions           actions
	setsCause           = actions{setCause: true}
	setsCauseAndSignals = actions{setCause: true, signal: true}
	signalsAndThrottles = actions{setCause: true, signal: true, throttle: true}
	kills               = actions{kill: true}
	succeeded           = Result{status.Finished, "", 0}
	limitReached        = Result{status.Failed, status.LimitReached, 137}
	requestExceeded     = Result{status.Failed, status.RequestExceeded, 137}
	outsidePressure     = Result{status.Failed, status.OutsidePressure, 137}
	timedOut            = Result{status.Failed, status.TimedOut, 124}
)

func stepAt(ms int, o observation, expected actions) step {
	return step{ms: ms, observed: o, expected: expected}
}

// decide runs one iteration, in which any inspection finds snapshot and every action succeeds.
// By default each process has a handler. A handler that lowers the threshold below the usage
// causes another iteration immediately, which is included.
func decide(p *Policy, now time.Duration, o observation, snapshot Snapshot) Decision {
	d := p.Step(now, Observation(o))
	if inspection := d.Inspection; inspection != (Inspection{}) {
		snapshot.Sample = o.Sample
		if snapshot.Dispositions == nil {
			snapshot.Dispositions = slices.Repeat([]process.Disposition{process.DispositionHandled}, len(snapshot.PIDs))
		}
		d = p.Refine(now, snapshot)
		if inspection.FirstHandler && p.Cause == state.CauseNone && p.Victim.PID == 0 && p.Schedule(now, false, 0).Timeout == 0 {
			return decide(p, now, o, snapshot)
		}
	}
	p.TermDelivered = p.TermDelivered || d.StartsGrace
	if d.NewLimits != nil {
		p.RecordResize(*d.NewLimits)
	}
	return d
}

func summarizeIteration(p *Policy, now time.Duration, o observation) actions {
	cause := p.Cause
	d := decide(p, now, o, Snapshot{PIDs: []int{1}})
	return actions{setCause: p.Cause != cause, signal: len(d.TermPIDs) > 0, throttle: p.throttler != nil && p.needsThrottle(), kill: d.Kill, resize: d.NewLimits != nil}
}

func replay(t *testing.T, scripts map[string]script) {
	for name, sc := range scripts {
		t.Run(name, func(t *testing.T) {
			s := &state.State{Metadata: sc.metadata, Checkpoint: state.Checkpoint{Limits: resolveLimits(100, sc.request, sc.ancestor)}}
			s.Task.Grace, s.Backend.Enforcement = 8*time.Second, cmp.Or(s.Backend.Enforcement, status.CgroupV2)
			p := New(s)
			for i, step := range sc.steps {
				now := time.Duration(step.ms) * time.Millisecond
				if step.before != nil {
					step.before(p, now)
				}
				actual := summarizeIteration(p, now, step.observed)
				if exited := s.Phase == state.PhaseExited; actual != step.expected || exited != (i == len(sc.steps)-1) {
					t.Fatalf("at %v: actual %+v in phase %d, expected %+v", now, actual, s.Phase, step.expected)
				}
			}
			if ComputeResult(s) != sc.result || s.Cause != sc.cause || s.Origin != sc.origin || IsGraceful(s) == sc.forced || s.KillTimedOut != sc.killTimedOut {
				t.Errorf("actual %+v, cause %q, origin %q, graceful %t, kill timed out %t", ComputeResult(s), s.Cause, s.Origin, IsGraceful(s), s.KillTimedOut)
			}
		})
	}
}

func TestTerminationsThatAreNotOOM(t *testing.T) {
	timed := state.Metadata{Task: state.Task{Timeout: time.Second}}
	replay(t, map[string]script{
		"exit 0":   {result: succeeded, steps: []step{stepAt(1, observeUsage(89), noActions), stepAt(2, noProcesses.withExit(0), noActions)}},
		"exit 137": {result: Result{status.Failed, "", 137}, steps: []step{stepAt(1, noProcesses.withExit(137), noActions)}},
		"an outside SIGKILL after cache filled the limit": {result: Result{status.Failed, "", 137}, steps: []step{
			stepAt(1, observeUsage(5).withCache(95), noActions), stepAt(2, noProcesses.withSignal(syscall.SIGKILL), noActions)}},
		"a timeout, even with a graceful exit": {metadata: timed, result: timedOut, cause: state.CauseTimeout, steps: []step{
			stepAt(999, observeUsage(1), noActions), stepAt(1000, observeUsage(1), setsCauseAndSignals), stepAt(1001, noProcesses.withExit(0), noActions)}},
		"a timeout of a main process outside the cgroup": {metadata: timed, result: timedOut, cause: state.CauseTimeout, steps: []step{
			stepAt(999, noProcesses, noActions), stepAt(1000, noProcesses, setsCauseAndSignals), stepAt(1001, noProcesses.withExit(0), noActions)}},
		"an exit seen at the timeout": {metadata: timed, result: succeeded, steps: []step{stepAt(1000, noProcesses.withExit(0), noActions)}},
		"a stop keeps the payload's code": {result: Result{status.Killed, "", 3}, cause: state.CauseStop, steps: []step{
			stepAt(1, observeUsage(1).withStopRequest(), setsCauseAndSignals), stepAt(2, observeUsage(1).withStopRequest(), noActions), stepAt(3, noProcesses.withExit(3), noActions)}},
		"a group's SIGTERM reaches the payload first": {result: Result{status.Killed, "", 143}, cause: state.CauseStop, steps: []step{
			stepAt(1, noProcesses.withSignal(syscall.SIGTERM), noActions), stepAt(100, noProcesses.withStopRequest(), setsCause)}},
		"a SIGTERM for the payload alone": {result: Result{status.Failed, "", 143}, steps: []step{
			stepAt(1, noProcesses.withSignal(syscall.SIGTERM), noActions), stepAt(201, noProcesses, noActions)}},
		"leftovers that finish in their second": {metadata: timed, result: succeeded, steps: []step{
			stepAt(500, observeUsage(1).withExit(0), noActions), stepAt(1499, observeUsage(1), noActions), stepAt(1500, noProcesses, noActions)}},
		"leftovers that stay": {result: succeeded, cause: state.CauseLeftovers, steps: []step{
			stepAt(0, observeUsage(1).withExit(0), noActions), stepAt(1000, observeUsage(1), setsCauseAndSignals), stepAt(1001, noProcesses, noActions)}},
		"the kill times out once the task stops shrinking": {result: Result{status.Killed, "", 125}, cause: state.CauseStop, forced: true, killTimedOut: true, steps: []step{
			stepAt(0, observeUsage(50).withStopRequest(), setsCauseAndSignals), stepAt(8000, observeUsage(50), kills), stepAt(12000, observeUsage(20), kills),
			stepAt(16999, observeUsage(20), kills), stepAt(17000, observeUsage(20), kills)}},
	})
}

func TestTerminationsAtTheTasksOwnLimit(t *testing.T) {
	stalls := state.Metadata{Task: state.Task{StallFraction: 0.5, StallDuration: 2 * time.Second}}
	replay(t, map[string]script{
		"a graceful exit is still a failure": {result: limitReached, cause: state.CauseThreshold, origin: status.FromTask, steps: []step{
			stepAt(1, observeUsage(90), signalsAndThrottles), stepAt(2, observeUsage(40), noActions), stepAt(3, noProcesses.withExit(0), noActions)}},
		"the grace outlasts the main process": {result: limitReached, cause: state.CauseThreshold, origin: status.FromTask, forced: true, steps: []step{
			stepAt(0, observeUsage(95), signalsAndThrottles), stepAt(7999, observeUsage(95).withExit(0), actions{throttle: true}), stepAt(8000, observeUsage(95), kills), stepAt(8001, noProcesses, noActions)}},
		"a sampled hard limit shortens the grace period": {metadata: state.Metadata{Backend: state.Backend{Enforcement: status.Sampled}}, result: limitReached, cause: state.CauseThreshold, origin: status.FromTask, forced: true, steps: []step{
			stepAt(0, observeUsage(95), signalsAndThrottles), stepAt(1, observeUsage(101), kills), stepAt(2, noProcesses.withSignal(syscall.SIGKILL), noActions)}},
		"a worker is killed and its parent exits 0": {result: limitReached, cause: state.CauseKernel, origin: status.FromTask, forced: true, steps: []step{
			stepAt(1, observeUsage(2).withOOMKill(1, 0), setsCauseAndSignals), stepAt(2, noProcesses.withOOMKill(1, 0).withExit(0), noActions)}},
		"the rest are signalled once the victim's memory is free": {result: limitReached, cause: state.CauseKernel, origin: status.FromTask, forced: true, steps: []step{
			stepAt(1, observeUsage(99).withOOMKill(1, 0), setsCause), stepAt(11, observeUsage(99).withOOMKill(1, 0), noActions),
			stepAt(21, observeUsage(60).withOOMKill(1, 0), actions{signal: true}), stepAt(22, noProcesses.withOOMKill(1, 0).withExit(0), noActions)}},
		"or in half a second if it never is": {result: limitReached, cause: state.CauseKernel, origin: status.FromTask, forced: true, steps: []step{
			stepAt(1, observeUsage(99).withOOMKill(1, 0), setsCause), stepAt(501, observeUsage(99).withOOMKill(1, 0), actions{signal: true, throttle: true}),
			stepAt(502, noProcesses.withOOMKill(1, 0).withExit(0), noActions)}},
		"a kernel kill after SIGTERM keeps the trigger": {result: limitReached, cause: state.CauseThreshold, origin: status.FromTask, forced: true, steps: []step{
			stepAt(1, observeUsage(95), signalsAndThrottles), stepAt(2, noProcesses.withOOMKill(1, 0).withSignal(syscall.SIGKILL), noActions)}},
		"a kernel kill wins over the stop that it caused": {result: limitReached, cause: state.CauseKernel, origin: status.FromTask, forced: true, steps: []step{
			stepAt(1, observeUsage(80).withStopRequest(), setsCauseAndSignals), stepAt(2, noProcesses.withOOMKill(1, 0).withExit(0), setsCause)}},
		"a stall must last": {metadata: stalls, result: limitReached, cause: state.CauseStall, origin: status.FromTask, steps: []step{
			stepAt(1000, observeUsage(9).withCache(90), noActions), stepAt(2000, observeUsage(9).withStall(time.Second), noActions),
			stepAt(3000, observeUsage(9).withStall(2*time.Second), setsCauseAndSignals), stepAt(3001, noProcesses.withExit(0), noActions)}},
	})
}

func TestOriginOfAnOOMKill(t *testing.T) {
	listKillSteps := func(before, last observation, own, parent int64) []step {
		return []step{stepAt(1, before, noActions), stepAt(2, last, noActions), stepAt(3, noProcesses.withOOMKill(own, parent).withSignal(syscall.SIGKILL), setsCause)}
	}
	scripts := map[string]script{
		"a parent's, above the request":       {result: requestExceeded, origin: status.FromParent, steps: listKillSteps(observeUsage(1), observeUsage(60), 0, 1)},
		"a parent's, within the request":      {result: outsidePressure, origin: status.FromParent, steps: listKillSteps(observeUsage(1), observeUsage(30), 0, 1)},
		"above the request only earlier":      {result: outsidePressure, origin: status.FromParent, steps: listKillSteps(observeUsage(80), observeUsage(30), 0, 1)},
		"after cache had filled the limit":    {result: outsidePressure, origin: status.FromParent, steps: listKillSteps(observeUsage(5).withCache(95), observeUsage(30).withCache(70), 0, 1)},
		"the host's":                          {metadata: state.Metadata{Backend: state.Backend{SeesAncestors: true}}, result: requestExceeded, origin: status.FromHost, steps: listKillSteps(observeUsage(1), observeUsage(60), 0, 0)},
		"hidden ancestors leave it unknown":   {result: outsidePressure, origin: status.FromUnknown, steps: listKillSteps(observeUsage(1), observeUsage(30), 0, 0)},
		"two events at once leave it unknown": {result: requestExceeded, origin: status.FromUnknown, steps: listKillSteps(observeUsage(1), observeUsage(60), 1, 1)},
	}
	for name, sc := range scripts {
		sc.request, sc.cause, sc.forced = 50, state.CauseKernel, true
		scripts[name] = sc
	}
	scripts["a lower ancestor's limit that the task fills alone"] = script{ancestor: 64, result: limitReached, cause: state.CauseThreshold, origin: status.FromParent, steps: []step{
		stepAt(1, observeUsage(55), noActions), stepAt(2, observeUsage(56), signalsAndThrottles), stepAt(3, noProcesses.withExit(0), noActions)}}
	scripts["a shared limit that a larger consumer fills"] = script{ancestor: 100, metadata: state.Metadata{Backend: state.Backend{Enforcement: status.Inherited}}, result: succeeded, steps: []step{
		stepAt(1, observeUsage(99).withLargerConsumer(), noActions), stepAt(2, noProcesses.withExit(0), noActions)}}
	replay(t, scripts)
}

func TestResizing(t *testing.T) {
	resizeAt := func(ms int, memory limits.Size, e observation, expected actions) step {
		return step{ms, e, expected, func(p *Policy, now time.Duration) { p.RequestResize(now, resolveLimits(memory, 0, 0)) }}
	}
	resizes := actions{resize: true}
	replay(t, map[string]script{
		"a raise applies at once": {result: succeeded, steps: []step{
			resizeAt(1, 200, observeUsage(80), resizes), stepAt(2, observeUsage(150), noActions), stepAt(3, noProcesses.withExit(0), noActions)}},
		"a decrease waits for the task to shrink": {result: limitReached, cause: state.CauseThreshold, origin: status.FromTask, steps: []step{
			resizeAt(0, 50, observeUsage(80), resizes), stepAt(1, observeUsage(80), noActions), stepAt(2, observeUsage(30), resizes),
			stepAt(3, observeUsage(45), signalsAndThrottles), stepAt(4, noProcesses.withExit(0), noActions)}},
		"a task that does not shrink is terminated, even if the decrease is edited": {result: limitReached, cause: state.CauseResize, origin: status.FromTask, steps: []step{
			resizeAt(0, 50, observeUsage(80), resizes), resizeAt(7999, 60, observeUsage(80), resizes), stepAt(8000, observeUsage(80), setsCauseAndSignals), stepAt(8001, noProcesses.withExit(0), noActions)}},
	})
}

func TestSupervisorExit(t *testing.T) {
	recoverAt := func(delivered bool, e observation, expected actions) step {
		return step{2, e, expected, func(p *Policy, now time.Duration) {
			p.TermDelivered = delivered
			p.RecordSupervisorExit(now)
		}}
	}
	replay(t, map[string]script{
		"a running task is terminated": {result: Result{status.Failed, status.ExecutorTerminated, 125}, cause: state.CauseSupervisorExit, steps: []step{
			recoverAt(false, observeUsage(1), actions{signal: true}), stepAt(3, noProcesses, noActions)}},
		"an OOM result stays, with no second signal": {result: limitReached, cause: state.CauseThreshold, origin: status.FromTask, steps: []step{
			stepAt(1, observeUsage(95), signalsAndThrottles), recoverAt(true, observeUsage(50), noActions), stepAt(3, noProcesses, noActions)}},
		"a signal that was never delivered is sent": {result: limitReached, cause: state.CauseThreshold, origin: status.FromTask, steps: []step{
			stepAt(1, observeUsage(95), signalsAndThrottles), recoverAt(false, observeUsage(50), actions{signal: true}), stepAt(3, noProcesses, noActions)}},
	})
}
