package policy

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

// sharedCgroup is a Scanner for a limit of 100 MiB. The task is pid 1, and pid 2 is an unrelated process.
type sharedCgroup struct {
	*testing.T
	attributor                    *Attributor
	now                           time.Duration
	taskMiB, otherMiB, tmpfsMiB   limits.Size
	workerMiB                     limits.Size // if it is set, the task consists of processes of that size
	exitedFaults                  int64
	tmpfsWriter                   int
	oomKills                      int64
	taskScanCount, groupScanCount int
	err                           error
}

func newSharedCgroup(t *testing.T, taskMiB, otherMiB limits.Size) *sharedCgroup {
	c := &sharedCgroup{T: t, taskMiB: taskMiB, otherMiB: otherMiB}
	c.attributor = NewAttributor(c, resolveLimits(100, 0, 100), 0)
	return c
}

func (c *sharedCgroup) ReadMemory(pid int) (process.Memory, error) {
	return process.Memory{PID: pid, Anon: []limits.Size{c.taskMiB, c.otherMiB}[pid-1] * limits.MiB}, c.err
}

func (c *sharedCgroup) ScanTask(bool) (TaskScan, error) {
	c.taskScanCount++
	memory, err := c.ReadMemory(1)
	scan := TaskScan{Sample: newSample(memory.Anon), Largest: memory, ExitedFaults: c.exitedFaults}
	if c.workerMiB > 0 {
		scan.Largest.Anon = c.workerMiB * limits.MiB
	}
	return scan, err
}

func (c *sharedCgroup) ScanCgroup() ([]CgroupProcess, error) {
	c.groupScanCount++
	task, _ := c.ReadMemory(1)
	other, err := c.ReadMemory(2)
	processes := []CgroupProcess{{Memory: task, Consumer: TaskConsumer}, {Memory: other, Consumer: 2, Unrelated: true}}
	if c.tmpfsWriter != 0 {
		processes[c.tmpfsWriter-1].Written = c.tmpfsMiB * limits.MiB
	}
	return processes, err
}

func (c *sharedCgroup) HasReachedLimit() (bool, error) { return c.oomKills > 0, nil }

func (c *sharedCgroup) readCounters() limits.Sample {
	s := newSample((c.taskMiB + c.otherMiB + c.tmpfsMiB) * limits.MiB)
	s.Anon, s.Shmem, s.OOMKills = s.Anon-c.tmpfsMiB*limits.MiB, c.tmpfsMiB*limits.MiB, c.oomKills
	return s
}

func (c *sharedCgroup) sample() limits.Sample {
	c.Helper()
	c.now += 10 * time.Millisecond
	c.attributor.RecordSample(c.now, c.readCounters())
	s, err := c.attributor.Attribute(c.now, c.readCounters())
	if !errors.Is(err, c.err) {
		c.Fatalf("actual error %v, expected %v", err, c.err)
	}
	return s
}

func TestLargestConsumerIsResponsibleAtTheThreshold(t *testing.T) {
	for name, c := range map[string]struct {
		taskMiB, otherMiB, tmpfsMiB limits.Size
		tmpfsWriter                 int
		otherLarger                 bool
		taskUsageMiB                limits.Size
	}{
		"the task uses most":            {taskMiB: 80, otherMiB: 11, taskUsageMiB: 80},
		"another process uses most":     {taskMiB: 11, otherMiB: 80, otherLarger: true, taskUsageMiB: 11},
		"the task wrote the tmpfs file": {taskMiB: 1, otherMiB: 10, tmpfsMiB: 80, tmpfsWriter: 1, taskUsageMiB: 81},
		"another process wrote it":      {taskMiB: 10, otherMiB: 1, tmpfsMiB: 80, tmpfsWriter: 2, otherLarger: true, taskUsageMiB: 10},
		"its writer is unknown":         {taskMiB: 10, otherMiB: 1, tmpfsMiB: 80, otherLarger: true, taskUsageMiB: 10},
	} {
		cgroup := newSharedCgroup(t, c.taskMiB, c.otherMiB)
		cgroup.tmpfsMiB, cgroup.tmpfsWriter = c.tmpfsMiB, c.tmpfsWriter
		if s := cgroup.sample(); s.OtherConsumerLarger != c.otherLarger || s.TaskUsage != c.taskUsageMiB*limits.MiB || s.UnreclaimableUsage != 91*limits.MiB {
			t.Errorf("%s: actual %+v", name, s)
		}
	}
}

func TestDominantTaskIsNotScannedWhileItGrows(t *testing.T) {
	c := newSharedCgroup(t, 60, 5)
	c.sample()
	c.taskMiB = 86
	if s := c.sample(); s.OtherConsumerLarger || s.TaskUsage != 86*limits.MiB || c.taskScanCount != 1 || c.groupScanCount != 0 {
		t.Errorf("actual %+v after %d and %d scans", s, c.taskScanCount, c.groupScanCount)
	}
}

