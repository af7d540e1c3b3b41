package mesos

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func encodeRecord(content string) string { return fmt.Sprintf("%d\n%s", len(content), content) }

func TestRecordsAreIndependentOfChunkBoundaries(t *testing.T) {
	contents := []string{`{"a": "é"}`, "", "12\n{}\n"}
	reader := bufio.NewReader(iotest.OneByteReader(strings.NewReader(encodeRecord(contents[0]) + encodeRecord(contents[1]) + encodeRecord(contents[2]))))
	for _, expected := range contents {
		if actual, err := readRecord(reader, 100); err != nil || string(actual.content) != expected {
			t.Errorf("actual %q, %v; expected %q", actual.content, err, expected)
		}
	}
	if _, err := readRecord(reader, 100); !errors.Is(err, io.EOF) {
		t.Errorf("at the end of the stream: %v", err)
	}
}

func TestCorruptStreamsAreErrors(t *testing.T) {
	for stream, cause := range map[string]string{
		"12": "unexpected EOF", "5\n": "unexpected EOF", "5\nab": "unexpected EOF", "500\nab": "unexpected EOF",
		"\n": "invalid RecordIO", "-1\n": "invalid RecordIO", "{}\n": "invalid RecordIO", "18446744073709551615\n": "invalid RecordIO",
		strings.Repeat("0", 10_000): "invalid RecordIO",
	} {
		if _, err := readRecord(bufio.NewReader(strings.NewReader(stream)), 100); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.30q: actual %v, expected %q", stream, err, cause)
		}
	}
}

func TestOversizedRecordIsSkippedAndKeepsItsShortStrings(t *testing.T) {
	oversized := `{"data": "` + strings.Repeat(`a\"\\`, 1000) + `", "task_id": {"value": "a\"b\\"}}`
	reader := bufio.NewReader(strings.NewReader(encodeRecord(oversized) + encodeRecord("next")))
	actual, err := readRecord(reader, 100)
	if err != nil || !actual.isOutline || string(actual.content) != `{"data": "", "task_id": {"value": "a\"b\\"}}` {
		t.Errorf("actual %q, %v", actual.content, err)
	}
	if actual, err := readRecord(reader, 100); err != nil || string(actual.content) != "next" {
		t.Errorf("the next record: %q, %v", actual.content, err)
	}
}

func FuzzRecordIO(f *testing.F) {
	const maxSize = 200
	f.Add([]byte(encodeRecord(`{"type": "LAUNCH", "launch": {"task": {"task_id": {"value": "a"}, "data": "e30="}}}`) + encodeRecord(`{"type": "SHUTDOWN"}`)))
	f.Add([]byte(encodeRecord(`["` + strings.Repeat(`\u00e9`, 300) + `", "\""]`)))
	f.Fuzz(func(t *testing.T, stream []byte) {
		source := bytes.NewReader(stream)
		reader := bufio.NewReader(source)
		for {
			r, err := readRecord(reader, maxSize)
			if err != nil {
				return
			}
			end := len(stream) - source.Len() - reader.Buffered()
			original := jsontext.Value(stream[end-r.size : end])
			switch {
			case r.isOutline != (r.size > maxSize) || len(r.content) > r.size:
				t.Fatalf("a record of %d bytes has %d bytes of content, and isOutline %t", r.size, len(r.content), r.isOutline)
			case !r.isOutline && !bytes.Equal(r.content, original):
				t.Fatalf("actual %q, expected %q", r.content, original)
			case original.IsValid() && !jsontext.Value(r.content).IsValid(lenientJSON):
				t.Fatalf("the outline of valid JSON is invalid: %q", r.content)
			}
			if e, err := decodeEvent(r); err == nil {
				if _, err := json.Marshal(subscribeCall{Tasks: removeData(e.listTasks())}, lenientJSON); err != nil {
					t.Fatalf("the tasks of %q cannot be sent in SUBSCRIBE: %v", r.content, err)
				}
			}
		}
	})
}

func removeData(tasks []taskInfo) []taskInfo {
	for i, task := range tasks {
		tasks[i] = task.withoutData()
	}
	return tasks
}
