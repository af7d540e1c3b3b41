// Package filewatch reports possible changes to files: by a write, by a rename,
// or by the replacement of a symbolic link in the path.
package filewatch

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// rescanInterval covers changes that inotify misses, such as another host's write to NFS.
	rescanInterval = time.Second
	// pollInterval applies without inotify. A user has 128 instances, so many shims then poll.
	pollInterval = 500 * time.Millisecond
	maxSymlinks  = 40 // the kernel's limit for one path lookup
)

// Watcher watches a set of paths, which need not exist.
type Watcher struct {
	inotify       *fsnotify.Watcher // nil if unavailable
	ticker        *time.Ticker
	entriesByPath map[string][]string // the results of resolveSymlinkChain
	pathsByEntry  map[string]map[string]bool
}

// New starts watching paths, for the lifetime of the process.
func New(paths ...string) *Watcher {
	inotify, err := fsnotify.NewWatcher()
	w := &Watcher{inotify, time.NewTicker(rescanInterval), map[string][]string{}, map[string]map[string]bool{}}
	if err != nil && len(paths) == 1 {
		w.ticker.Reset(pollInterval)
	}
	w.updateWatches(paths)
	return w
}

// Remove stops watching path.
func (w *Watcher) Remove(path string) {
	for _, entry := range w.entriesByPath[path] {
		delete(w.pathsByEntry[entry], path)
		if len(w.pathsByEntry[entry]) == 0 {
			delete(w.pathsByEntry, entry)
		}
	}
	delete(w.entriesByPath, path)
}

// WaitForChanges blocks until some paths may have changed, and returns them. It returns nil when deadline fires.
func (w *Watcher) WaitForChanges(deadline <-chan time.Time) (paths []string) {
	inotify := cmp.Or(w.inotify, &fsnotify.Watcher{}) // nil channels block forever
	for len(paths) == 0 {
		select {
		case <-deadline:
			return nil
		case event := <-inotify.Events:
			paths = slices.Collect(maps.Keys(w.pathsByEntry[filepath.Clean(event.Name)]))
		case <-inotify.Errors: //nolint:errcheck // every error means that events were lost
			paths = slices.Collect(maps.Keys(w.entriesByPath))
		case <-w.ticker.C:
			paths = slices.Collect(maps.Keys(w.entriesByPath))
		}
	}
	w.updateWatches(paths)
	return paths
}

func (w *Watcher) updateWatches(paths []string) {
	for _, path := range paths {
		w.Remove(path)
		w.entriesByPath[path] = nil
		if w.inotify != nil {
			w.entriesByPath[path] = resolveSymlinkChain(path)
		}
		for _, entry := range w.entriesByPath[path] {
			if w.pathsByEntry[entry] == nil {
				w.pathsByEntry[entry] = map[string]bool{}
			}
			w.pathsByEntry[entry][path] = true
			_ = w.inotify.Add(filepath.Dir(entry)) // on failure, the periodic rescan covers path
		}
	}
}

// resolveSymlinkChain returns the directory entries that determine the target of path:
// each symbolic link, and then the final entry or the first missing one.
func resolveSymlinkChain(path string) (entries []string) {
	path, _ = filepath.Abs(path)
	resolved, components := "/", strings.Split(path, "/")
	for len(components) > 0 && len(entries) < maxSymlinks {
		entry := filepath.Join(resolved, components[0])
		components = components[1:]
		switch target, err := os.Readlink(entry); {
		case os.IsNotExist(err):
			return append(entries, entry)
		case err != nil: // not a symbolic link
			resolved = entry
		default:
			entries, components = append(entries, entry), append(strings.Split(target, "/"), components...)
			if filepath.IsAbs(target) {
				resolved = "/"
			}
		}
	}
	return append(entries, resolved)
}
