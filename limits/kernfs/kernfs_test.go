package kernfs

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestFilesOfAnyLengthAreReadWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, length := range []int{0, 127, 128, 256, 70000} {
		expected := strings.Repeat("x", length)
		if err := os.WriteFile(path, []byte(expected), 0o600); err != nil {
			t.Fatal(err)
		}
		f, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		repeated, repeatedErr := f.Read()
		if once, err := Read(path, nil); err != nil || repeatedErr != nil || string(once) != expected || string(repeated) != expected {
			t.Errorf("of %d bytes, read %d and %d: %v, %v", length, len(once), len(repeated), err, repeatedErr)
		}
		f.Close()
	}
}

func TestOnlyAMissingFileReadsAsEmpty(t *testing.T) {
	dir := t.TempDir()
	if text, err := Read(dir+"/missing", nil); len(text) != 0 || err != nil {
		t.Errorf("a missing file: %q, %v", text, err)
	}
	if _, err := Read(dir, nil); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("EISDIR gave %v", err)
	}
}

func TestFailedWriteNamesTheFileAndTheValue(t *testing.T) {
	if err := Write("/dev/full", "42"); err == nil || !strings.Contains(err.Error(), `"42" to /dev/full`) {
		t.Errorf("actual %v", err)
	}
}

func TestFieldMatchesTheWholeKey(t *testing.T) {
	text := []byte("oom_kill_disable 1\noom_kill 7\nlimit max\n")
	for key, expected := range map[string]int64{"oom_kill ": 7, "oom ": 0, "limit ": math.MaxInt64} {
		if actual := ParseField(text, key); actual != expected {
			t.Errorf("%q: actual %d, expected %d", key, actual, expected)
		}
	}
}

func FuzzParseInts(f *testing.F) {
	f.Add(uint32(4242), "\n17 max")
	f.Fuzz(func(t *testing.T, n uint32, rest string) {
		if actual := slices.Collect(ParseInts([]byte(strconv.Itoa(int(n)) + "\n" + rest))); actual[0] != int(n) {
			t.Errorf("actual %v", actual)
		}
	})
}
