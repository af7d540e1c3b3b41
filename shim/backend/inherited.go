package backend

import (
	"cmp"
	"os"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/sched"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/signals/process"
	"github.com/oomshim/oomshim/signals/procfs"
)

const headroomCheckInterval = 500 * time.Microsecond

// inherited measures a task under a limit that it may share with other processes. It is
// the policy.Scanner of its attributor.
type inherited struct {
	*sampled
	memory *cgroup.MemoryReader
	kernel kernelMemory
	dir    string
	// parentDir is the cgroup that contains the task: dir, or a descendant of it.
	parentDir string
	v2        bool
	// hugeTLB is that of the cgroup's last sample.
	hugeTLB    limits.Size
	attributor *policy.Attributor
	createdAt  time.Time
}

func newInherited(task *sampled, s state.Backend) (*inherited, error) {
	b := &inherited{sampled: task, parentDir: getParentDir(s), v2: s.Cgroup.V2, createdAt: time.Now()}
	b.attributor = policy.NewAttributor(b, task.limits, 0)
	return b, b.switchCgroup(s.InheritedDir)
}

// switchCgroup makes dir the cgroup that is measured.
func (b *inherited) switchCgroup(dir string) error {
	memory, err := cgroup.OpenMemoryReader(dir, b.v2)
	if err != nil {
		return err
	}
	memory.CountInheritedSwap(b.parentDir)
	initial, err := memory.Sample()
	if err != nil {
		memory.Close()
		return err
	}
	if b.memory != nil {
		b.memory.Close()
	}
	b.memory, b.kernel, b.dir = memory, kernelMemory{dir: dir}, dir
	b.attributor.SwitchCgroup(initial.OOMKills)
	return nil
}

// Apply sets no limit, since that is not the shim's to set. It updates the oom_score_adj, which
// is relative to the limit, of each process that still has the one that the shim gave it.
func (b *inherited) Apply(l limits.ResolvedLimits) error {
	previous, current := sched.ComputeSharedOOMScoreAdj(b.limits.Ancestor), sched.ComputeSharedOOMScoreAdj(l.Ancestor)
	b.limits = l
	b.attributor.SetLimits(l)
	if current == previous {
		return nil
	}
	pids, err := b.ListPIDs()
	for _, pid := range pids {
		err = cmp.Or(err, procfs.ReplaceOOMScoreAdj(pid, previous, current))
	}
	return err
}

func (b *inherited) Sample() (limits.Sample, error) {
	total, now, err := b.waitForHeadroom()
	if err != nil {
		return total, err
	}
	kernelErr := b.kernel.update(total) // the next sample uses the result
	b.hugeTLB = total.HugeTLB
	sample, err := b.attributor.Attribute(now, total)
	b.attributor.RecordCost(now, time.Since(b.createdAt))
	if b.limits.Memory < b.limits.Ancestor && err == nil {
		var own limits.Sample
		own, _, err = b.scanWithHugeTLB(b.limits.Threshold - b.files.unmapped)
		if err == nil {
			own, err = b.addFiles(own)
		}
		sample = policy.SelectNearerLimit(b.limits, total, sample, own)
	}
	return sample, cmp.Or(err, kernelErr)
}

// ListPIDs waits for headroom first, because it and its caller read /proc.
func (b *inherited) ListPIDs() ([]int, error) {
	_, _, waitErr := b.waitForHeadroom()
	pids, err := b.sampled.ListPIDs()
	return pids, cmp.Or(err, waitErr)
}

// waitForHeadroom returns a sample of the cgroup once the shim may allocate. It opens no file.
func (b *inherited) waitForHeadroom() (sample limits.Sample, now time.Duration, err error) {
	for deadline := time.Since(b.createdAt) + 2*policy.VictimExitTimeout; ; sched.Poll(nil, headroomCheckInterval) {
		sample, err = b.memory.Sample()
		sample, now = b.kernel.addTo(sample), time.Since(b.createdAt)
		if err != nil || !b.attributor.RecordSample(now, sample) || now > deadline {
			return sample, now, err
		}
	}
}

