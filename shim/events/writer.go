package events

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/blocking"
	"github.com/oomshim/oomshim/shim/status"
)

const (
	// queueLength is how many events wait for a slow reader. Later ones are dropped.
	queueLength = 64
	// fileTimeout bounds how long a hung file system delays the launch and the exit.
	fileTimeout = 5 * time.Second
	// pipePollInterval is also about how long a full pipe delays the exit.
	pipePollInterval = 50 * time.Millisecond
)

// Writer appends the events of one task.
type Writer struct {
	path, id string
	warn     func(text string)
	output   output

	mu      sync.Mutex // orders Emit and Close
	queue   chan Event
	closing atomic.Bool
	done    chan struct{}
}

// Open returns a Writer for the task id. warn receives the first write error, from another goroutine.
func Open(path, id string, mode OpenMode, warn func(text string)) (*Writer, error) {
	w := &Writer{path: path, id: id, warn: warn, queue: make(chan Event, queueLength), done: make(chan struct{})}
	err := blocking.RunWithTimeout(fileTimeout, func() error { return w.output.open(path, mode) })
	if err != nil {
		return nil, fmt.Errorf("--events %q: %w", path, err)
	}
	go w.writeQueuedEvents()
	return w, nil
}

// Emit sets the time and the id of event, and queues it. It never blocks, and does nothing after Close.
func (w *Writer) Emit(event Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closing.Load() {
		return
	}
	event.Time = status.NewTime(time.Now())
	event.ID = w.id
	select {
	case w.queue <- event:
	default:
	}
}

// Close writes the queued events, except those that a full pipe does not accept.
func (w *Writer) Close() {
	w.mu.Lock()
	w.closing.Store(true)
	close(w.queue)
	w.mu.Unlock()
	select {
	case <-w.done:
	case <-time.After(fileTimeout):
		w.warn(fmt.Sprintf("write events %q: timed out after %s", w.path, fileTimeout))
	}
}

func (w *Writer) writeQueuedEvents() {
	defer close(w.done)
	defer w.output.close()
	hasWarned := false
	for event := range w.queue {
		err := w.writeEvent(event)
		switch {
		case errors.Is(err, unix.EAGAIN): // the pipe is still full at Close
			return
		case err == nil || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EPIPE): // a pipe need not have a reader
		case !hasWarned:
			w.warn(fmt.Sprintf("write events %q: %v; the task is not affected", w.path, err))
			hasWarned = true
		}
	}
}

// writeEvent waits for a full pipe until Close.
func (w *Writer) writeEvent(event Event) error {
	line, err := event.marshalLine()
	if err != nil {
		return err
	}
	for {
		err := w.output.write(line, pipePollInterval)
		if !errors.Is(err, unix.EINTR) && (!errors.Is(err, unix.EAGAIN) || w.closing.Load()) {
			return err
		}
	}
}
