package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/oomshim/oomshim/limits"
)

// readRecordedStat is from Linux 7.3 for v1, and for v2 from 6.12 with 16 MiB in /dev/shm.
func readRecordedStat(t testing.TB, version string) []byte {
	t.Helper()
	text, err := os.ReadFile("../../testdata/cgroups/" + version + "/memory.stat")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestRecordedStatsAreSortedByWhatCanBeReclaimed(t *testing.T) {
	for version, expected := range map[string]memoryStat{
		"v1": {swappable: 1769472 + 20480, file: 1835008 + 3141632, activeFile: 3141632, mapped: 106496, refaulted: 945 * limits.Size(os.Getpagesize())},
		"v2": {swappable: 16863232, shmem: 16 * limits.MiB, file: 49152 + 131072, kernel: 159744 - 41848, reclaimableSlab: 41848, activeFile: 131072, mapped: 40960},
	} {
		expected.memoryLimit, expected.memswLimit = limits.Unlimited, limits.Unlimited
		if actual := parseMemoryStat(readRecordedStat(t, version), version == "v2"); actual != expected {
			t.Errorf("%s: actual %+v, expected %+v", version, actual, expected)
		}
	}
}

func TestOlderKernelsMemoryIsSummedFromItsParts(t *testing.T) {
	if actual := parseMemoryStat([]byte("kernel_stack 1\nsock 2\nslab_reclaimable 900\nslab_unreclaimable 4\n"), true); actual.kernel != 7 {
		t.Errorf("actual %+v", actual)
	}
}

func TestUsageExcludesCacheAndNeverExceedsTheCharge(t *testing.T) {
	for total, expected := range map[string]limits.Size{"99999999\n": 16863232 + 159744 - 41848, "4096\n": 4096} {
		dir := t.TempDir()
		for name, text := range map[string]string{"memory.stat": string(readRecordedStat(t, "v2")), "memory.current": total, "memory.events": "oom 3\noom_kill 2\n"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		m, err := OpenMemoryReader(dir, true)
		if err != nil {
			t.Fatal(err)
		}
		if actual, err := m.Sample(); err != nil || actual.UnreclaimableUsage != expected || actual.OOMKills != 2 {
			t.Errorf("with a total of %q: actual %+v", total, actual)
		}
		m.close()
	}
}

func TestReadErrorIsNotAnEmptyCgroup(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"memory.stat", "cgroup.procs"} { // reading a directory fails with EISDIR
		if err := os.Mkdir(filepath.Join(dir, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	reader, err := OpenMemoryReader(dir, true)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.close()
	if _, err := reader.Sample(); err == nil {
		t.Error("Sample returned no error")
	}
	if _, err := ListPIDsUnder(dir); err == nil {
		t.Error("ListPIDsUnder returned no error")
	}
	if pids, err := ListPIDsUnder(dir + "/removed"); len(pids) != 0 || err != nil {
		t.Errorf("a removed cgroup: %v, %v", pids, err)
	}
}

func FuzzMemoryStat(f *testing.F) {
	f.Add(readRecordedStat(f, "v1"), false)
	f.Add(readRecordedStat(f, "v2"), true)
	f.Fuzz(func(t *testing.T, text []byte, v2 bool) {
		if parseMemoryStat(append([]byte("total_new_counter 5\n"), text...), v2) != parseMemoryStat(text, v2) {
			t.Error("an unknown line changed the result")
		}
	})
}

// Linux 6.13 added the key. TestHugeTLBCountsWhereTheCgroupIsChargedForIt runs on an earlier kernel.
func TestReportedHugeTLBIsUnreclaimable(t *testing.T) {
	dir := t.TempDir()
	writeControlFiles(t, dir, map[string]string{"memory.stat": "active_anon 100\nhugetlb 4194304\n", "memory.current": "9000000"})
	r, err := OpenMemoryReader(dir, true)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if actual, err := r.Sample(); err != nil || actual.UnreclaimableUsage != 4*limits.MiB+100 || actual.Anon != actual.UnreclaimableUsage {
		t.Errorf("actual %+v, %v", actual, err)
	}
}
