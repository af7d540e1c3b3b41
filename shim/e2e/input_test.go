//go:build !guest

package e2e

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"

	"github.com/oomshim/oomshim/shim/status"
)

func TestSpecWithBOMAndCRLFRunsFromAFileAndFromStdin(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	spec := strings.ReplaceAll(s.readFile(resolveRepoPath("testdata/specs/report.json")), "\n", "\r\n")
	s.writeFile("spec.json", "\ufeff"+spec)
	fromFile := s.newTask("--spec", "spec.json")
	utf16Spec, err := textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().String(spec)
	requireNoError(t, err)
	fromStdin := s.newTask("--spec", "-")
	fromStdin.cmd.Stdin = strings.NewReader(utf16Spec)
	for _, task := range []*command{fromFile, fromStdin} {
		task.run().requireSuccess()
		expectEqual(t, "stdout", task.stdout.String(), "built for Zürich\n")
		expectMiB(t, "limit_bytes", task.status.Memory.LimitBytes, 1536, 1536)
	}
}

func TestInvalidSettingsRunNothingAndAreReportedInTheStatus(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	task := s.runTask("-m", "512", "touch", "ran")
	task.requireResult(status.Error, status.Invalid, 125)
	expectContains(t, "message", task.status.Message, "did you mean 512M?")
	for members, expected := range map[string]string{`"memroy": "1G"`: `"memory"`, `"memory": "1G", "memory": "2G"`: "duplicate", `"memory": "1G",`: "line 1"} {
		s.writeFile("spec.json", `{"status": "status.json", "command": ["touch", "ran"], `+members+"}")
		task = s.runScript("oomshim run --spec spec.json")
		task.requireResult(status.Error, status.Invalid, 125)
		expectContains(t, "message", task.status.Message, expected)
	}
	s.expectNoFile("ran")
}

func TestControlCharactersAndInvalidUTF8AreEscaped(t *testing.T) {
	t.Parallel()
	const unsafeText = "../\n\x1b[2J\u009b\xff"
	s := newSandbox(t, modeCgroup)
	// The shell renames itself, and then becomes the largest process.
	task := s.runTask("-v", "-m", "64M", "--term-at", "8M", "--id", unsafeText, "sh", "-c",
		`printf %s "$0" >/proc/$$/comm; x=x; for i in $(seq 23); do x=$x$x; done; while :; do sleep 1; done`, unsafeText)
	task.requireResult(status.Failed, status.LimitReached, 137)
	expected := strings.ToValidUTF8(unsafeText, "\ufffd")
	expectEqual(t, "id", task.status.ID, expected)
	expectEqual(t, "the last argument", task.status.Command[3], expected)
	expectContains(t, "the largest process", task.status.OOM.Largest[0].Name, "[2J")
	for _, text := range []string{task.stderr.String(), s.readFile(task.statusFile), s.requireOutput("oomshim", "status", task.statusFile)} {
		if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Errorf("output has invalid UTF-8 or a control character: %q", text)
		}
	}
}

func TestMegabyteCommandLineIsTruncatedInTheStatus(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	args := slices.Repeat([]string{strings.Repeat("\x01", 1<<10)}, 1<<10)
	task := s.runTask(append([]string{"-m", "64M", "true"}, args...)...)
	task.requireSuccess()
	expectEqual(t, "truncated", task.status.Truncated, true)
	if size := len(s.readFile(task.statusFile)); size > 16<<10 {
		t.Errorf("the status has %d bytes, expected at most 16 KiB", size)
	}
}

func TestEnvironmentValuesAreNeverReported(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	failed := s.runTask("-v", "-m", "64M", "--env", "KEY=hunter2", "false")
	failed.requireResult(status.Failed, "", 1)
	invalid := s.runTask("-v", "-m", "64M", "--env", "=hunter2", "true")
	invalid.requireResult(status.Error, status.Invalid, 125)
	for _, task := range []*command{failed, invalid} {
		expectNotContains(t, "the status", s.readFile(task.statusFile), "hunter2")
		expectNotContains(t, "stderr", task.stderr.String(), "hunter2")
	}
}

func TestMesosExecutorIsLimitedByItsTasks(t *testing.T) {
	for file, limitMiB := range map[string]float64{"mesos-executor.json": 128, "mesos-group.json": 192} {
		t.Run(file, func(t *testing.T) {
			task := newSandbox(t, modeCgroup).runTask("--mesos", resolveRepoPath("testdata/specs/"+file))
			task.requireResult(status.Failed, status.LimitReached, 137)
			expectMiB(t, "limit_bytes", task.status.Memory.LimitBytes, limitMiB, limitMiB)
			expectMiB(t, "peak_bytes", task.status.Memory.PeakBytes, limitMiB*0.8, limitMiB+1)
		})
	}
}