func TestOOMKillCountsOnlyIfAProcessOfTheTaskExits(t *testing.T) {
	c := newSharedCgroup(t, 10, 85)
	c.sample()
	c.oomKills, c.otherMiB = 1, 0
	if s := c.sample(); s.OOMKills != 0 {
		t.Errorf("another process's kill was counted: %+v", s)
	}

	c = newSharedCgroup(t, 10, 85)
	c.sample()
	c.oomKills, c.taskMiB = 1, 0
	c.attributor.RecordExit(process.Exit{Signal: syscall.SIGKILL})
	if s := c.sample(); s.OOMKills != 1 || s.ParentOOMs != 1 || !s.OtherConsumerLarger {
		t.Errorf("the kill of a non-leaking task: %+v", s)
	}
}

func TestKilledWorkerIsDetectedByItsMissingMemory(t *testing.T) {
	c := newSharedCgroup(t, 70, 5)
	c.sample()
	c.oomKills, c.taskMiB = 1, 0
	if s := c.sample(); s.OOMKills != 1 || s.OtherConsumerLarger || s.TaskUsage != 95*limits.MiB {
		t.Errorf("actual %+v", s)
	}
}

func TestKillOfASmallWorkerCountsOnlyIfNoOtherVictimIsPossible(t *testing.T) {
	for name, test := range map[string]struct {
		taskMiB                     limits.Size
		exitedFaults, expectedKills int64
	}{
		"the task fills the limit":        {92, 1000, 1},
		"it has lost no process":          {92, 0, 0},
		"a larger process may have grown": {60, 1000, 0},
	} {
		c := newSharedCgroup(t, 55, 2)
		c.workerMiB = 4
		c.sample()
		c.sample()
		c.oomKills, c.taskMiB, c.exitedFaults = 1, test.taskMiB, test.exitedFaults
		if s := c.sample(); s.OOMKills != test.expectedKills {
			t.Errorf("%s: actual %+v", name, s)
		}
	}
}

func TestSmallWorkerKilledDuringAScanIsCounted(t *testing.T) {
	c := newSharedCgroup(t, 92, 2)
	c.workerMiB, c.exitedFaults = 4, 1000
	c.sample()
	c.oomKills = 1
	if s := c.sample(); s.OOMKills != 1 {
		t.Errorf("actual %+v", s)
	}
}

func TestSwappedMemoryCountsInTheComparisonOfConsumers(t *testing.T) {
	c := newSharedCgroup(t, 60, 131)
	cgroup := newSample(91 * limits.MiB)
	cgroup.Swap = 100 * limits.MiB
	c.attributor.RecordSample(0, cgroup)
	if s, err := c.attributor.Attribute(0, cgroup); !s.OtherConsumerLarger || err != nil {
		t.Errorf("actual %+v, %v", s, err)
	}
}

func TestShimWaitsForTheVictimToFreeItsMemory(t *testing.T) {
	c := newSharedCgroup(t, 1, 98)
	c.oomKills = 1
	for now, expected := range []bool{true, false} {
		if actual := c.attributor.RecordSample(time.Duration(now)*VictimExitTimeout, c.readCounters()); actual != expected {
			t.Errorf("after %d timeouts: actual %t", now, actual)
		}
	}
}

func TestFailedScanIsAnErrorAndIsRepeated(t *testing.T) {
	c := newSharedCgroup(t, 80, 11)
	c.err = syscall.EMFILE
	c.sample()
	c.err = nil
	if s := c.sample(); s.OtherConsumerLarger || s.TaskUsage != 80*limits.MiB {
		t.Errorf("actual %+v", s)
	}
}

// twoTasks is a Scanner for the first of two shims, each of which uses 2 MiB.
type twoTasks struct{ *sharedCgroup }

func (c twoTasks) ScanCgroup() ([]CgroupProcess, error) {
	processes, err := c.sharedCgroup.ScanCgroup()
	processes[1].InOtherTask = true
	shim := process.Memory{Anon: 2 * limits.MiB}
	return append(processes, CgroupProcess{Memory: shim, Consumer: 2, InOtherTask: true}, CgroupProcess{Memory: shim, Consumer: 3, IsOwnShim: true}), err
}

func TestExactlyOneOfTwoSimilarTasksIsTheLargest(t *testing.T) {
	for _, sizes := range [][2]limits.Size{{45, 46}, {46, 45}} {
		c := newSharedCgroup(t, sizes[0], sizes[1])
		c.tmpfsMiB, c.attributor.scanner = 4, twoTasks{c}
		if s, isSmaller := c.sample(), sizes[0] < sizes[1]; s.OtherConsumerLarger != isSmaller || s.OtherTaskLarger != isSmaller {
			t.Errorf("with %d MiB: actual %+v", sizes, s)
		}
	}
}
