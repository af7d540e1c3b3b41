package policy

import "github.com/oomshim/oomshim/limits"

// ComputeFreeGraceMemory returns the most grace memory that one task gets while headroom is free around it.
func ComputeFreeGraceMemory(headroom limits.Size) limits.Size { return headroom / headroomDivisor }
