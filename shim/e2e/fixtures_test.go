//go:build !guest

package e2e

import (
	"encoding/json/jsontext"
	"path/filepath"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// expectJSONSubset checks that actual has every member of expected, at any depth, with the same value.
func expectJSONSubset(t testing.TB, path string, actual, expected jsontext.Value) {
	t.Helper()
	if actual.Kind() == '{' && expected.Kind() == '{' {
		actualMembers := decodeJSON[map[string]jsontext.Value](t, string(actual))
		for key, value := range decodeJSON[map[string]jsontext.Value](t, string(expected)) {
			expectJSONSubset(t, path+"."+key, actualMembers[key], value)
		}
		return
	}
	if actual.Kind() == '[' && expected.Kind() == '[' {
		actualItems, expectedItems := decodeJSON[[]jsontext.Value](t, string(actual)), decodeJSON[[]jsontext.Value](t, string(expected))
		expectEqual(t, "the length of "+path, len(actualItems), len(expectedItems))
		for index := range min(len(actualItems), len(expectedItems)) {
			expectJSONSubset(t, path+"[]", actualItems[index], expectedItems[index])
		}
		return
	}
	if actual == nil {
		t.Fatalf("%s is missing", path)
	}
	requireNoError(t, actual.Canonicalize())
	requireNoError(t, expected.Canonicalize())
	expectEqual(t, path, string(actual), string(expected))
}

func TestReleasedStatusFilesAreReadCompletely(t *testing.T) {
	t.Parallel()
	schema := loadSchema(t, "status")
	files, err := filepath.Glob(resolveRepoPath("testdata/released/status/*.json"))
	if err != nil || len(files) == 0 {
		t.Fatalf("found no released status file: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			s := newSandbox(t, modeSampled)
			text := s.readFile(file)
			s.writeFile("status.json", text)
			expectValidJSON(t, schema, text)
			printed := s.requireOutput("oomshim", "status", "--json", "status.json")
			expectJSONSubset(t, "status", jsontext.Value(printed), jsontext.Value(text))

			released := decodeJSON[status.Status](t, text)
			report := strings.Join(strings.Fields(s.requireOutput("oomshim", "status", "status.json")), " ")
			expectContains(t, "the report", report, released.Message)
			s.runOomshim("wait", "status.json").requireExitCode(*released.ExitCode)
			s.expectFile("status.json", text)
		})
	}
}
