package cgroup

import (
	"bytes"
	"errors"
	"time"

	"github.com/oomshim/oomshim/limits/kernfs"
)

// The kernel weights the interval between two reads by its busy time in whole
// ticks, so a pressure file that is read every few milliseconds stays at zero.
const psiReadInterval = 100 * time.Millisecond

var errNoPSI = &UnsupportedError{Flag: "--term-stall", Cause: errors.New("this kernel reports no pressure stall information unless booted with psi=1")}

// psiReader reads how long a cgroup has waited for memory.
type psiReader struct {
	file   *kernfs.File
	total  time.Duration
	readAt time.Time
}

// readTotal returns the total of the "some" line, or nil if that is unknown. With
// psi=0 the file exists, and reading it fails.
func (r *psiReader) readTotal() *time.Duration {
	text, _ := r.file.Read()
	r.readAt = time.Now()
	_, total, ok := bytes.Cut(text, []byte("total="))
	if !ok {
		return nil
	}
	r.total = time.Duration(kernfs.ParseInt(total)) * time.Microsecond
	return &r.total
}

// getRecentTotal returns a total that is at most psiReadInterval old.
func (r *psiReader) getRecentTotal() time.Duration {
	if time.Since(r.readAt) >= psiReadInterval {
		r.readTotal()
	}
	return r.total
}
