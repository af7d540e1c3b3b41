package cgroup

import (
	"bytes"
	"cmp"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

const (
	quotaCheckInterval = time.Second
	// minQuotaMicros is the smallest quota that the kernel accepts.
	minQuotaMicros = 1000
)

// quotaMirror gives a task that has no CPU quota that of its parent. It limits nothing
// further, but Go and other runtimes size themselves by the innermost cgroup alone.
type quotaMirror struct {
	version
	files fileSet
	// period is nil on v2, where quota holds both numbers.
	quota, period *kernfs.File
	cpus          float64
	checkedAt     time.Time
	// limits are those last applied. They are not applied again once grace memory has been added.
	limits         limits.ResolvedLimits
	hasGraceMemory bool
}

// openQuotaMirror returns nil if the cgroup at dir has no quota, or it cannot be read.
func openQuotaMirror(dir string, v2 bool) *quotaMirror {
	q := &quotaMirror{}
	if v2 {
		q.quota = q.files.openOptional(dir, "cpu.max")
	} else {
		q.quota, q.period = q.files.openOptional(dir, "cpu.cfs_quota_us"), q.files.openOptional(dir, "cpu.cfs_period_us")
	}
	q.cpus, q.checkedAt = q.readCPUs(), time.Now()
	if q.cpus == 0 {
		q.files.close()
		return nil
	}
	return q
}

// readCPUs returns 0 for no quota. It rounds down, because v1 rejects a quota above the parent's.
func (q *quotaMirror) readCPUs() float64 {
	quotaText, periodText, _ := bytes.Cut(q.files.read(q.quota), []byte(" "))
	if q.period != nil {
		periodText = q.files.read(q.period)
	}
	quota, period := kernfs.ParseInt(quotaText), kernfs.ParseInt(periodText) // v1's -1 parses as 0
	if period == 0 || toLimit(quota) == limits.Unlimited || quota*cpuPeriodMicros/period < minQuotaMicros {
		return 0
	}
	return float64(quota*cpuPeriodMicros/period) / cpuPeriodMicros
}

func (q *quotaMirror) Apply(l limits.ResolvedLimits) error {
	q.limits = l
	l.CPUs = cmp.Or(l.CPUs, q.cpus)
	return q.version.Apply(l)
}

func (q *quotaMirror) SetGraceMemory(size limits.Size) error {
	q.hasGraceMemory = true
	return q.version.SetGraceMemory(size)
}

// Sample also follows a change of the parent's quota, which the copy would otherwise cap.
func (q *quotaMirror) Sample() (limits.Sample, error) {
	var err error
	if !q.hasGraceMemory && time.Since(q.checkedAt) >= quotaCheckInterval {
		err = q.followParent()
	}
	s, sampleErr := q.version.Sample()
	return s, cmp.Or(sampleErr, err)
}

func (q *quotaMirror) followParent() error {
	q.checkedAt = time.Now()
	cpus := q.readCPUs()
	if err := q.files.takeError(); err != nil || cpus == q.cpus {
		return err
	}
	q.cpus = cpus
	return q.Apply(q.limits)
}

// ReadTotals reports throttling only by the task's own quota.
func (q *quotaMirror) ReadTotals() (limits.Totals, error) {
	totals, err := q.version.ReadTotals()
	if q.limits.CPUs == 0 {
		totals.Throttled = nil
	}
	return totals, err
}

func (q *quotaMirror) close() {
	q.files.close()
	q.version.close()
}

// mirrorQuota makes m follow q, which may be nil.
func (m *Manager) mirrorQuota(q *quotaMirror) {
	if q != nil {
		q.version, m.version = m.version, q
	}
}
