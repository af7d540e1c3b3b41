package cgroup

import (
	"fmt"
	"testing"

	"github.com/oomshim/oomshim/limits"
)

func formatV1Stat(anon, memswLimit int) string {
	return fmt.Sprintf("hierarchical_memory_limit 100\nhierarchical_memsw_limit %d\ntotal_swap 10\ntotal_active_anon %d\n", memswLimit, anon)
}

// The reader's cgroup is "task". On v1 it has a limit of 100, with 90 resident and 10 swapped.
func TestAllowedSwapIsTheLeastThatAnyCgroupLeaves(t *testing.T) {
	for name, test := range map[string]struct {
		files    map[string]string
		v2       bool
		expected limits.Size
	}{
		"its own limit":             {map[string]string{"task/memory.stat": formatV1Stat(90, 150)}, false, 40},
		"no swap, after swapping":   {map[string]string{"task/memory.stat": formatV1Stat(90, 100)}, false, -10},
		"swappiness 0":              {map[string]string{"task/memory.stat": formatV1Stat(90, 150), "task/leaf/memory.swappiness": "0"}, false, 0},
		"a neighbor under a parent": {map[string]string{"task/memory.stat": formatV1Stat(90, 150), "memory.stat": formatV1Stat(120, 150), "memory.memsw.limit_in_bytes": "150"}, false, 10},
		"a container in a pod":      {map[string]string{"task/memory.swap.max": "max", "task/leaf/memory.swap.max": "0"}, true, 0},
		"an exhausted parent":       {map[string]string{"task/memory.swap.max": "50", "memory.swap.max": "80", "memory.swap.current": "80"}, true, 0},
	} {
		root := t.TempDir()
		writeControlFiles(t, root, map[string]string{"memory.stat": "", "task/memory.stat": "", "task/leaf/memory.stat": ""})
		writeControlFiles(t, root, test.files)
		r, err := OpenMemoryReader(root+"/task", test.v2)
		if err != nil {
			t.Fatal(err)
		}
		r.CountInheritedSwap(root + "/task/leaf")
		stat, _ := r.readStat()
		if actual := r.readAllowedSwap(stat, stat.swap); actual != test.expected || r.takeError() != nil {
			t.Errorf("%s: actual %d, expected %d", name, actual, test.expected)
		}
		r.Close()
	}
}
