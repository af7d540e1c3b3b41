package backend

import (
	"cmp"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/signals/procfs"
)

const (
	// minKernelMemory always counts as unreclaimable, which saves most tasks any scan.
	minKernelMemory = 512 * limits.KiB
	// evidenceFactor allows for the objects that belong to a thread or a buffer and are not measured.
	evidenceFactor = 1.25
)

// kernelMemory estimates the unreclaimable part of a v1 cgroup's kernel memory. v1 reports
// one total that includes dentries and inodes, and counting those would terminate a task
// that only lists files. So memory counts only as far as the processes explain it.
type kernelMemory struct {
	dir string
	// fraction was the unreclaimable part of the total scannedTotal.
	fraction     float64
	scannedTotal limits.Size
	// pending delivers the result of the scan that is running, and is nil without one.
	pending  chan kernelScan
	nextScan time.Time
}

type kernelScan struct {
	total, evidence limits.Size
	nextScan        time.Time
	err             error
}

// update scans the processes if the total has changed by an eighth, using at most 5% of a
// core. The scan runs in the background, so that a leak is still observed meanwhile.
func (k *kernelMemory) update(s limits.Sample) error {
	select {
	case scan := <-k.pending:
		k.pending, k.nextScan = nil, scan.nextScan
		if scan.err == nil {
			k.fraction, k.scannedTotal = min(1, float64(scan.evidence)/float64(max(scan.total, 1))), scan.total
		}
		return scan.err
	default:
	}
	total := s.ChargedKernel
	if k.pending == nil && max(total-k.scannedTotal, k.scannedTotal-total) >= max(k.scannedTotal/8, 2*minKernelMemory) && time.Now().After(k.nextScan) {
		k.pending = make(chan kernelScan, 1)
		go func(dir string, result chan<- kernelScan) { result <- scanKernelMemory(dir, total) }(k.dir, k.pending)
	}
	return nil
}

func scanKernelMemory(dir string, total limits.Size) kernelScan {
	scan, start := kernelScan{total: total}, time.Now()
	scan.evidence, scan.err = sumKernelMemory(dir, false)
	if scan.evidence < total*3/4 && scan.err == nil {
		scan.evidence, scan.err = sumKernelMemory(dir, true)
	}
	scan.nextScan = start.Add(20 * time.Since(start))
	return scan
}

func sumKernelMemory(dir string, includeBuffers bool) (evidence limits.Size, err error) {
	pids, err := cgroup.ListReadablePIDsUnder(dir)
	for _, pid := range pids {
		size, readErr := procfs.EstimateKernelMemory(pid, includeBuffers)
		evidence, err = evidence+size, cmp.Or(err, readErr)
	}
	return evidence.Multiply(evidenceFactor), err
}

// addTo returns s with the estimate included. It reads nothing.
func (k *kernelMemory) addTo(s limits.Sample) limits.Sample {
	if s.ChargedKernel > 0 {
		s.Kernel = max(min(s.ChargedKernel, minKernelMemory), s.ChargedKernel.Multiply(k.fraction))
		s.UnreclaimableUsage += s.Kernel
		s.TaskUsage += s.Kernel
	}
	return s
}
