package cgroup

import "testing"

func TestMembershipIsReadForOneController(t *testing.T) {
	const name = "oomshim-0123456789abcdef"
	membership := []byte("4:cpuset:/" + name + "\n3:cpu,cpuacct:/a.service\n2:blkio,memory:/" + name + "/child\n0::/" + name + "\n")
	for controller, expected := range map[string]bool{"memory": true, unified: true, "cpu": false, "pids": false} {
		if actual := isMember(membership, controller, name); actual != expected {
			t.Errorf("controller %q: actual %t, expected %t", controller, actual, expected)
		}
	}
}
