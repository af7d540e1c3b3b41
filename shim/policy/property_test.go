package policy

import (
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// randomTask does anything at random, and may even survive SIGKILL.
type randomTask struct {
	*rand.Rand
	usageMiB                    limits.Size
	oomKills                    int64
	reaped, exited, ignoresKill bool
}

func (r *randomTask) oneIn(n int) bool { return r.IntN(n) == 0 }

func (r *randomTask) observe(killed bool) observation {
	if !killed {
		r.usageMiB = min(max(r.usageMiB+limits.Size(r.IntN(9)-4), 0), 110)
	}
	if r.oneIn(300) {
		r.oomKills++
	}
	r.exited = r.exited || !r.ignoresKill && (killed || r.oneIn(200))
	o := observeUsage(r.usageMiB)
	o.Empty, o.StopRequested, o.Sample.OOMKills, o.Sample.OwnOOMs = r.exited, r.oneIn(300), r.oomKills, r.oomKills
	if !r.reaped && (r.exited || r.oneIn(300)) {
		r.reaped = true
		return []observation{o.withExit(0), o.withExit(1), o.withSignal(syscall.SIGTERM)}[r.IntN(3)]
	}
	return o
}

func TestAnyTaskTerminatesOnceAndGetsItsGracePeriod(t *testing.T) {
	for seed := range uint64(1000) {
		r := &randomTask{Rand: rand.New(rand.NewPCG(seed, 0))}
		r.usageMiB, r.ignoresKill = limits.Size(r.IntN(90)), r.oneIn(10)
		s := &state.State{Checkpoint: state.Checkpoint{Limits: resolveLimits(100, limits.Size(r.IntN(100)), 0)}}
		s.Task = state.Task{Grace: time.Duration(r.IntN(3)) * time.Second, Timeout: time.Duration(1+r.IntN(5)) * time.Second}
		s.Backend.Enforcement = []status.Enforcement{status.CgroupV1, status.CgroupV2, status.Sampled}[r.IntN(3)]
		p := New(s)
		require := func(condition bool, failure string) {
			if !condition {
				t.Fatalf("seed %d: %s: %+v", seed, failure, s)
			}
		}
		var now, signalledAt time.Duration
		var signalled, killed bool
		for s.Phase != state.PhaseExited {
			require(now < s.Task.Timeout+minLeftoverWait+s.Task.Grace+killTimeout+time.Second, "it does not exit")
			if r.oneIn(200) {
				p.RequestResize(now, resolveLimits(limits.Size(40+r.IntN(80)), 0, 0))
			}
			phase, limit, o := s.Phase, s.Limits.Memory, r.observe(killed)
			a := summarizeIteration(p, now, o)
			require(s.Phase >= phase, "the phase went back")
			if a.signal {
				require(!signalled, "a second signal")
				signalled, signalledAt = true, now
			}
			if a.kill && !killed {
				forced := s.Backend.Enforcement == status.Sampled && o.Sample.UnreclaimableUsage > s.Limits.EffectiveLimit()
				require(signalled && (now >= signalledAt+s.Task.Grace || forced), "killed within the grace period")
				killed = true
			}
			require(!a.throttle || s.Phase == state.PhaseTerminating && o.Sample.UnreclaimableUsage >= s.Limits.Threshold, "throttled without need")
			require(s.Limits.Memory >= limit || o.Sample.UnreclaimableUsage < s.Limits.Threshold, "the limit decreased below the usage")
			schedule := p.Schedule(now, r.oneIn(2), 0)
			timeout := schedule.Timeout
			require(s.Phase == state.PhaseExited || timeout > 0 && timeout <= maxPollInterval && schedule.DebounceInterval <= timeout, "it spins or sleeps too long")
			require(s.Phase != state.PhaseTerminating || now+timeout <= signalledAt+s.Task.Grace, "it sleeps past the grace period")
			require(s.Phase != state.PhaseRunning || s.MainExit != nil || now+timeout <= s.Task.Timeout, "it sleeps past the timeout")
			now += timeout
		}
		result := ComputeResult(s)
		require(s.Sample.OOMKills == 0 || result.State == status.Failed, "an OOM kill was missed")
		require(summarizeIteration(p, now, observeUsage(110).withOOMKill(9, 9).withStopRequest()) == noActions && ComputeResult(s) == result, "a second result")
	}
}
