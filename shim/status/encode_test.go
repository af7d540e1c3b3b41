package status

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"
)

func newFinishedStatus(id string) Status {
	return Status{Version: Version, ID: id, State: Finished, ExitCode: new(0), Command: []string{"true"}}
}

func FuzzStatusIsBoundedAndEscaped(f *testing.F) {
	for _, text := range []string{"a", "\x1b[2J\x00", "\xff", "é\u009b", "\n        "} {
		f.Add(text, uint16(1), uint8(1))
		f.Add(text, uint16(90), uint8(255))
		f.Add(text, uint16(9000), uint8(9))
	}
	f.Fuzz(func(t *testing.T, piece string, length uint16, count uint8) {
		text := strings.Repeat(piece[:min(len(piece), 16)], int(length))
		s := newFinishedStatus(text)
		s.Message, s.Data = text, &Data{Path: text}
		s.Command, s.Problems = slices.Repeat([]string{text}, int(count)), slices.Repeat([]string{text}, int(count))
		s.OOM = &OOM{Advice: text, Largest: slices.Repeat([]Process{{Name: text}}, int(count))}
		s.Memory.History = &History{Bytes: slices.Repeat([]int64{1 << 50}, 64)}
		for maxBytes, data := range map[int][]byte{MaxBytes: s.MarshalIndent(), MaxTerminationLogBytes: s.MarshalTerminationLog()} {
			actual, err := Decode(data)
			if err != nil || len(data) > maxBytes || !utf8.Valid(data) || bytes.ContainsFunc(data, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
				t.Fatalf("%d bytes of at most %d, %v: %.300q", len(data), maxBytes, err, data)
			}
			if utf8.ValidString(text) && !actual.Truncated && (actual.ID != text || !slices.Equal(actual.Command, s.Command)) {
				t.Error("text was truncated, and Truncated is not set")
			}
		}
	})
}

func TestIDIsTruncatedLast(t *testing.T) {
	s := newFinishedStatus(strings.Repeat("i", 12000))
	s.Command = []string{strings.Repeat("\x01", 1<<20)}
	if actual, err := Decode(s.MarshalIndent()); err != nil || actual.ID != s.ID || !actual.Truncated {
		t.Errorf("the id has %d bytes, %v", len(actual.ID), err)
	}
}

func TestTimeIsTheSameOnceStored(t *testing.T) {
	s := newFinishedStatus("a")
	s.StartedAt = NewTime(time.Unix(1e9, 123_999_999))
	if actual, err := Decode(s.MarshalLine()); err != nil || !actual.StartedAt.Equal(s.StartedAt.Time) {
		t.Errorf("%v came back as %v, %v", s.StartedAt, actual.StartedAt, err)
	}
}

func TestLineIsOneLine(t *testing.T) {
	if line := newFinishedStatus("a\nb").MarshalLine(); bytes.IndexByte(line, '\n') != len(line)-1 {
		t.Errorf("actual %q", line)
	}
}

func TestOtherJSONIsNotAStatus(t *testing.T) {
	for _, text := range []string{"", "{}", `{"version": 1}`, `{"version": 1, "state": "TASK_RUNNING", "exit_code": 0}`, `{"version": 1, "state": "TASK_FAILED"}`} {
		if _, err := Decode([]byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
