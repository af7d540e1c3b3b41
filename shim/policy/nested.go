package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// A shim that runs in another's task watches the outer limit too, so either may act first.
// This file gives the other one the same result.

// ShimName is the process name by which one shim recognizes another.
const ShimName = "oomshim"

// nestingEvidence is what is known about a shim within the task.
type nestingEvidence struct {
	sawShim bool
	// highestSample is the sample with the highest TaskUsage.
	highestSample limits.Sample
}

func (n *nestingEvidence) recordProcesses(processes []process.Memory) {
	n.sawShim = n.sawShim || slices.ContainsFunc(processes, func(m process.Memory) bool { return m.Name() == ShimName })
}

// IsOOMExit reports whether exit is that of a shim after an OOM termination.
func IsOOMExit(exit *process.Exit) bool { return exit != nil && exit.Code == status.ExitOOM }

// wasStoppedAtOuterThreshold reports whether an outer shim has sent SIGTERM because this task fills its limit.
func (p *Policy) wasStoppedAtOuterThreshold(o Observation) bool {
	l := p.Limits
	fillsLimit := l.Ancestor <= l.Memory && p.Sample.TaskUsage >= l.Ancestor-2*limits.Reserve(l.Ancestor)
	return o.StoppedByShim && fillsLimit
}

// adoptInnerTermination sets the cause if an inner shim has terminated the task at this
// shim's limit. No sample need have shown that usage, but the kernel's peak does.
func (p *Policy) adoptInnerTermination(now time.Duration, o Observation) {
	n := &p.nesting
	if p.Sample.TaskUsage > n.highestSample.TaskUsage {
		n.highestSample = p.Sample
	}
	if !IsOOMExit(o.MainExit) || p.Cause != state.CauseNone || p.Sample.OOMKills > 0 {
		return
	}
	limit, peak := p.Limits.EffectiveLimit(), max(p.PeakUsage, o.KernelPeak-p.PeakReclaimable)
	minPeak := limit - limits.Reserve(limit)
	if o.KernelPeak == 0 { // the last sample preceded the inner shim's
		minPeak -= limits.Reserve(limit) / 2
	}
	runsShim := n.sawShim || slices.ContainsFunc(p.Task.Command, func(arg string) bool { return strings.Contains(arg, ShimName) })
	if !runsShim || peak < minPeak {
		return
	}
	p.setCause(now, state.CauseThreshold)
	p.Trigger = n.highestSample
	if p.Trigger.TaskUsage < minPeak/8*7 { // its breakdown would mislead
		p.Trigger = limits.Sample{TaskUsage: peak, UnreclaimableUsage: peak}
	}
}
