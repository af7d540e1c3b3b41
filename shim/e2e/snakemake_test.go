//go:build !guest

package e2e

import (
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestRecipeSnakemakeRetriesWithMoreMemory(t *testing.T) {
	skipUnlessInstalled(t, "snakemake", "leak")
	s := newSandbox(t, modeCgroup)
	s.env = append(s.env, "XDG_CACHE_HOME="+s.resolvePath("cache"))
	blocks := s.readCodeBlocks("recipes.md", "Snakemake")
	// The leak never exits by itself, so where 300 MiB fit, another program allocates them.
	s.writeRenderScript("test $OOMSHIM_MEMORY_LIMIT_BYTES -gt $((300 << 20)) && exec payload alloc=300 print=frame; exec leak threads 1 300 done")
	s.writeFile("Snakefile", blocks[0])
	s.requireOutput("sh", "-c", blocks[1])
	s.removeFiles(".snakemake")

	s.waitForStatusFile("render-1-256M.json").expectGracefulOOM(s.getExpectedEnforcement(), "done")
	s.waitForStatusFile("render-1-512M.json").requireStatus(status.Finished, "", 0)
	s.waitForStatusFile("render-2-256M.json").requireStatus(status.Finished, "", 0)
	expectEqual(t, "the attempt count", len(s.globFiles("render-*.json")), 3)
	s.expectFile("frame-1.png", "frame\n")
}
