package e2e

import (
	"regexp"
	"strings"

	"github.com/oomshim/oomshim/shim/status"
)

// readCodeBlocks returns the code blocks under a heading of a page in docs.
func (s *sandbox) readCodeBlocks(page, heading string) []string {
	s.Helper()
	_, section, _ := strings.Cut(s.readFile(resolveRepoPath("docs/"+page)), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		s.Fatalf("%s has no code block under %q", page, heading)
	}
	return blocks
}

// prepareRecipe returns the code blocks of a recipe, and writes the ./render that they run, with a leak for input 1.
func (s *sandbox) prepareRecipe(heading string) []string {
	s.Helper()
	skipUnlessInstalled(s, "leak")
	s.writeRenderScript("exec leak threads 1 512 done")
	return s.readCodeBlocks("recipes.md", heading)
}

// writeRenderScript writes ./render, which runs script for input 1, succeeds for 2 and exits with 137 for 3.
func (s *sandbox) writeRenderScript(script string) {
	s.Helper()
	s.writeExecutable("render", "#!/bin/sh\ncase $1 in 1) "+script+" ;; 3) exit 137 ;; esac\n")
}

// expectRenderStatus waits for the only status file that matches pattern, and checks that it is that of the leak.
func (s *sandbox) expectRenderStatus(pattern string, expected status.Enforcement) {
	s.Helper()
	waitUntil(s, pattern+" exists", func() bool { return len(s.globFiles(pattern)) > 0 })
	files := s.globFiles(pattern)
	expectEqual(s, "the status file count", len(files), 1)
	s.waitForStatusFile(files[0]).expectGracefulOOM(expected, "done")
}
