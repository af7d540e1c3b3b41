package state

import (
	"bytes"
	"slices"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

// EncodeWithin appends c to buf in at most maxBytes. While it is too long, it gives up
// details, starting with those that only describe the task.
func (c *Checkpoint) EncodeWithin(buf *bytes.Buffer, maxBytes int) error {
	start := buf.Len()
	if err := c.EncodeTo(buf); err != nil || buf.Len()-start <= maxBytes {
		return err
	}
	reduced := *c
	for _, reduce := range []func(){reduced.shortenDiagnostics, reduced.dropDiagnostics, reduced.coarsenHistory, reduced.shortenProblems, reduced.shortenProcessLists, reduced.dropDetails, reduced.dropYoungRoots} {
		reduce()
		buf.Truncate(start)
		if err := reduced.EncodeTo(buf); err != nil || buf.Len()-start <= maxBytes {
			return err
		}
	}
	return nil // the state file rejects it
}

// shortenDiagnostics keeps the first command line, thread and file.
func (c *Checkpoint) shortenDiagnostics() {
	c.Threads, c.Files = c.Threads[:min(len(c.Threads), 1)], c.Files[:min(len(c.Files), 1)]
	c.dropCommandsFrom(1)
}

func (c *Checkpoint) dropDiagnostics() {
	c.Diagnostics = Diagnostics{}
	c.Totals.PeakMapped, c.Totals.PeakActiveFile, c.Totals.Refaulted = 0, 0, 0
	c.dropCommandsFrom(0)
}

func (c *Checkpoint) dropCommandsFrom(first int) {
	c.Largest = slices.Clone(c.Largest)
	for index := first; index < len(c.Largest); index++ {
		c.Largest[index].Command, c.Largest[index].ParentPID = nil, nil
	}
}

// coarsenHistory keeps a quarter of the intervals, and every peak.
func (c *Checkpoint) coarsenHistory() {
	const factor = 4
	coarse := History{Interval: factor * c.History.Interval, Latest: c.History.Latest}
	for peaks := range slices.Chunk(c.History.Peaks[:c.History.Length], factor) {
		coarse.Peaks[coarse.Length] = slices.Max(peaks)
		coarse.Length++
	}
	c.History = coarse
}

func (c *Checkpoint) shortenProblems() {
	const budget = 16 // at which a status keeps two problems, of 32 bytes each
	c.Problems = status.Status{Problems: c.Problems}.Truncate(budget).Problems
}

func (c *Checkpoint) shortenProcessLists() {
	c.Largest = c.Largest[:min(len(c.Largest), 1)]
	c.LeftoverNames = c.LeftoverNames[:min(len(c.LeftoverNames), 1)]
}

func (c *Checkpoint) dropDetails() {
	c.History, c.Totals = History{}, limits.Totals{}
	c.Largest, c.LeftoverNames = nil, nil
	c.Victims = c.Victims[max(0, len(c.Victims)-1):]
}

// dropYoungRoots loses only a process whose parent has exited, since descendants are found again.
func (c *Checkpoint) dropYoungRoots() { c.Roots = c.Roots[:len(c.Roots)/3] }
