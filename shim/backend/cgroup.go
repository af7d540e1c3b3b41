package backend

import (
	"cmp"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/signals"
	"github.com/oomshim/oomshim/signals/procfs"
)

const maxOOMScoreAdj = 1000

// ownCgroup measures and contains a task that has a cgroup of its own.
type ownCgroup struct {
	*cgroup.Manager
	kernel         kernelMemory
	hasGraceMemory bool
	escape         escapeDetector
	// mayHaveOOMDKill is set from the exit of a process by SIGKILL until the next sample.
	mayHaveOOMDKill bool
	oomdKills       int64
}

func newCgroupInstance(m *cgroup.Manager, l limits.ResolvedLimits, isParent bool) *Instance {
	own := &ownCgroup{Manager: m, kernel: kernelMemory{dir: m.Memory}, escape: escapeDetector{paths: m.Paths, limits: l}}
	b := &Instance{State: NewCgroupState(m.Paths), Sampler: own, Container: own, GraceMemoryLimiter: own, Lock: m.Lock}
	fallback := signals.NewSuspender(m.ListPIDs, isParent)
	b.Suspender = fallback
	if freezer := m.NewFreezer(fallback); freezer != nil {
		b.Suspender = freezer
	}
	return b
}

func (c *ownCgroup) Start(fork cgroup.Fork) (int, error) {
	pid, err := c.Manager.Start(fork)
	c.escape.start(pid)
	return pid, err
}

func (c *ownCgroup) Apply(l limits.ResolvedLimits) error {
	c.escape.limits = l // after an error, the caller applies the old limits
	return c.Manager.Apply(l)
}

func (c *ownCgroup) Sample() (limits.Sample, error) {
	s, err := c.Manager.Sample()
	if err != nil {
		return s, err
	}
	if c.mayHaveOOMDKill {
		c.oomdKills, err = c.CountOOMDKills()
		c.mayHaveOOMDKill = err != nil
	}
	s.OOMKills, s.KilledByOOMD = s.OOMKills+c.oomdKills, c.oomdKills > 0
	err = cmp.Or(err, c.kernel.update(s), c.escape.check())
	return c.kernel.addTo(s), err
}

// SetGraceMemory also makes the task the OOM killer's first choice, so that no neighbor
// is killed for memory that the task has borrowed.
func (c *ownCgroup) SetGraceMemory(size limits.Size) error {
	err := c.Manager.SetGraceMemory(size)
	if err != nil || c.hasGraceMemory {
		return err
	}
	pids, err := c.ListPIDs()
	for _, pid := range pids {
		err = cmp.Or(err, procfs.SetOOMScoreAdj(pid, maxOOMScoreAdj))
	}
	c.hasGraceMemory = err == nil
	return err
}
