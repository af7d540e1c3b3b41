//go:build guest

package e2e

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

const idleTaskScript = "oomshim run -s status.json -m 128M -g 60s payload cleanup=done touch=ready sleep=3m"

// Each task has about the reserve of a 256 MiB limit, the smallest at which a cleanup is promised.
func TestSystemdDelegatedServiceRunsTwentyShims(t *testing.T) {
	const shimCount = 20
	s := newSystemdSandbox(t)
	script := s.writeJobScript(fmt.Sprintf(`
		print_cgroups() { cat /proc/self/cgroup $unit/cgroup.subtree_control; find $unit -type d; }
		unit=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
		print_cgroups >before
		mkfifo barrier
		exec 3<>barrier
		for i in $(seq %[1]d); do
			oomshim run -s $i.json -m 48M --term-at 16M -g 2m sh -c ": >ready$i; read _ <&3; exec leak threads 1 96 done$i" &
		done
		for i in $(seq %[1]d); do until test -e ready$i -o -e $i.json; do sleep 0.1; done; done
		seq %[1]d >&3
		wait
		print_cgroups >after`, shimCount))
	s.installService("Type=oneshot\nDelegate=yes\nExecStart=/bin/sh " + script + "\nExecStart=/bin/touch next")
	s.runSystemctl("start", s.unit)
	for i := 1; i <= shimCount; i++ {
		s.waitForStatusFile(fmt.Sprint(i, ".json")).expectGracefulOOM(status.CgroupV2, fmt.Sprint("done", i))
	}
	expectContains(t, "the unit's cgroup", s.readFile("before"), s.unit)
	s.expectFile("after", s.readFile("before"))
	expectEqual(t, "whether the next ExecStart ran", s.fileExists("next"), true)
}

// cgroupLaunchers are one launcher for each way in which a shim gets a cgroup from systemd.
var cgroupLaunchers = map[string]launcher{
	"service":           inService(),
	"delegated service": inService("Delegate=yes"),
	"user login":        inLogin("tester"),
}

func TestSystemdLimitSurvivesReload(t *testing.T) {
	for name, launcher := range cgroupLaunchers {
		t.Run(name, func(t *testing.T) {
			s := newSystemdSandbox(t)
			job := s.startJob(launcher, `oomshim run -s status.json -m 64M --term-at 32M -g 60s sh -c '
				payload touch=ready wait=reloaded
				cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max >limit
				exec leak threads 1 128 done'`)
			s.waitForFile("ready")
			s.runSystemctl("daemon-reload")
			if name == "user login" {
				s.requireOutput("as-login", "tester", "systemctl", "--user", "daemon-reload")
			}
			s.touchFile("reloaded")
			job.wait()
			job.expectGracefulOOM(status.CgroupV2, "done")
			s.expectFile("limit", "67108864\n")
		})
	}
}

func TestSystemdStopTerminatesTheTaskAndTheUnitRestarts(t *testing.T) {
	for name, unit := range map[string]struct{ settings, script string }{
		"simple":              {"", "exec " + idleTaskScript},
		"child of a script":   {"", idleTaskScript + "; true"},
		"oneshot":             {"Type=oneshot", "exec " + idleTaskScript},
		"delegated":           {"Delegate=yes", idleTaskScript + "; true"},
		"User= and MemoryMax": {"User=tester\nMemoryMax=128M", "exec " + idleTaskScript},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSystemdSandbox(t)
			s.installService(unit.settings + "\nExecStart=/bin/sh " + s.writeJobScript(unit.script))
			for range 2 {
				s.runSystemctl("start", "--no-block", s.unit)
				s.waitForFile("ready")
				s.runSystemctl("stop", s.unit)
				expectEqual(t, "whether the status exists when systemctl stop returns", s.fileExists("status.json"), true)
				s.waitForStatusFile("status.json").requireStatus(status.Killed, "", 0)
				s.expectCleanupCompleted()
				waitUntil(t, "all processes have exited", func() bool { return len(s.listProcesses()) == 0 })
				expectEqual(t, "the unit's result", s.readUnitProperty("Result"), "success")
				s.removeFiles("ready", "done", "status.json")
			}
		})
	}
}

