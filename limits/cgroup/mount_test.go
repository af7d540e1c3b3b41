package cgroup

import "testing"

func TestMountShowsOnlyWhatIsBeneathItsRoot(t *testing.T) {
	for _, c := range []struct{ root, cgroup, expected string }{
		{"/", "/", "/cg"},
		{"/", "/a/b", "/cg/a/b"},
		{"/docker/1", "/docker/1", "/cg"},
		{"/docker/1", "/docker/1/a", "/cg/a"},
		{"/docker/1", "/docker/12", ""},
		{"/docker/1", "/docker", ""},
		{"/", "/../a", ""}, // outside the cgroup namespace
		{"/..", "/", ""},
	} {
		actual, visible := mount{point: "/cg", root: c.root}.resolve(c.cgroup)
		if visible != (c.expected != "") || visible && actual != c.expected {
			t.Errorf("%s in a mount of %s: actual %s, %t; expected %q", c.cgroup, c.root, actual, visible, c.expected)
		}
	}
}
