package state

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
)

// The fixture has a value for every key of version 1, so a renamed or removed key loses one.
func TestVersion1OpensWhole(t *testing.T) {
	stored, err := os.ReadFile("../../testdata/state/version-1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	metadata, checkpoint, _ := bytes.Cut(bytes.TrimSpace(stored), []byte("\n"))
	s, err := Decode(metadata, checkpoint)
	if err != nil {
		t.Fatal(err)
	}
	var actualCheckpoint bytes.Buffer
	actualMetadata, err := s.Encode()
	if err := errors.Join(err, s.EncodeTo(&actualCheckpoint)); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(actualMetadata, metadata) || !bytes.Equal(actualCheckpoint.Bytes(), checkpoint) {
		t.Errorf("encoded again as\n%s\n%s", actualMetadata, &actualCheckpoint)
	}
}

func TestMetadataKeepsBytesThatAreNotUTF8(t *testing.T) {
	const text = "/tmp/\xff\"\\\n\u00e9"
	expected := Metadata{Version: Version, Task: Task{Cwd: text, Hook: text, Env: []string{"A=" + text}}, Target: &Target{Path: text}}
	data, err := expected.Encode()
	if err != nil {
		t.Fatal(err)
	}
	if actual, err := Decode(data, nil); err != nil || !reflect.DeepEqual(actual.Metadata, expected) || actual.Limits.Memory != limits.Unlimited {
		t.Errorf("actual %+v, %v", actual, err)
	}
}

func TestIncompleteAndNewerFilesAreDistinguished(t *testing.T) {
	for _, metadata := range []string{"", `{"version": 1, "task": {"id`} {
		if _, err := Decode([]byte(metadata), nil); !errors.Is(err, ErrIncomplete) {
			t.Errorf("%q: %v", metadata, err)
		}
	}
	if _, err := Decode([]byte(`{"version": 2}`), nil); err == nil || !strings.Contains(err.Error(), "upgrade oomshim") {
		t.Errorf("version 2: %v", err)
	}
}

func TestHistoryStaysSmallAndKeepsItsPeak(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		var h History
		var now time.Duration
		var peak limits.Size
		for range 300 {
			now += time.Duration(random.Int64N(1 << random.IntN(44)))
			usage := limits.Size(random.Int64N(1 << 30))
			peak = max(peak, usage)
			h.Add(now, usage)
			if h.Length != int(now/h.Interval)+1 || slices.Max(h.Peaks[:h.Length]) != peak {
				t.Fatalf("seed %d: at %v, with a peak of %d: %+v", seed, now, peak, h)
			}
		}
	}
}
