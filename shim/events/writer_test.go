package events

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openWriter fails the test on any warning.
func openWriter(t *testing.T, path, id string) *Writer {
	t.Helper()
	w, err := Open(path, id, OpenOrCreate, func(text string) { t.Errorf("unexpected warning: %s", text) })
	requireNoError(t, err)
	return w
}

func createFIFO(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fifo")
	requireNoError(t, unix.Mkfifo(path, 0o600))
	return path
}

// openReader opens a FIFO for writing too, so that it neither blocks nor reads EOF.
func openReader(t *testing.T, path string) *bufio.Scanner {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	requireNoError(t, err)
	t.Cleanup(func() { file.Close() })
	_ = file.SetReadDeadline(time.Now().Add(10 * time.Second)) // a regular file supports none
	return bufio.NewScanner(file)
}

func readEvent(t *testing.T, lines *bufio.Scanner) (event Event) {
	t.Helper()
	if !lines.Scan() {
		t.Fatalf("no event: %v", lines.Err())
	}
	requireNoError(t, json.Unmarshal(lines.Bytes(), &event))
	return event
}

func TestConcurrentWritersAppendWholeLinesInOrder(t *testing.T) {
	const writerCount = 50
	regularFile := filepath.Join(t.TempDir(), "events")
	requireNoError(t, os.WriteFile(regularFile, nil, 0o600))
	for name, path := range map[string]string{"file": regularFile, "FIFO": createFIFO(t)} {
		t.Run(name, func(t *testing.T) {
			lines := openReader(t, path)
			var writers []*Writer
			var emitters sync.WaitGroup
			for i := range writerCount {
				w := openWriter(t, path, fmt.Sprint(i))
				writers = append(writers, w)
				emitters.Go(func() {
					w.Emit(Event{Type: Started})
					w.Emit(Event{Type: Finished, Message: strings.Repeat("x", 3000)}) // together more than a pipe's capacity
				})
			}
			emitters.Wait()
			for _, w := range writers {
				if path == regularFile {
					w.Close()
				} else {
					defer w.Close()
				}
			}
			typesByID := map[string]string{}
			for range 2 * writerCount {
				event := readEvent(t, lines)
				typesByID[event.ID] += string(event.Type) + " "
			}
			for i := range writerCount {
				if actual := typesByID[fmt.Sprint(i)]; actual != "started finished " {
					t.Errorf("writer %d has the events %q", i, actual)
				}
			}
		})
	}
}

func TestLineFitsInPipeBufferAndHasNoControlCharacter(t *testing.T) {
	hostile := strings.Repeat("\x1b[2J\u009b\n\xff漢", 2000)
	for _, event := range []Event{{ID: hostile, Message: hostile}, {ID: "kept", Message: hostile}} {
		line, err := event.marshalLine()
		requireNoError(t, err)
		var decoded Event
		requireNoError(t, json.Unmarshal(line, &decoded))
		if len(line) > maxLineBytes || strings.IndexFunc(string(line), unicode.IsControl) != len(line)-1 || !decoded.Truncated {
			t.Errorf("line of %d bytes: %q", len(line), line)
		}
		if event.ID == "kept" && decoded.ID != "kept" {
			t.Errorf("a short id was truncated to %q", decoded.ID)
		}
	}
}

func TestUnreadFIFOBlocksNeitherEmitNorClose(t *testing.T) {
	for _, hasIdleReader := range []bool{false, true} {
		path := createFIFO(t)
		if hasIdleReader {
			openReader(t, path)
		}
		w := openWriter(t, path, "a") // a Close that times out would warn
		for range 10 * queueLength {
			w.Emit(Event{Type: UpdateRejected, Message: strings.Repeat("x", 3000)})
		}
		w.Close()
	}
}

func TestFIFOReaderMayArriveAfterOpen(t *testing.T) {
	path := createFIFO(t)
	w := openWriter(t, path, "a")
	lines := openReader(t, path)
	w.Emit(Event{Type: Finished})
	w.Close()
	if event := readEvent(t, lines); event.Type != Finished || event.ID != "a" || event.Time == nil {
		t.Errorf("event %+v", event)
	}
}

func TestWriteErrorIsReportedOnce(t *testing.T) {
	var warnings []string
	w, err := Open("/dev/full", "a", OpenOrCreate, func(text string) { warnings = append(warnings, text) })
	requireNoError(t, err)
	w.Emit(Event{Type: Started})
	w.Emit(Event{Type: Finished})
	w.Close()
	if len(warnings) != 1 || !strings.Contains(warnings[0], "no space left") {
		t.Errorf("warnings %q, expected one for ENOSPC", warnings)
	}
}

func TestOpenRejectsUnusablePaths(t *testing.T) {
	t.Chdir(t.TempDir())
	requireNoError(t, os.Symlink("target", "link"))
	listener, err := net.Listen("unix", "socket")
	requireNoError(t, err)
	defer listener.Close()
	for path, expected := range map[string]string{
		"link": "symbolic link", "missing/events": "create its directory", ".": "is a directory", "socket": "is a socket", "/dev/fd/999": "descriptor 999",
	} {
		if _, err := Open(path, "a", OpenOrCreate, nil); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Open(%q): error %v, expected %q", path, err, expected)
		}
	}
	if _, err := os.Stat("target"); err == nil {
		t.Error("Open followed the symbolic link")
	}
}
