//go:build guest

package e2e

import (
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// localizeRecipe replaces a recipe's user and paths with the guest's.
func (s systemdSandbox) localizeRecipe(recipe string) string {
	return strings.NewReplacer("/srv/render", s.dir, "/usr/local/bin", binDir, "User=render", "User=tester").Replace(recipe)
}

// splitTranscript splits a console code block into its command and its output.
func splitTranscript(block string) (commandLine, output string) {
	commandLine, output, _ = strings.Cut(strings.TrimPrefix(block, "$ "), "\n")
	return commandLine, output
}

func TestSystemdRecipeCron(t *testing.T) {
	s := newSystemdSandbox(t)
	line := s.localizeRecipe(s.prepareRecipe("cron")[0])
	s.startCron(strings.Replace(line, "0 3 * * *", "@reboot", 1))
	s.expectRenderStatus("status-*.json", status.CgroupV2)
}

func TestSystemdRecipeService(t *testing.T) {
	s := newSystemdSandbox(t)
	s.installService(s.localizeRecipe(s.prepareRecipe("systemd")[0]))
	s.runSystemctl("start", s.unit)
	s.expectRenderStatus("status-?*.json", status.CgroupV2)
	s.waitForActiveState("failed")
	expectEqual(t, "the unit's exit code", s.readUnitProperty("ExecMainStatus"), "137")
	s.runSystemctl("reset-failed", s.unit)
}

func TestSystemdRecipeSrun(t *testing.T) {
	s := newSystemdSandbox(t)
	s.startSlurm()
	s.runJob(inLogin("tester"), s.prepareRecipe("Slurm")[0]).requireExitCode(137)
	s.expectRenderStatus("attempt.*/status.json", status.Inherited)
}

func TestSystemdRecipeArray(t *testing.T) {
	s := newSystemdSandbox(t)
	s.startSlurm()
	commandLine, expected := splitTranscript(s.prepareRecipe("Slurm")[1])
	// The leak never exits by itself, so where 300 MiB fit, another program allocates them.
	s.writeRenderScript("test $SLURM_MEM_PER_NODE -gt 300 && exec payload alloc=300; exec leak threads 1 300 done")
	job := s.runJob(inLogin("tester"), resolveRepoPath("docs")+"/"+commandLine)
	job.requireExitCode(1)
	expectEqual(t, "stdout", job.stdout.String(), expected)
	s.expectRenderStatus("results.*/256M/1.json", status.Inherited)
}

func TestSystemdDoctorPrintsTheDocumentedOutput(t *testing.T) {
	s := newSystemdSandbox(t)
	commandLine, expected := splitTranscript(s.readCodeBlocks("enforcement.md", "doctor")[0])
	job := s.runJob(inService("User=tester", "MemoryMax=128M"), commandLine)
	job.requireExitCode(0)
	expectEqual(t, "stdout", strings.ReplaceAll(job.stdout.String(), s.unit, "render"), expected)
}