func TestSystemdScopeNeverRestartsItsService(t *testing.T) {
	const task = "oomshim run -s status.json -m 64M true"
	for name, settings := range map[string]string{
		"ExecStopPost":     "ExecStart=/bin/sh -c 'echo >>starts'\nExecStopPost=/usr/bin/env " + task,
		"KillMode=process": "KillMode=process\nExecStart=/bin/sh -c 'echo >>starts; (payload wait=stopped; " + task + ") &'",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSystemdSandbox(t)
			s.installService(settings)
			s.runSystemctl("start", s.unit)
			s.waitForActiveState("inactive")
			s.touchFile("stopped")
			s.waitForStatusFile("status.json").requireStatus(status.Finished, "", 0)
			s.expectFile("starts", "\n")
		})
	}
}

func TestSystemdScopeStopTimeoutCoversTheGracePeriodAndTheHook(t *testing.T) {
	job := newSystemdSandbox(t).runJob(inLogin("root"),
		"oomshim run -s status.json -m 64M -g 10m --on-exit true --on-exit-timeout 5m systemctl show --value -p TimeoutStopUSec 'oomshim-*'")
	job.requireSuccess()
	expectEqual(t, "TimeoutStopUSec", job.stdout.String(), "15min 25s\n")
}

func TestSystemdTerminatingRootsSessionTerminatesTheTask(t *testing.T) {
	s := newSystemdSandbox(t)
	job := s.startJob(inLogin("root"), "echo $XDG_SESSION_ID >session; setsid "+idleTaskScript+" & wait")
	s.waitForFile("ready")
	s.requireOutput("loginctl", "terminate-session", strings.TrimSpace(s.readFile("session")))
	s.waitForFile("status.json")
	job.wait()
	job.requireStatus(status.Killed, "", 0)
}

func TestSystemdKernelKillTakesPrecedenceOverTheStopThatFollows(t *testing.T) {
	for name, properties := range map[string][]string{
		"inherited as root": {"MemoryMax=64M", "MemorySwapMax=0", "OOMPolicy=stop"},
		"scope":             {"OOMPolicy=stop"},
		"delegated":         {"Delegate=yes", "OOMPolicy=stop"},
	} {
		t.Run(name, func(t *testing.T) {
			job := newSystemdSandbox(t).runJob(inService(properties...), "exec oomshim run -s status.json -m 64M --term-at off sh -c 'leak threads 1 128 done; sleep 100'")
			job.requireStatus(status.Failed, status.LimitReached, 137)
			expectEqual(t, "trigger", requireNonNil(t, "oom", job.status.OOM).Trigger, status.ByKernel)
		})
	}
}

func TestSystemdServiceLimitsAreNeverBypassed(t *testing.T) {
	const printCgroup = " cat /proc/self/cgroup"
	t.Run("higher --memory", func(t *testing.T) {
		s := newSystemdSandbox(t)
		job := s.runJob(inService("MemoryMax=128M"), "oomshim run -s status.json -m 1G"+printCgroup)
		job.requireSuccess()
		expectEqual(t, "the payload's cgroup", job.stdout.String(), "0::/system.slice/"+s.unit+".service\n")
		expectMiB(t, "limit_bytes", job.status.Memory.LimitBytes, 128, 128)
	})
	for _, limit := range []string{"MemoryMax=128M", "CPUQuota=90%"} {
		t.Run(limit, func(t *testing.T) {
			s := newSystemdSandbox(t)
			refused := s.runJob(inService(limit), "oomshim run -s status.json -m 64M"+printCgroup)
			refused.requireRefusal()
			expectContains(t, "message", refused.status.Message, "Delegate=yes", s.unit)
			s.runJob(inService(limit, "Delegate=yes"), "oomshim run -s status.json -m 64M"+printCgroup).requireSuccess()
		})
	}
	t.Run("slice limit and TasksMax", func(t *testing.T) {
		s := newSystemdSandbox(t)
		s.runSystemctl("set-property", "--runtime", "batch.slice", "MemoryMax=200M")
		job := s.runJob(inService("Slice=batch.slice", "TasksMax=77"), `oomshim run -s status.json -m 1G sh -c '
			cat /proc/self/cgroup /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../pids.max'`)
		job.requireSuccess()
		expectContains(t, "the payload's cgroup and pids.max", job.stdout.String(), "0::/batch.slice/oomshim-", "\n77\n")
		expectMiB(t, "parent_limit_bytes", job.status.Memory.ParentLimitBytes, 200, 200)
	})
}

