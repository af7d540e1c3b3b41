//go:build guest

package e2e

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// enableHugeTLBAccounting adds the mount option to the guest's cgroup v2 until the test ends.
func enableHugeTLBAccounting(t *testing.T) {
	t.Helper()
	remount := func(options []string) {
		requireNoError(t, unix.Mount("", memoryMountPoint, "", unix.MS_REMOUNT, strings.Join(options, ",")))
	}
	_, rest, _ := strings.Cut(readText("/proc/self/mounts"), " "+memoryMountPoint+" cgroup2 ")
	options := slices.DeleteFunc(strings.Split(strings.Fields(rest)[0], ","), func(option string) bool {
		return option != "nsdelegate" && !strings.HasPrefix(option, "memory_")
	})
	t.Cleanup(func() { remount(options) })
	remount(append(options, "memory_hugetlb_accounting"))
}

func TestHugeTLBCountsWhereTheCgroupIsChargedForIt(t *testing.T) {
	guest := newGuestSandbox(t)
	guest.writeFile("/proc/sys/vm/nr_hugepages", "80")
	defer guest.writeFile("/proc/sys/vm/nr_hugepages", "0")
	guest.expectFile("/proc/sys/vm/nr_hugepages", "80\n")
	guest.runTask("-m", "128M", "payload", "hugetlb=160").requireSuccess()
	if !isCgroupV2 { // v1 never charges them
		return
	}
	enableHugeTLBAccounting(t)
	runInModes(t, []mode{modeCgroup, modeInherited}, func(s *sandbox) {
		// The pages pass the threshold and not the limit, so that the test does not race them.
		task := s.runTask("-m", "128M", "-g", "60s", "payload", "cleanup=done", "hugetlb=116", "sleep=20s")
		task.expectGracefulOOM(s.getExpectedEnforcement(), "done")
		expectMiB(s, "oom.use_bytes", task.status.OOM.UsageBytes, 100, 128)
	})
}
