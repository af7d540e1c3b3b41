package batch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// readFake decodes a status file, and treats any state file as a running task.
func readFake(path string) (status.Status, error) {
	if _, err := os.Stat(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".running")); err == nil {
		return status.Status{State: status.Running}, nil
	}
	data, _ := os.ReadFile(path)
	s, err := status.Decode(data)
	if err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func TestReadListsStatusesAndNamesDamagedFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	valid := string(status.Status{Version: 1, State: status.Finished, ExitCode: new(0)}.MarshalIndent())
	for name, content := range map[string]string{
		"10.json": valid, "2.json": valid, "no-extension": valid, ".3.json.running": "state", ".4.json.running": "state", "4.json": "",
		"truncated.json": valid[:50], "truncated.status": valid[:50], "zeroed.json": "\x00\x00", "empty.json": "",
		"spec.json": `{"command":["true"]}`, "large.json": "[" + strings.Repeat("1,", status.MaxBytes) + "1]", "task.log": "output", "nested/5.json": valid,
	} {
		path := filepath.Join("batch", name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := syscall.Mkfifo("batch/fifo.json", 0o600); err != nil {
		t.Fatal(err)
	}

	entries, errs := Read([]string{"batch/nested/5.json", "batch/", "batch/task.log", "missing.json"}, readFake)
	var paths, damagedPaths []string
	for _, entry := range entries {
		paths = append(paths, strings.TrimPrefix(entry.Path, "batch/"))
	}
	for _, err := range errs {
		path, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "batch/"), ":")
		damagedPaths = append(damagedPaths, path)
	}
	if expected := []string{"nested/5.json", "2.json", "3.json", "4.json", "10.json", "no-extension"}; !slices.Equal(paths, expected) {
		t.Errorf("entries %q, expected %q", paths, expected)
	}
	if expected := []string{"empty.json", "truncated.json", "truncated.status", "zeroed.json", "task.log", "missing.json"}; !slices.Equal(damagedPaths, expected) {
		t.Errorf("errors for %q, expected %q", damagedPaths, expected)
	}
}

func TestCompareNaturalOrdersNumbersByValue(t *testing.T) {
	ordered := []string{"", "1", "1.json", "2.json", "10.json", "11.json", "100.json", "a", "a-2-b", "a-10-a", "a1", "a1b", "a10", "b"}
	for i, a := range ordered {
		for j, b := range ordered {
			if order := compareNatural(a, b); order < 0 != (i < j) || order > 0 != (i > j) {
				t.Errorf("compareNatural(%q, %q) = %d", a, b, order)
			}
		}
	}
}
