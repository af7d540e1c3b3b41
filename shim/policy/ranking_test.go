package policy

import (
	"slices"
	"testing"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

func TestRankingAfterAKernelKillIncludesTheVictim(t *testing.T) {
	type entry struct{ pid, mib int }
	toProcesses := func(entries []entry) (processes []process.Memory) {
		for _, e := range entries {
			processes = append(processes, process.Memory{PID: e.pid, Anon: limits.Size(e.mib) * limits.MiB})
		}
		return processes
	}
	for name, test := range map[string]struct{ previous, current, expected []entry }{
		"it was the largest":          {[]entry{{1, 80}, {2, 5}}, []entry{{2, 6}}, []entry{{1, 80}, {2, 6}}},
		"it is still exiting":         {[]entry{{1, 80}, {2, 5}}, []entry{{1, 30}, {2, 5}}, []entry{{1, 80}, {2, 5}}},
		"no process has memory":       {[]entry{{1, 80}}, []entry{{1, 0}}, []entry{{1, 80}}},
		"five others have grown more": {[]entry{{1, 30}}, []entry{{2, 44}, {3, 43}, {4, 42}, {5, 41}, {6, 40}}, []entry{{2, 44}, {3, 43}, {4, 42}, {5, 41}, {1, 30}}},
		"a second process has exited": {[]entry{{1, 80}, {2, 70}}, []entry{{3, 10}}, []entry{{1, 80}, {3, 10}}},
		"only a small one has exited": {[]entry{{1, 30}, {2, 5}}, []entry{{1, 40}}, []entry{{1, 40}}},
	} {
		var actual []entry
		for _, p := range mergeRankings(mergeRankings(nil, toProcesses(test.previous), 0), toProcesses(test.current), 1) {
			actual = append(actual, entry{p.PID, int(p.RSSBytes >> 20)})
		}
		if !slices.Equal(actual, test.expected) {
			t.Errorf("%s: actual %v, expected %v", name, actual, test.expected)
		}
	}
}
