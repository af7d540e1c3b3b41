package cgroup

import (
	"errors"
	"fmt"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

const (
	cpuPeriodMicros = 100_000
	cpuFlags        = "--cpus or --cpu-request"
)

// UnsupportedError means that a cgroup can be created, but not one that supports Flag.
type UnsupportedError struct {
	Flag  string
	Cause error
}

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("%s is unsupported: %v; omit it", e.Flag, e.Cause)
}

// Requirement is a controller, besides memory, and the flags that need it.
type Requirement struct{ Controller, Flag string }

// ListRequirements returns the controllers, besides memory, that l needs.
func ListRequirements(l limits.ResolvedLimits) (requirements []Requirement) {
	for _, controller := range v1Controllers {
		if required, _ := controller.usage(l, CreateOptions{}); required {
			requirements = append(requirements, Requirement{controller.hierarchy, controller.flag})
		}
	}
	return requirements
}

var errNoSwapAccounting = errors.New("this kernel has no swap accounting unless booted with swapaccount=1")

func newNoControllerError(flag, controller, dir string) error {
	return &UnsupportedError{Flag: flag, Cause: fmt.Errorf("%s controller not enabled in %s", controller, dir)}
}

// computeCPUWeight scales the CPU request, which defaults to one core.
func computeCPUWeight(l limits.ResolvedLimits, perCore, minWeight, maxWeight float64) uint64 {
	if l.CPURequest == 0 {
		return uint64(perCore)
	}
	return uint64(min(max(l.CPURequest*perCore, minWeight), maxWeight))
}

// computeCPUQuota returns nil for no limit.
func computeCPUQuota(l limits.ResolvedLimits) *int64 {
	if l.CPUs == 0 {
		return nil
	}
	return new(int64(l.CPUs*cpuPeriodMicros + 0.5))
}

// cpuThrottleReader reads how long a cgroup has been throttled by its CPU quota.
type cpuThrottleReader struct {
	file  *kernfs.File // opened at first use
	total time.Duration
}

// readTotal returns nil if the value is unknown.
func (r *cpuThrottleReader) readTotal(files *fileSet, dir, key string, unit time.Duration) *time.Duration {
	if r.file == nil {
		r.file = files.openOptional(dir, "cpu.stat")
	}
	stat := files.read(r.file)
	if len(stat) == 0 {
		return nil
	}
	r.total = time.Duration(kernfs.ParseField(stat, key)) * unit
	return &r.total
}
