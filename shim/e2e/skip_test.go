package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
)

var skippedTests = struct {
	sync.Mutex
	byReason map[string][]string
}{byReason: map[string][]string{}}

// skipUnless skips a test that this machine cannot run; in CI it fails the test.
// The condition must never come from the code under test.
func skipUnless(t testing.TB, condition bool, reason string) {
	t.Helper()
	if condition {
		return
	}
	if os.Getenv("CI") != "" {
		t.Fatal("cannot skip in CI: " + reason)
	}
	skippedTests.Lock()
	defer skippedTests.Unlock()
	name, _, _ := strings.Cut(t.Name(), "/")
	if !slices.Contains(skippedTests.byReason[reason], name) {
		skippedTests.byReason[reason] = append(skippedTests.byReason[reason], name)
	}
	t.Skip(reason)
}

func skipUnlessInstalled(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		_, err := exec.LookPath(program)
		skipUnless(t, err == nil, program+" is not installed")
	}
}

func skipUnlessRoot(t testing.TB) {
	t.Helper()
	skipUnless(t, os.Geteuid() == 0, "root is required")
}

// reportSkippedTests also writes to the file $OOMSHIM_SKIPPED, which make test
// prints, because go test hides the output of a package that passes.
func reportSkippedTests() error {
	var report strings.Builder
	for _, reason := range slices.Sorted(maps.Keys(skippedTests.byReason)) {
		names := strings.Join(skippedTests.byReason[reason], "\n  ")
		fmt.Fprintf(&report, "Skipped, in full or in part, because %s:\n  %s\n", reason, names)
	}
	fmt.Print(report.String())
	if file := os.Getenv("OOMSHIM_SKIPPED"); file != "" {
		return os.WriteFile(file, []byte(report.String()), 0o644)
	}
	return nil
}
