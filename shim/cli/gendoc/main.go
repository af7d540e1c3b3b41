// Command gendoc writes the manual pages and the shell completions below a
// directory that is laid out like /usr/share. It runs in the root of the repository,
// and is a separate program so that oomshim does not link a Markdown converter.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra/doc"

	"github.com/oomshim/oomshim/shim/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: gendoc DIRECTORY")
	}
	if err := generateFiles("docs", os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func generateFiles(docsDirectory, share string) error {
	man1, man5 := filepath.Join(share, "man/man1"), filepath.Join(share, "man/man5")
	bash := filepath.Join(share, "bash-completion/completions")
	zsh, fish := filepath.Join(share, "zsh/site-functions"), filepath.Join(share, "fish/vendor_completions.d")
	for _, directory := range []string{man1, man5, bash, zsh, fish} {
		if err := os.MkdirAll(directory, 0o755); err != nil {
			return err
		}
	}
	release, _, _ := strings.Cut(cli.Version(), "-") // the rest would not fit in the footer
	header := &doc.GenManHeader{Section: "1", Source: "oomshim " + release, Manual: "User Commands", Date: new(getBuildTime())}
	root := cli.NewManualCommand()
	root.DisableAutoGenTag = true
	errs := []error{
		doc.GenManTree(root, header, man1),
		root.GenBashCompletionFileV2(filepath.Join(bash, "oomshim"), true),
		root.GenZshCompletionFile(filepath.Join(zsh, "_oomshim")),
		root.GenFishCompletionFile(filepath.Join(fish, "oomshim.fish"), true),
	}
	for _, page := range formatPages {
		errs = append(errs, page.writeFile(docsDirectory, man5, header.Source, header.Date.Format("Jan 2006")))
	}
	return errors.Join(errs...)
}

// getBuildTime honors SOURCE_DATE_EPOCH, for reproducible builds.
func getBuildTime() time.Time {
	if seconds, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64); err == nil {
		return time.Unix(seconds, 0).UTC()
	}
	return time.Now()
}
