package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func newTimedTask(name string, args ...string) *timedCommand {
	return &timedCommand{name: name, argv: append([]string{"oomshim", "run"}, args...)}
}

func newPlainLaunch() *timedCommand { return newTimedTask("oomshim", "-m", "256M", "/bin/true") }

func newLaunchWithStatus() *timedCommand {
	return newTimedTask("oomshim with a status", "-m", "256M", "-s", "status.json", "/bin/true")
}

func printSpeedup(series string, shim, peer *timedCommand, targetRatio float64) {
	ratio := float64(peer.getMedian()) / float64(shim.getMedian())
	printResult(fmt.Sprintf("%s against %s, %s", shim.name, peer.name, series),
		fmt.Sprintf("%.2fx: %s against %s", ratio, formatLatencies(shim.durations), formatLatencies(peer.durations)),
		fmt.Sprintf("%.2gx", targetRatio), ratio >= targetRatio)
}

// newCrunLaunch returns a crun command that runs true with only a
// memory limit and a mount namespace. Its cgroup path is relative, so that the
// cgroup is beneath that of the test process.
func (s *sandbox) newCrunLaunch() *timedCommand {
	s.Helper()
	skipUnlessInstalled(s, "crun")
	s.runScript("mkdir -p bundle/rootfs/{usr,proc,dev} && cd bundle/rootfs && ln -sf usr/bin usr/lib usr/lib64 .").requireExitCode(0)
	name := filepath.Base(s.dir)
	s.writeFile("bundle/config.json", fmt.Sprintf(`{"ociVersion": "1.0.0", "root": {"path": "rootfs"},
		"process": {"cwd": "/", "user": {"uid": 0, "gid": 0}, "args": ["/bin/true"]},
		"mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}, {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
			{"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]}],
		"linux": {"cgroupsPath": %q, "namespaces": [{"type": "mount"}], "resources": {"memory": {"limit": 268435456}}}}`, name))
	return &timedCommand{name: "crun", argv: []string{"crun", "--root", s.resolvePath("state"), "run", "--bundle", "bundle", name}}
}

func BenchmarkCostLaunch(b *testing.B) {
	s := newSandbox(b, modeCgroup)
	s.skipUnlessCgroup()
	skipUnless(b, !isCgroupV2, "the peer needs cgroup v1 here; the guest measures v2")
	skipUnlessInstalled(b, "cgcreate")

	plain := newPlainLaunch()
	cgroupTools := &timedCommand{name: "cgroup-tools", argv: []string{"sh", "-ec",
		`cgcreate -g memory:$0; cgset -r memory.limit_in_bytes=256M $0; cgexec -g memory:$0 /bin/true; cgdelete -g memory:$0`,
		filepath.Join(ownMemoryCgroup, filepath.Base(s.dir)+"-tools")}}
	s.timeAtBothIntervals(100, []*timedCommand{plain, cgroupTools}, func(series string) { printSpeedup(series, plain, cgroupTools, 2) })
}

// BenchmarkGuestLaunch runs in the systemd guest, in a login session or a delegated scope.
func BenchmarkGuestLaunch(b *testing.B) {
	s := newSandbox(b, modeCgroup)
	shim := newPlainLaunch()
	systemdRun := &timedCommand{name: "systemd-run", argv: []string{"systemd-run", "--quiet", "--scope", "-p", "MemoryMax=256M", "/bin/true"}}
	if os.Geteuid() != 0 {
		systemdRun.argv = slices.Insert(systemdRun.argv, 1, "--user")
	}
	if os.Getenv("XDG_SESSION_ID") != "" {
		shim.name = fmt.Sprintf("oomshim from the login of uid %d", os.Geteuid())
		s.timeAtBothIntervals(15, []*timedCommand{shim, systemdRun}, func(series string) { printSpeedup(series, shim, systemdRun, 1) })
		return
	}
	shim.name = "oomshim in a delegated scope"
	crun := s.newCrunLaunch()
	s.timeAtBothIntervals(15, []*timedCommand{shim, systemdRun, crun}, func(series string) {
		printSpeedup(series, shim, systemdRun, 2)
		printSpeedup(series, shim, crun, 2)
	})
}

func BenchmarkCostLifetimes(b *testing.B) {
	s := newSandbox(b, modeCgroup)
	for _, lifetime := range []struct {
		seconds    string
		roundCount int
	}{{"0.005", 150}, {"0.05", 60}, {"0.5", 25}} {
		unwrappedTrue := &timedCommand{argv: []string{"/bin/true"}}
		wrappedTrue := newPlainLaunch()
		unwrappedSleep := &timedCommand{argv: []string{"/bin/sleep", lifetime.seconds}}
		wrappedSleep := newTimedTask("", "-m", "256M", "/bin/sleep", lifetime.seconds)
		s.timeInterleaved(lifetime.roundCount, 5*time.Millisecond, unwrappedTrue, wrappedTrue, unwrappedSleep, wrappedSleep)
		overhead := (wrappedSleep.getMedian() - unwrappedSleep.getMedian()) - (wrappedTrue.getMedian() - unwrappedTrue.getMedian())
		printResult("Overhead beyond that of true, for a task of "+lifetime.seconds+" s", formatMilliseconds(overhead), "1 ms", overhead <= time.Millisecond)
	}
}

func BenchmarkCostUnderLoad(b *testing.B) {
	s := newSandbox(b, modeCgroup)
	s.skipUnlessCgroup()
	measureLaunch := func() time.Duration {
		launch := newPlainLaunch()
		s.timeInterleaved(200, 5*time.Millisecond, launch)
		return launch.getMedian()
	}
	idle := measureLaunch()
	printSlowdown := func(load string, loaded time.Duration) {
		ratio := float64(loaded) / float64(idle)
		printResult("Launch with "+load, fmt.Sprintf("%.2fx: %s against %s", ratio, formatMilliseconds(loaded), formatMilliseconds(idle)), "1.5x", ratio <= 1.5)
	}

	tasks := s.startSleepingTasks(1000)
	printSlowdown("1,000 other shims", measureLaunch())
	for _, task := range tasks {
		task.sendSignal(syscall.SIGTERM)
	}
	for _, task := range tasks {
		task.wait()
	}

	runtime.LockOSThread() // never unlocked: the thread and its mount namespace exit with the benchmark
	requireNoError(b, unix.Unshare(unix.CLONE_NEWNS))
	requireNoError(b, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	s.makeDirectory("mounts", 0o755)
	requireNoError(b, unix.Mount("none", s.resolvePath("mounts"), "tmpfs", 0, ""))
	defer func() { requireNoError(b, unix.Unmount(s.resolvePath("mounts"), unix.MNT_DETACH)) }()
	for i := range 2000 {
		dir := s.resolvePath(fmt.Sprint("mounts/", i))
		s.makeDirectory(dir, 0o755)
		requireNoError(b, unix.Mount(dir, dir, "", unix.MS_BIND, ""))
	}
	printSlowdown("2,000 mounts", measureLaunch())
}

// startSleepingTasks starts count tasks, and returns when their shims are idle.
func (s *sandbox) startSleepingTasks(count int) []*command {
	s.Helper()
	tasks := make([]*command, count)
	for index := range tasks {
		tasks[index] = s.newIndexedTask(index, "-m", "256M", "sleep", "200")
		tasks[index].detachOutput()
		tasks[index].start()
	}
	waitUntil(s, "each task has a shim, a watchdog and a payload", func() bool {
		time.Sleep(time.Second)
		return len(s.listProcesses()) >= 3*count
	})
	time.Sleep(3 * time.Second)
	return tasks
}
