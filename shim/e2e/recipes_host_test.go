//go:build !guest

package e2e

import (
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestRecipeShell(t *testing.T) {
	skipUnlessInstalled(t, "jq")
	s := newSandbox(t, modeCgroup)
	blocks := s.prepareRecipe("Shell")
	expectEqual(t, "stdout", s.requireOutput("bash", "-c", blocks[0]), string(status.LimitReached)+"\n")
	s.expectRenderStatus("attempt.*/status.json", s.getExpectedEnforcement())
}

func TestRecipeParallel(t *testing.T) {
	skipUnlessInstalled(t, "jq", "parallel")
	s := newSandbox(t, modeCgroup)
	blocks := s.prepareRecipe("GNU parallel")
	expectEqual(t, "stdout", s.requireOutput("bash", "-c", blocks[0]), "1\n")
	s.expectRenderStatus("results.*/1.json", s.getExpectedEnforcement())
}

func TestRecipeMesos(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	blocks := s.prepareRecipe("Mesos")
	s.writeFile("task.json", blocks[0])
	s.runScript(blocks[1]).requireExitCode(137)
	s.expectRenderStatus("attempt.*/status.json", s.getExpectedEnforcement())
}

func TestRecipeScheduler(t *testing.T) {
	skipUnlessInstalled(t, "jq", "setsid")
	s := newSandbox(t, modeCgroup)
	blocks := s.prepareRecipe("A scheduler that restarts")
	s.runScript(blocks[0]).requireExitCode(0)
	expectEqual(t, "stdout", s.requireOutput("bash", "-c", blocks[1]), string(status.LimitReached)+"\n")
	s.expectRenderStatus("attempt.*/status.json", s.getExpectedEnforcement())
}
