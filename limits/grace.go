package limits

// GraceMemory configures how much a task may use above its limit while it is terminated
// for its threshold. At most one field is set; with none, the limit is never raised.
type GraceMemory struct {
	Auto     bool    `json:"auto"`
	Bytes    Size    `json:"bytes"`
	Fraction float64 `json:"fraction"` // of the limit, in (0, 1]
}

// IsEnabled reports whether any grace memory is allowed.
func (g GraceMemory) IsEnabled() bool { return g != GraceMemory{} }

// Resolve returns the most grace memory that is allowed above limit.
func (g GraceMemory) Resolve(limit Size) Size {
	switch {
	case limit == Unlimited:
		return 0
	case g.Auto:
		return max(limit/3, 32*MiB)
	}
	return g.Bytes + limit.Multiply(g.Fraction)
}

// MaxShimRSS is an upper bound of a running shim's resident size, most of which is its binary.
const MaxShimRSS = 12 * MiB

// Margin returns the minimum distance between the threshold and limit: what the shim
// needs to stop a leak.
func Margin(limit Size) Size { return min(max(limit/50, 2*MiB), Reserve(limit)) }
