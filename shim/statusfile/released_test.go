package statusfile

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/report"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

const releasedDir = "../../testdata/released/"

func listFixtures(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(releasedDir + pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no fixture matches %s: %v", pattern, err)
	}
	return paths
}

func loadStateFile(t *testing.T, path string) *state.State {
	t.Helper()
	file, err := os.Open(path)
	requireNoError(t, err)
	defer file.Close()
	loaded, err := (&StateFile{FD: int(file.Fd())}).Load()
	requireNoError(t, err)
	return loaded
}

// listValues returns "pointer=value" for every scalar in a stream of JSON that is not a zero value.
func listValues(data []byte) (values []string) {
	decoder := jsontext.NewDecoder(bytes.NewReader(data))
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		kind, length := decoder.StackIndex(decoder.StackDepth())
		isKey := kind == '{' && length%2 == 1
		if text := token.String(); !isKey && !slices.Contains([]string{"", "0", "false", "null", "{", "}", "[", "]"}, text) {
			values = append(values, string(decoder.StackPointer())+"="+text)
		}
	}
	return values
}

func TestReleasedStatusesOpenWhole(t *testing.T) {
	for _, path := range listFixtures(t, "status/*.json") {
		stored, err := os.ReadFile(path)
		requireNoError(t, err)
		found, err := Inspect(path)
		requireNoError(t, err)
		encoded, err := json.Marshal(found.Status)
		requireNoError(t, err)
		actual := listValues(encoded)
		for _, value := range listValues(stored) {
			if !slices.Contains(actual, value) {
				t.Errorf("%s: lost %.100s", path, value)
			}
		}
	}
}

func TestReleasedStateFilesOpenWhole(t *testing.T) {
	// Only the launch used these, or they are stored twice.
	unused := []string{"/Task/Enforce=", "/Task/Watch=", "/Task/Status=", "/State/Grace=", "/State/Timeout=", "/State/StallFor=", "/State/Enforcement=", "/State/SeesAncestors="}
	for _, path := range listFixtures(t, "state/*.running") {
		stored, err := os.ReadFile(path)
		requireNoError(t, err)
		loaded := loadStateFile(t, path)
		metadata, err := loaded.Encode()
		requireNoError(t, err)
		encoded := bytes.NewBuffer(metadata)
		requireNoError(t, loaded.EncodeTo(encoded))
		counts := map[string]int{}
		for _, entry := range listValues(encoded.Bytes()) {
			_, value, _ := strings.Cut(entry, "=")
			counts[strings.Trim(value, `"`)]++
		}
		for _, entry := range listValues(bytes.ReplaceAll(stored, []byte{0}, nil)) {
			if slices.ContainsFunc(unused, func(prefix string) bool { return strings.HasPrefix(entry, prefix) }) {
				continue
			}
			_, value, _ := strings.Cut(entry, "=")
			counts[value]--
			if counts[value] < 0 {
				t.Errorf("%s: lost %s", path, entry)
			}
		}
	}
}

func TestReleasedStateFilesGiveTheReleasedRunningStatus(t *testing.T) {
	for _, path := range listFixtures(t, "running/*.json") {
		data, err := os.ReadFile(path)
		requireNoError(t, err)
		var expected status.Status
		requireNoError(t, json.Unmarshal(data, &expected))
		loaded := loadStateFile(t, releasedDir+"state/"+strings.TrimSuffix(filepath.Base(path), ".json")+".running")
		actual := report.BuildRunningStatus(*loaded, loaded.SampledAt)
		expected.Message, expected.Memory.History = "", nil // reworded, and dependent on the time of reading
		actualValues := listValues(actual.MarshalLine())
		for _, value := range listValues(expected.MarshalLine()) {
			if !slices.Contains(actualValues, value) {
				t.Errorf("%s: lost %s", path, value)
			}
		}
	}
}
