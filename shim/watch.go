package shim

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/filewatch"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/supervisor"
)

// A file that is rewritten in place is briefly invalid, so an error is reported only
// once it has lasted this long.
const reloadErrorDelay = 200 * time.Millisecond

// limitWatcher passes the limits that change in an edited settings file to the supervisor.
// It passes no others, so that an edit does not undo an oomshim update of another limit.
type limitWatcher struct {
	source  *config.Source
	control *controller
	logger  Logger
	// requested is from the latest valid edit, and accepted from the latest that did not fail.
	requested limits.Limits
	accepted  atomic.Pointer[limits.Limits]
}

func watchLimits(source *config.Source, control *controller, logger Logger) {
	if err := control.createQueue(); err != nil {
		logger.Warn(fmt.Sprintf("watch %q: %v", source.File(), err))
		return
	}
	w := &limitWatcher{source: source, control: control, logger: logger, requested: control.configured}
	w.accepted.Store(&control.configured)
	go w.run()
}

func (w *limitWatcher) run() {
	watcher := filewatch.New(w.source.File())
	var content []byte
	var parseErr error
	var errorTimer <-chan time.Time
	for first, timerExpired := true, false; ; first = false {
		data, err := config.ReadFile(w.source.File())
		if first || !bytes.Equal(data, content) {
			content, parseErr, errorTimer = data, err, nil
			if parseErr == nil {
				parseErr = w.reload(data)
			}
			if parseErr != nil {
				errorTimer = time.After(reloadErrorDelay)
			}
		} else if timerExpired {
			w.control.events.recordRejectedUpdate(parseErr)
			w.warnUnchanged(parseErr)
			errorTimer = nil
		}
		timerExpired = len(watcher.WaitForChanges(errorTimer)) == 0
	}
}

func (w *limitWatcher) reload(data []byte) error {
	requested, err := w.source.ParseLimits(data)
	if err != nil || requested == w.requested {
		return err
	}
	changes := limits.FindChanges(requested, w.requested, *w.accepted.Load())
	w.requested = requested
	w.control.requestResize(changes, true, func(err error) {
		switch {
		case err == nil || errors.Is(err, supervisor.ErrSuperseded):
			w.accepted.Store(&requested)
		case !errors.Is(err, supervisor.ErrResizeTerminated) && !errors.Is(err, policy.ErrNotRunning): // the status reports those
			w.warnUnchanged(err)
		}
	})
	return nil
}

func (w *limitWatcher) warnUnchanged(err error) {
	w.logger.Warn(fmt.Sprintf("reload %q: limits unchanged: %v", w.source.File(), err))
}
