//go:build !guest

package e2e

import (
	"debug/buildinfo"
	"debug/elf"
	"path/filepath"
	"slices"
	"testing"
)

func openELF(t *testing.T, path string) *elf.File {
	t.Helper()
	file, err := elf.Open(path)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, file.Close()) })
	return file
}

func TestPackageInstallsUnderAPrefix(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	skipUnlessInstalled(t, "make")
	runMake := func(target string) {
		requireNoError(t, runInRepository("make", target, "DESTDIR="+s.resolvePath("a root"), "PREFIX=/opt", "VERSION=v1.2.3", "OUT="+s.resolvePath("out")))
	}
	runMake("install")
	binary := s.resolvePath("a root/opt/bin/oomshim")
	expectEqual(t, "the version", s.requireOutput(binary, "--version"), "oomshim v1.2.3\n")
	executor := binary + "-mesos-executor"
	expectEqual(t, "the executor's version", s.requireOutput(executor, "--version"), "oomshim-mesos-executor v1.2.3\n")
	for file, expected := range map[string]string{
		"man/man1/oomshim.1":                     "oomshim v1.2.3",
		"man/man1/oomshim-run.1":                 "--memory SIZE",
		"man/man1/oomshim-doctor.1":              "EXAMPLE",
		"bash-completion/completions/oomshim":    "__start_oomshim",
		"zsh/site-functions/_oomshim":            "#compdef",
		"fish/vendor_completions.d/oomshim.fish": "complete -c",
	} {
		expectContains(t, file, s.readFile("a root/opt/share/"+file), expected)
	}
	if openELF(t, binary).Section(".interp") != nil {
		t.Error("the binary is dynamically linked")
	}
	runMake("uninstall")
	s.expectNoFile(binary)
	s.expectNoFile(executor)
	if files := s.globFiles("a root/opt/share/*/*/*"); len(files) > 0 {
		t.Errorf("uninstall did not remove %q", files)
	}
}

// One method lookup by reflection makes the linker keep every method, which adds 20% to what each launch maps.
func TestPackageLinksNoUnusedMethod(t *testing.T) {
	t.Parallel()
	symbols, err := openELF(t, filepath.Join(binDir, "oomshim")).Symbols()
	requireNoError(t, err)
	const unusedMethod = "github.com/spf13/cobra.(*Command).SetUsageTemplate"
	if slices.ContainsFunc(symbols, func(symbol elf.Symbol) bool { return symbol.Name == unusedMethod }) {
		t.Errorf("oomshim links %s; go build -ldflags=-dumpdep shows the ReflectMethod that keeps it", unusedMethod)
	}
}

// Their package initializers would run at every launch.
func TestPackageLinksNoDocumentationOrTestDependency(t *testing.T) {
	t.Parallel()
	info, err := buildinfo.ReadFile(filepath.Join(binDir, "oomshim"))
	requireNoError(t, err)
	for _, module := range info.Deps {
		expectNotContains(t, "a linked module", module.Path, "md2man", "blackfriday", "yaml", "jsonschema", "creack")
	}
}
