package statusfile

import (
	"bytes"
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/blocking"
	"github.com/oomshim/oomshim/shim/status"
)

// inPlaceWriter rewrites a file that cannot be replaced, so that it is a valid status
// whenever this process is killed.
type inPlaceWriter struct {
	fd int
	mu sync.Mutex
	// latest is what every write stores, so that one that has timed out cannot undo a later one.
	latest atomic.Pointer[[]byte]
}

// write stores s, and syncs the file if isDurable is set.
func (w *inPlaceWriter) write(s status.Status, timeout time.Duration, isDurable bool) error {
	w.latest.Store(new(s.MarshalTerminationLog()))
	return blocking.RunWithTimeout(timeout, func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		err := overwritePadded(w.fd, *w.latest.Load())
		if isDurable {
			return cmp.Or(err, unix.Fsync(w.fd))
		}
		return err
	})
}

// overwritePadded covers the earlier status with one write, and only then removes the padding.
// A termination log is within one page, so SIGKILL cannot interrupt that write.
func overwritePadded(fd int, data []byte) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	padded := bytes.Repeat([]byte(" "), max(len(data), int(min(st.Size, status.MaxTerminationLogBytes))))
	copy(padded, data)
	if err := writeAt(fd, padded, 0); err != nil {
		return err
	}
	return unix.Ftruncate(fd, int64(len(data)))
}

// IsInPlace reports whether the target is a file that is rewritten, as a container's termination log is.
func (t *Target) IsInPlace() bool { return t != nil && t.Kind == kindInPlace }

// WritePreliminary writes the status before the hook if the target is in place,
// because a container may be killed before the hook has finished.
func (t *Target) WritePreliminary(s status.Status) {
	if t.IsInPlace() {
		_ = t.Publish(s) // the final Publish reports a failure
	}
}

// WriteProvisional writes s to a target that is in place. The write continues in the background after timeout.
func (t *Target) WriteProvisional(s status.Status, timeout time.Duration) {
	_ = t.inPlace.write(s, timeout, false) // the final Publish reports a failure
}