// This is where sudo runs in a desktop terminal.
func TestSystemdRootInAUserScopeStaysInTheUserSlice(t *testing.T) {
	s := newSystemdSandbox(t)
	scopeOwner := s.startJob(inUserScope(), "cut -d: -f3 /proc/self/cgroup >scope; exec payload touch=ready wait=finish")
	s.waitForFile("ready")
	task := s.runScript("echo 0 >/sys/fs/cgroup$(cat scope)/cgroup.procs; oomshim run -s status.json -m 64M cat /proc/self/cgroup")
	scopeOwner.finish()
	scopeOwner.requireExitCode(0)
	task.requireSuccess()
	expectContains(t, "the payload's cgroup", task.stdout.String(), "0::/user.slice/user-1000.slice/user@1000.service/app.slice/oomshim-")
}

func TestSystemdRefusalInAUserServiceGivesAdviceThatWorks(t *testing.T) {
	s := newSystemdSandbox(t)
	refused := s.runJob(inService("User=tester"), leakScript)
	refused.requireRefusal()
	expectContains(t, "message", refused.status.Message, "add Delegate=yes", "add MemoryMax=256M", "--enforce sampled")
	expectContains(t, "doctor's advice", strings.Join(s.expectDiagnosis("").Advice, "\n"), "add Delegate=yes", "add MemoryMax=")
	for _, property := range []string{"Delegate=yes", "MemoryMax=256M"} {
		s.runJob(inService("User=tester", property), "oomshim run -s status.json -m 256M true").requireSuccess()
	}
}

func TestSystemdKilledShimStillYieldsAStatus(t *testing.T) {
	for name, launcher := range cgroupLaunchers {
		t.Run(name, func(t *testing.T) {
			s := newSystemdSandbox(t)
			job := s.startJob(launcher, "echo $$ >pid; exec "+idleTaskScript)
			s.waitForFile("ready")
			shimPID := int(parseLeadingInt(s.readFile("pid")))
			s.waitForWatchdogOf(shimPID)
			expectContains(t, "the shim's cgroup", path.Base(readProcFile(shimPID, "cgroup")), leafCgroupName)
			s.killProcess(shimPID)
			s.waitForFile("status.json")
			job.wait()
			job.requireStatus(status.Failed, status.ExecutorTerminated, 125)
			s.expectCleanupCompleted()
		})
	}
}

func TestSystemdScancelTerminatesTheTask(t *testing.T) {
	for name, script := range map[string]string{"batch": "exec " + idleTaskScript, "step": "srun " + idleTaskScript} {
		t.Run(name, func(t *testing.T) {
			s := newSystemdSandbox(t)
			s.startSlurm()
			jobID := strings.TrimSpace(s.requireOutput("as-login", "tester", "sbatch", "--parsable", "--mem=128M", "--wrap", script))
			s.waitForFile("ready")
			s.requireOutput("scancel", jobID)
			s.waitForStatusFile("status.json").requireStatus(status.Killed, "", 0)
			s.expectCleanupCompleted()
			waitUntil(t, "the job's cgroup is removed", func() bool {
				return !s.fileExists("/sys/fs/cgroup/system.slice/guest_slurmstepd.scope/job_" + jobID)
			})
		})
	}
}
