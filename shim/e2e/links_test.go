//go:build !guest

package e2e

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// listAnchors returns the fragment that links to each heading of a Markdown page.
func listAnchors(text string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(text, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestDocumentationLinksResolve(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(resolveRepoPath("docs/*.md"))
	requireNoError(t, err)
	linkPattern := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`)
	for _, page := range append(pages, resolveRepoPath("README.md"), resolveRepoPath("CHANGELOG.md")) {
		for _, link := range linkPattern.FindAllStringSubmatch(readText(page), -1) {
			target, err := os.ReadFile(filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page))))
			if err != nil || link[2] != "" && !slices.Contains(listAnchors(string(target)), link[2]) {
				t.Errorf("%s links to %s#%s, which does not exist", filepath.Base(page), link[1], link[2])
			}
		}
	}
}
