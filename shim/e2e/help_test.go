//go:build !guest

package e2e

import (
	"regexp"
	"strings"
	"testing"
)

func TestHelpStartsWithExamples(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	for _, args := range []string{"", "--help", "run -h", "help run", "status --help", "wait --help", "recover --help", "doctor --help", "completion --help"} {
		help := s.requireOutput(strings.Fields("oomshim " + args)...)
		if index := strings.Index(help, "Examples:"); index < 0 || index > strings.Index(help, "Usage:") {
			t.Errorf("oomshim %s: expected examples before the usage\n%s", args, help)
		}
	}
}

func TestVersionFlagPrintsTheVersion(t *testing.T) {
	t.Parallel()
	output := newSandbox(t, modeSampled).requireOutput("oomshim", "--version")
	if !regexp.MustCompile(`^oomshim (v\d\S+|\(devel\))\n$`).MatchString(output) {
		t.Errorf("unexpected version %q", output)
	}
}

func TestPayloadArgumentsAreNotParsedAsSubcommands(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	for _, line := range []string{"completion bash", "-- help run", "help --help", "status --version -h", "__complete x"} {
		program, args, _ := strings.Cut(strings.TrimPrefix(line, "-- "), " ")
		s.writeExecutable(program, "#!/bin/sh\necho payload \"$@\"\n")
		output := s.requireOutput("sh", "-c", "PATH=$PWD:$PATH oomshim run --enforce sampled -m 1G "+line)
		expectEqual(t, line, output, "payload "+args+"\n")
	}
}

func TestUsageErrorSuggestsTheNearestName(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	for args, expected := range map[string]string{
		"run --mem 1G true":          "the nearest is --memory;",
		"run --memory-limit=1G true": "the nearest is --memory;",
		"run --term_at 1G true":      "the nearest is --term-at;",
		"run -timeout 1 true":        "the nearest is --timeout;",
		"run --memory-req 1G true":   "the nearest is --memory-request;",
		"status --jsno f":            "the nearest is --json",
		"--verison":                  "the nearest is --version",
		"stats":                      "status",
	} {
		c := s.runOomshim(strings.Fields(args)...)
		c.requireExitCode(125)
		expectContains(t, args, c.stderr.String(), expected)
	}
}

func TestCompletionListsValues(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	for line, expected := range map[string]string{
		"run --enforce ": "sampled\n", "run -m ": "unlimited\n", "run --term-s": "--term-signal", "run --cwd ": ":16\n",
		"run -m 1G payl": "payload\n", "wait --timeout ": "30s\n", "status ": ":0\n",
	} {
		expectContains(t, line, s.requireOutput(strings.Split("oomshim __complete "+line, " ")...), expected)
	}
}
