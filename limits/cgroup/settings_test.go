package cgroup

import (
	"math"
	"os"
	"path"
	"slices"
	"testing"
)

func TestControlFilesAreClassified(t *testing.T) {
	const isDefault, restricts, prefers = "default", "restriction", "preference"
	for _, c := range []struct{ name, content, expected string }{
		{"cpu.max", "max 100000", isDefault},
		{"cpu.max", "50000 100000", restricts},
		{"memory.swap.max", "0", restricts},
		{"memory.high", "max", isDefault},
		{"io.max", "", isDefault},
		{"io.max", "8:0 rbps=max wbps=1048576", restricts},
		{"rdma.max", "mlx4_0 hca_handle=max hca_object=max", isDefault},
		{"hugetlb.2MB.max", "9223372036854771712", isDefault},
		{"future.max", "a max\nb 4", restricts},
		{"io.weight", "default 100", isDefault},
		{"io.weight", "default 200\n8:0 50", restricts},
		{"cpu.weight", "500", prefers},
		{"cpu.uclamp.min", "0.00", isDefault},
		{"memory.low", "4096", prefers},
		{"memory.oom.group", "1", prefers},
		{"cpuset.cpus", "0", restricts},
		{"cpuset.cpus.effective", "0-3", isDefault},
		{"memory.current", "4096", isDefault},
		{"cpu.shares", "1024", isDefault},
		{"cpu.shares", "512", restricts},
		{"cpu.cfs_quota_us", "-1", isDefault},
		{"memory.limit_in_bytes", "9223372036854771712", isDefault},
		{"blkio.throttle.read_bps_device", "8:0 1048576", restricts},
	} {
		var s Settings
		s.addFile(c.name, func() string { return c.content })
		actual := isDefault
		if len(s.Restrictions) > 0 {
			actual = restricts
		} else if len(s.Preferences) > 0 {
			actual = prefers
		}
		if actual != c.expected {
			t.Errorf("%s with %q: actual %s, expected %s", c.name, c.content, actual, c.expected)
		}
	}
}

func TestOnlyExitedCgroupsAreRead(t *testing.T) {
	root := t.TempDir()
	for file, content := range map[string]string{
		"a.slice/memory.max": "4096", "a.slice/pids.max": "5",
		"a.slice/b.service/cpu.max": "1000 100000", "a.slice/b.service/pids.max": "70",
		"a.slice/b.service/child/io.max": "8:0 rbps=1", "a.slice/b.service/child/pids.max": "max",
	} {
		file = path.Join(root, file)
		if err := os.MkdirAll(path.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	p := Parent{V2: true, Path: "/a.slice/b.service/child", memory: mount{point: root, root: "/"}}
	s, err := p.ReadExitedSettings("/a.slice/b.service")
	if err != nil || !slices.Equal(s.Restrictions, []string{"io.max", "cpu.max"}) || s.MaxPids != 70 {
		t.Errorf("actual %+v, %v; expected io.max, cpu.max and 70 pids", s, err)
	}
}

func TestV1CgroupOfAnotherProgramIsARestriction(t *testing.T) {
	p := Parent{own: map[string]string{"memory": "/", "pids": "/system.slice", "cpu": "/batch"}}
	s, err := p.ReadExitedSettings("/system.slice/a.service")
	if err != nil || !slices.Equal(s.Restrictions, []string{"cpu cgroup /batch"}) || s.MaxPids != math.MaxUint64 {
		t.Errorf("actual %+v, %v; expected only the cpu cgroup", s, err)
	}
}
