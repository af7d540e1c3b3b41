package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/oomshim/oomshim/limits"
)

// writeControlFiles creates or rewrites files beneath root, without replacing their inodes.
func writeControlFiles(t *testing.T, root string, textByName map[string]string) {
	t.Helper()
	for name, text := range textByName {
		file := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestLimitReaderFindsTheLowestLimitAfterEachChange(t *testing.T) {
	type step struct {
		files map[string]string
		limit limits.Size
		dir   string
	}
	for name, steps := range map[string][]step{
		"v2": {
			{map[string]string{"memory.stat": "", "memory.max": "max", "task/memory.stat": "", "task/memory.max": "200", "task/memory.high": "max"}, 200, "/task"},
			{map[string]string{"task/memory.high": "100"}, 100, "/task"},
			{map[string]string{"memory.max": "100"}, 100, ""},
		},
		"v1 in a container": {
			{map[string]string{"memory.stat": "hierarchical_memory_limit 300", "memory.limit_in_bytes": "400", "task/memory.stat": "", "task/memory.limit_in_bytes": "200"}, 200, "/task"},
			{map[string]string{"task/memory.limit_in_bytes": "500"}, 300, ""},
		},
	} {
		root := t.TempDir()
		writeControlFiles(t, root, steps[0].files)
		reader, err := OpenLimitReader(root+"/task/removed", name == "v2")
		if err != nil {
			t.Fatal(err)
		}
		for _, expected := range steps {
			writeControlFiles(t, root, expected.files)
			if limit, dir, err := reader.Read(); limit != expected.limit || dir != root+expected.dir || err != nil {
				t.Errorf("%s: actual %d at %s, %v; expected %+v", name, limit, dir, err, expected)
			}
		}
		reader.close()
	}
}
