package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/oomshim/oomshim/shim/status"
)

// minorThreadDivisor leaves out the threads that allocated less than this fraction of what the first did.
const minorThreadDivisor = 100

// planDetails asks for the details of an OOM termination once, while its processes still exist.
func (p *Policy) planDetails(d *Decision) {
	if p.Cause.IsOOM() && (d.StartsGrace || d.StartsThresholdHook) && !p.hasDetails {
		p.hasDetails, d.CollectsDetails = true, true
	}
}

// RecordAllocatingThreads sets Threads. It sorts all threads, so call it once the leak is suspended.
func (p *Policy) RecordAllocatingThreads() {
	if p.throttler == nil {
		return
	}
	threads := slices.SortedFunc(maps.Values(p.throttler.allocators.threads), func(a, b *threadState) int {
		return cmp.Or(cmp.Compare(b.bytesBeforeThrottle, a.bytesBeforeThrottle), cmp.Compare(a.TID, b.TID))
	})
	for _, thread := range threads[:min(len(threads), MaxListedProcesses)] {
		if thread.bytesBeforeThrottle > threads[0].bytesBeforeThrottle/minorThreadDivisor {
			p.Threads = append(p.Threads, status.Thread{PID: thread.PID, TID: thread.TID, Name: thread.Name})
		}
	}
}
