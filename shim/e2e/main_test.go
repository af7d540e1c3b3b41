// Package e2e runs the built binary against the real kernel, as a black box.
//
// A file with the build tag "guest" has tests that are safe only in the QEMU
// guest. A file with "!guest" has tests that do not depend on the kernel, and so
// run only on the host.
//
// A test calls t.Parallel unless it races a leak or a short timeout, or causes a
// kernel OOM kill. The go command runs those one at a time, before the others.
package e2e

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

var (
	// binDir contains oomshim and the payloads, and is first in PATH.
	binDir = os.Getenv("OOMSHIM_BIN")
	// inGuest is set under emulation, where everything is tens of times slower.
	inGuest = os.Getenv("OOMSHIM_GUEST") != ""
	// useFullCounts is set by make stress.
	useFullCounts = os.Getenv("OOMSHIM_FULL") != ""

	// commandTimeout and conditionTimeout expire only in a test that fails.
	commandTimeout   = selectByMachine(time.Minute, 4*time.Minute)
	conditionTimeout = commandTimeout / 4
)

func TestMain(m *testing.M) {
	if err := runSuite(m); err != nil {
		log.Fatal(err)
	}
}

func runSuite(m *testing.M) error {
	if binDir == "" {
		dir, err := os.MkdirTemp("", "oomshim-bin-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		binDir = dir
		if err := buildBinaries(); err != nil {
			return err
		}
	}
	if err := os.Setenv("PATH", binDir+":"+os.Getenv("PATH")); err != nil {
		return err
	}
	// A make that a test runs is not a sub-make of the one that runs the tests.
	if err := errors.Join(os.Unsetenv("MAKELEVEL"), os.Unsetenv("MAKEFLAGS")); err != nil {
		return err
	}
	// Under nohup or in the background, every shim would inherit SIG_IGN. A handler is reset by exec.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	m.Run()
	return reportSkippedTests()
}

// buildBinaries fills binDir. It installs a copy of oomshim, like the programs
// that the benchmarks compare it with: the page cache has the linker's output in
// smaller folios, which map more slowly.
func buildBinaries() error {
	return runInRepository("sh", "-ec", `
		CGO_ENABLED=0 go build -trimpath -o "$0/linked" .
		install "$0/linked" "$0/oomshim"
		testdata/payloads/build "$0"
		chmod -R a+rX "$0"`, binDir)
}

// runInRepository runs a build command in the root of the checkout.
func runInRepository(argv ...string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = resolveRepoPath(".")
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("run %q: %w\n%s", argv, err, output)
	}
	return nil
}

// resolveRepoPath returns the absolute path of a file in the checkout. In the
// guest, the working directory is the root of the checkout.
func resolveRepoPath(name string) string {
	path, _ := filepath.Abs(selectByMachine("../../", "") + name)
	return path
}

func selectByMachine[T any](host, guest T) T {
	if inGuest {
		return guest
	}
	return host
}

// selectRunCount returns full under make stress, and otherwise short.
func selectRunCount(short, full int) int {
	if useFullCounts {
		return full
	}
	return short
}
