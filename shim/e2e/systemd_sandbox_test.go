//go:build guest

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// systemdSandbox is a sandbox in the guest that runs systemd. The test fails if it
// leaves a shim's scope or cgroup anywhere, so such tests cannot run in parallel.
type systemdSandbox struct {
	*sandbox
	// unit is the name of the test's service, scope or container.
	unit string
}

func newSystemdSandbox(t *testing.T) systemdSandbox {
	t.Helper()
	return newSystemdSandboxIn(t, "systemd")
}

func newSystemdSandboxIn(t *testing.T, guest string) systemdSandbox {
	t.Helper()
	skipUnless(t, os.Getenv("OOMSHIM_GUEST") == guest, "the "+guest+" guest is required")
	s := systemdSandbox{sandbox: newSandbox(t, modeCgroup), unit: fmt.Sprintf("test-%x", rand.Uint32())}
	s.checkAndRemoveCgroups() // on v1 the sandbox has some, which systemd would remove in the middle of the test
	s.cgroupDir, s.cgroupPath, s.allCgroupDirs = "", "", nil
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := exec.Command("journalctl", "-n", "25", "-o", "cat").CombinedOutput()
			t.Logf("last lines of journalctl:\n%s", log)
			_ = exec.Command("systemctl", "stop", s.unit+"*").Run() // the unit may never have started
			return
		}
		waitUntil(t, "the shims' scopes are removed", func() bool { return s.runSystemctl("list-units", "--all", "--no-legend", "oomshim-*") == "" })
		waitUntil(t, "the shims' cgroups are removed", func() bool {
			return !slices.ContainsFunc(listDescendantCgroups(memoryMountPoint), func(dir string) bool { return strings.Contains(dir, "/oomshim") })
		})
	})
	return s
}

// runSystemctl requires exit code 0, and returns stdout without surrounding whitespace.
func (s systemdSandbox) runSystemctl(args ...string) string {
	s.Helper()
	return strings.TrimSpace(s.requireOutput(append([]string{"systemctl"}, args...)...))
}

// launcher returns the argv prefix that runs a command in a session, a unit or a Slurm job.
type launcher func(systemdSandbox) []string

// inLogin runs a command, after wrapperArgv, in a new logind session of user.
func inLogin(user string, wrapperArgv ...string) launcher {
	return func(systemdSandbox) []string { return append([]string{"as-login", user}, wrapperArgv...) }
}

// inUserScope runs a command in a scope of the user manager, with options for systemd-run.
func inUserScope(options ...string) launcher {
	return inLogin("tester", append([]string{"systemd-run", "--user", "--scope", "--quiet"}, options...)...)
}

// inSlurmStep runs a command as a user's job step, with options for srun.
func inSlurmStep(options ...string) launcher {
	return func(s systemdSandbox) []string {
		s.startSlurm()
		return append([]string{"as-login", "tester", "srun"}, options...)
	}
}

// startSlurm leaves Slurm running for later tests.
func (s systemdSandbox) startSlurm() {
	s.Helper()
	s.requireOutput("start-slurm")
}

// inService runs a command as the sandbox's unit, a transient service with properties.
func inService(properties ...string) launcher {
	return func(s systemdSandbox) []string {
		argv := []string{"systemd-run", "--quiet", "--wait", "--pipe", "--collect", "--unit", s.unit}
		for _, property := range properties {
			argv = append(argv, "-p", property)
		}
		return argv
	}
}

// startJob starts a shell script whose status file is status.json.
func (s systemdSandbox) startJob(buildArgv launcher, script string) *command {
	s.Helper()
	job := s.newCommand(append(buildArgv(s), "/bin/sh", s.writeJobScript(script))...)
	job.statusFile = "status.json"
	return job.start()
}

func (s systemdSandbox) runJob(buildArgv launcher, script string) *command {
	s.Helper()
	job := s.startJob(buildArgv, script)
	job.wait()
	return job
}

// writeJobScript returns the path of a script that restores the environment and
// the working directory, which a launcher may reset.
func (s systemdSandbox) writeJobScript(script string) string {
	s.Helper()
	s.writeFile("job.sh", fmt.Sprintf("export PATH=%s %s\ncd %s\n%s\n", os.Getenv("PATH"), s.envMarker, s.dir, script))
	return s.resolvePath("job.sh")
}

// installService writes the sandbox's unit, with settings in its [Service] section.
// systemd loads a new unit when it is first named.
func (s systemdSandbox) installService(settings string) {
	s.Helper()
	file := "/run/systemd/system/" + s.unit + ".service"
	s.writeFile(file, fmt.Sprintf("[Service]\nWorkingDirectory=%s\nEnvironment=PATH=%s %s\n%s\n", s.dir, os.Getenv("PATH"), s.envMarker, settings))
	s.Cleanup(func() { s.removeFiles(file) })
}

func (s systemdSandbox) readUnitProperty(name string) string {
	s.Helper()
	return s.runSystemctl("show", "--value", "-p", name, s.unit)
}

func (s systemdSandbox) waitForActiveState(expected string) {
	s.Helper()
	waitUntil(s, "the unit is "+expected, func() bool { return s.readUnitProperty("ActiveState") == expected })
}

// startCron starts cron with one line in /etc/cron.d, which should be an @reboot entry.
func (s systemdSandbox) startCron(line string) {
	s.Helper()
	file := "/etc/cron.d/" + s.unit
	s.writeFile(file, fmt.Sprintf("PATH=%s\n%s\n%s\n", os.Getenv("PATH"), s.envMarker, line))
	s.removeFiles("/run/crond.reboot") // otherwise cron skips @reboot
	s.runSystemctl("start", "cron")
	s.Cleanup(func() {
		s.removeFiles(file)
		s.runSystemctl("stop", "cron")
	})
}
