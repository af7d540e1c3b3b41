package statusfile

import (
	"bytes"
	"sync"
	"time"

	"github.com/oomshim/oomshim/shim/state"
)

// CheckpointWriter writes checkpoints in the background, because a disk can stall for
// longer than a leak needs to reach the limit.
type CheckpointWriter struct {
	queued chan struct{}
	// written holds a token while the latest checkpoint is in the file.
	written chan struct{}

	mu     sync.Mutex
	latest bytes.Buffer
}

// NewCheckpointWriter starts a writer. If a write fails, the previous checkpoint remains.
func NewCheckpointWriter(file *StateFile) *CheckpointWriter {
	w := &CheckpointWriter{queued: make(chan struct{}, 1), written: make(chan struct{}, 1)}
	go func() {
		var data []byte
		for range w.queued {
			w.mu.Lock()
			data = append(data[:0], w.latest.Bytes()...)
			w.mu.Unlock()
			_ = file.writeCheckpoint(data)
			w.mu.Lock()
			if len(w.queued) == 0 {
				notify(w.written)
			}
			w.mu.Unlock()
		}
	}()
	return w
}

// Queue replaces any checkpoint that is not yet written. It encodes on the caller's
// goroutine, because a second deep stack would increase the footprint.
func (w *CheckpointWriter) Queue(checkpoint *state.Checkpoint) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.latest.Reset()
	_ = checkpoint.EncodeWithin(&w.latest, checkpointBytes) // every field can be encoded
	select {
	case <-w.written:
	default:
	}
	notify(w.queued)
}

// WaitForFlush returns when the last queued checkpoint is written, or after timeout.
func (w *CheckpointWriter) WaitForFlush(timeout time.Duration) {
	select {
	case <-w.written:
	case <-time.After(timeout):
	}
}

func notify(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
