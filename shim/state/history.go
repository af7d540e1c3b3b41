package state

import (
	"time"

	"github.com/oomshim/oomshim/limits"
)

const (
	historyCapacity = 64
	minInterval     = 10 * time.Millisecond
)

// History holds the highest usage in each interval of a task's lifetime. When it
// is full the interval doubles, so it stays small and loses no peak.
type History struct {
	Interval time.Duration                `json:"interval"`
	Peaks    [historyCapacity]limits.Size `json:"peaks"`
	Length   int                          `json:"length"`
	Latest   limits.Size                  `json:"latest"`
}

// Add records a sample. Intervals without a sample repeat the previous one.
func (h *History) Add(now time.Duration, usage limits.Size) {
	h.Interval = max(h.Interval, minInterval)
	for now/h.Interval >= historyCapacity {
		for i := range historyCapacity / 2 {
			h.Peaks[i] = max(h.Peaks[2*i], h.Peaks[2*i+1])
		}
		clear(h.Peaks[historyCapacity/2:])
		h.Interval, h.Length = 2*h.Interval, (h.Length+1)/2
	}
	index := int(max(now, 0) / h.Interval)
	for ; h.Length < index; h.Length++ {
		h.Peaks[h.Length] = h.Latest
	}
	h.Peaks[index], h.Length, h.Latest = max(h.Peaks[index], usage), max(h.Length, index+1), usage
}
