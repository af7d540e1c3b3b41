// Package batch reads the statuses of many tasks, from files and directories.
package batch

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/oomshim/oomshim/shim/status"
)

// maxConcurrentReads also bounds the stale tasks that are recovered together.
const maxConcurrentReads = 64

// Entry is the status at one path.
type Entry struct {
	Path   string
	Status status.Status
}

// ReadFunc returns the status, or the running status, at path. It may return both
// a status and an error. It is called concurrently.
type ReadFunc func(path string) (status.Status, error)

// candidate is a path that may contain a status.
type candidate struct {
	path string
	// required is false for a directory entry, which may be any other file.
	required bool
}

// Read returns the statuses at paths in argument order, and an error for each that could
// not be read. A directory stands for its statuses and running tasks, in natural order.
func Read(paths []string, read ReadFunc) (entries []Entry, errs []error) {
	var candidates []candidate
	for _, path := range paths {
		if !IsDirectory(path) {
			candidates = append(candidates, candidate{path, true})
			continue
		}
		listed, err := listDirectory(path)
		candidates = append(candidates, listed...)
		errs = append(errs, err)
	}
	entries = make([]Entry, len(candidates))
	readErrs := make([]error, len(candidates))
	var group errgroup.Group
	group.SetLimit(maxConcurrentReads)
	for i, c := range candidates {
		group.Go(func() error {
			s, err := read(c.path)
			entries[i] = Entry{c.path, s}
			if err != nil && (c.required || isDamagedStatus(c.path)) {
				readErrs[i] = err
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in readErrs
	entries = slices.DeleteFunc(entries, func(entry Entry) bool { return entry.Status.State == "" })
	return entries, slices.DeleteFunc(append(errs, readErrs...), func(err error) bool { return err == nil })
}

// IsDirectory reports whether path is a directory, or a link to one.
func IsDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// listDirectory returns a candidate for each file, and for the status path of each state file.
func listDirectory(directory string) ([]candidate, error) {
	files, err := os.ReadDir(directory)
	requiredByName := make(map[string]bool, len(files))
	for _, file := range files {
		name := file.Name()
		if statusName, isStateFile := parseStateFileName(name); isStateFile {
			requiredByName[statusName] = true
		} else if (file.Type().IsRegular() || file.Type() == fs.ModeSymlink) && !requiredByName[name] {
			requiredByName[name] = false
		}
	}
	candidates := make([]candidate, 0, len(requiredByName))
	for name, required := range requiredByName {
		candidates = append(candidates, candidate{strings.TrimSuffix(directory, "/") + "/" + name, required})
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return compareNatural(a.path, b.path) })
	if err != nil {
		return candidates, fmt.Errorf("list statuses: %w", err)
	}
	return candidates, nil
}

// parseStateFileName returns NAME for ".NAME.running".
func parseStateFileName(name string) (statusName string, ok bool) {
	name, isHidden := strings.CutPrefix(name, ".")
	name, hasSuffix := strings.CutSuffix(name, ".running")
	return name, isHidden && hasSuffix && name != ""
}

// statusPrefix matches the start of every status. It is compiled on first use, to keep it out of a launch.
var statusPrefix = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\{\s*"version":\s*\d+,\s*"id":`) })

// isDamagedStatus reports whether a file that is not a valid status was meant to be one:
// it starts like a status, or it is named *.json and is unreadable or not JSON. Logs, specs
// and result files often share a directory with the statuses, and are not errors.
func isDamagedStatus(path string) bool {
	isNamedJSON := filepath.Ext(path) == ".json"
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return isNamedJSON && !errors.Is(err, os.ErrNotExist)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return false
	}
	data, err := io.ReadAll(io.LimitReader(file, status.MaxBytes+1))
	if statusPrefix().Match(data) {
		return true
	}
	return isNamedJSON && (err != nil || len(data) <= status.MaxBytes && !jsontext.Value(data).IsValid())
}

// compareNatural orders runs of digits by length first, so that "2.json" precedes "10.json".
func compareNatural(a, b string) int {
	common := 0
	for common < len(a) && common < len(b) && a[common] == b[common] {
		common++
	}
	aDigits, bDigits := countLeadingDigits(a[common:]), countLeadingDigits(b[common:])
	isInNumber := aDigits > 0 && bDigits > 0 || common > 0 && countLeadingDigits(a[common-1:]) > 0
	if isInNumber && aDigits != bDigits {
		return aDigits - bDigits
	}
	return strings.Compare(a, b)
}

func countLeadingDigits(text string) int {
	return len(text) - len(strings.TrimLeft(text, "0123456789"))
}