func (b *inherited) ScanTask(exact bool) (policy.TaskScan, error) {
	threshold := limits.Unlimited
	if exact {
		threshold = 0 // above it, shared pages are measured after every fork and exit
	}
	sample, largest, err := b.scanWithHugeTLB(threshold)
	return policy.TaskScan{Sample: sample, Largest: largest, ExitedFaults: b.ExitedFaults}, err
}

// scanWithHugeTLB adds the task's part of the HugeTLB pages that the cgroup is charged for. RSS omits those.
func (b *inherited) scanWithHugeTLB(threshold limits.Size) (s limits.Sample, largest process.Memory, err error) {
	s, largest, err = b.scan(threshold)
	for index := 0; index < len(b.Known) && err == nil; index++ {
		var size limits.Size
		size, err = b.readChargedHugeTLB(b.Known[index].PID)
		s.HugeTLB = min(s.HugeTLB+size, b.hugeTLB) // processes may share the pages
	}
	s.Anon += s.HugeTLB
	s.TaskUsage += s.HugeTLB
	s.UnreclaimableUsage, s.ChargedUsage = s.TaskUsage, s.TaskUsage
	return s, largest, err
}

func (b *inherited) readChargedHugeTLB(pid int) (limits.Size, error) {
	if b.hugeTLB == 0 {
		return 0, nil
	}
	size, err := procfs.ReadHugeTLB(pid)
	return min(size, b.hugeTLB), err
}

func (b *inherited) ReadMemory(pid int) (process.Memory, error) { return procfs.ReadMemory(pid) }
func (b *inherited) HasReachedLimit() (bool, error) {
	return b.memory.HasReachedLimit(b.limits.Ancestor)
}

// ScanCgroup treats the process tree of each other shim as one consumer.
func (b *inherited) ScanCgroup() (processes []policy.CgroupProcess, err error) {
	taskPIDs, taskErr := b.sampled.ListPIDs()
	pids, listErr := cgroup.ListReadablePIDsUnder(b.dir)
	self, selfErr := procfs.ReadMemory(os.Getpid())
	finder := shimFinder{shimName: self.Name(), shimByPID: map[int]int{}, err: cmp.Or(taskErr, listErr, selfErr)}
	inTask, isAncestor := map[int]bool{}, map[int]bool{}
	for _, pid := range taskPIDs {
		inTask[pid] = true
	}
	for pid := self.PID; pid != 0 && !isAncestor[pid]; pid = finder.readParentPID(pid) {
		isAncestor[pid] = true
	}
	for _, pid := range pids {
		p := policy.CgroupProcess{Memory: finder.readMemory(pid), Consumer: policy.TaskConsumer}
		hugeTLB, err := b.readChargedHugeTLB(pid)
		p.Anon, finder.err = p.Anon+hugeTLB, cmp.Or(finder.err, err)
		if !isAncestor[pid] {
			p.Written, err = procfs.ReadWrittenBytes(pid, 0)
			finder.err = cmp.Or(finder.err, err)
		}
		if !inTask[pid] {
			p.Consumer = finder.findShim(pid)
			p.IsOwnShim = p.Consumer == self.PID
			p.Unrelated = !isAncestor[pid] && !p.IsOwnShim
			p.InOtherTask = p.Consumer != 0 && !isAncestor[p.Consumer]
			if !p.InOtherTask {
				p.Consumer = pid
			}
		}
		processes = append(processes, p)
	}
	return processes, finder.err
}

// shimFinder finds the nearest shim among a process and its ancestors, by name. It keeps the first error.
type shimFinder struct {
	shimName  string
	shimByPID map[int]int
	err       error
}

func (f *shimFinder) findShim(pid int) int {
	shim, cached := f.shimByPID[pid]
	if cached || pid == 0 {
		return shim
	}
	f.shimByPID[pid] = 0 // breaks a cycle, which a reused pid could create
	shim = pid
	if f.readMemory(pid).Name() != f.shimName {
		shim = f.findShim(f.readParentPID(pid))
	}
	f.shimByPID[pid] = shim
	return shim
}

func (f *shimFinder) readMemory(pid int) process.Memory {
	memory, err := procfs.ReadMemory(pid)
	f.err = cmp.Or(f.err, err)
	return memory
}

func (f *shimFinder) readParentPID(pid int) int {
	parent, err := procfs.ReadParentPID(pid)
	f.err = cmp.Or(f.err, err)
	return parent
}
