package limits

import "cmp"

// WithAncestor returns r after the ancestors' lowest limit has changed to ancestor, and the
// task's limit to memory. A default request, and a default or relative threshold, follow them.
func (r ResolvedLimits) WithAncestor(ancestor, memory Size) ResolvedLimits {
	r.InitialAncestor = cmp.Or(r.InitialAncestor, r.Ancestor)
	if r.Request == r.Memory {
		r.Request = memory
	}
	r.Memory, r.Ancestor = memory, ancestor
	r.Threshold = r.computeThreshold()
	if r.TermAt.Bytes > 0 && ancestor < r.InitialAncestor { // that size was chosen for a higher limit
		r.Threshold = min(r.Threshold, defaultThreshold(ancestor))
	}
	return r
}
