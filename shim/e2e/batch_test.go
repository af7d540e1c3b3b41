//go:build !guest

package e2e

import (
	"encoding/csv"
	"fmt"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// writeMixedBatch fills directory with count statuses of every kind, and one damaged file.
func (s *sandbox) writeMixedBatch(directory string, count int) {
	s.Helper()
	var statuses []string
	for _, file := range s.globFiles(resolveRepoPath("testdata/released/status/*.json")) {
		statuses = append(statuses, s.readFile(file))
	}
	s.makeDirectory(directory, 0o755)
	for index := range count {
		s.writeFile(fmt.Sprintf("%s/%d.json", directory, index), statuses[index%len(statuses)])
	}
	s.writeFile(directory+"/damaged.json", statuses[0][:100])
}

func TestStatusOfADirectoryNamesADamagedFileAndShowsTheRest(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	const statusCount = 100
	s.writeMixedBatch("results", statusCount)
	s.writeFile("results/task.log", "not a status")
	for format, marker := range map[string]string{"table": " results/", "csv": ",results/", "json": `{"version":1,`, "report": ".json:\n"} {
		c := s.runOomshim("status", "--format", format, "results")
		c.requireExitCode(125)
		expectEqual(t, "the statuses in "+format, strings.Count(c.stdout.String(), marker), statusCount)
		expectContains(t, "stderr", c.stderr.String(), "results/damaged.json")
		expectEqual(t, "the lines on stderr", strings.Count(c.stderr.String(), "\n"), 1)
	}
}

func TestStatusSummarizesFinishedAndRunningTasks(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	s.expectFailure("status .", 125, "no status or running task")
	finished := s.runTask("-m", "64M", "--id", "=1+1", "true")
	s.runTask("-m", "64M", "--id", "\x1b[2J", "sh", "-c", "exit 3")
	running := s.startReadyTask("-m", "64M", "payload", "touch=ready", "wait=finish")
	defer running.finish()

	table := s.requireOutput("oomshim", "status", ".")
	expectContains(t, "the table", table, "Failed (3)", `\x1b[2J`, "3 tasks: 1 failed, 1 finished, 1 running")
	expectContains(t, "the table of two files", s.requireOutput("oomshim", "status", finished.statusFile, running.statusFile), "2 tasks: ")

	records, err := csv.NewReader(strings.NewReader(s.requireOutput("oomshim", "status", "--format", "csv", "."))).ReadAll()
	requireNoError(t, err)
	expectEqual(t, "the first columns", fmt.Sprint(records[0][:4], records[1][:4]), "[id state reason exit_code] ['=1+1 TASK_FINISHED  0]")
	for _, column := range records[0] {
		expectContains(t, "docs/operations.md", s.readFile(resolveRepoPath("docs/operations.md")), "`"+column+"`")
	}

	expectEqual(t, "--json of one file", s.requireOutput("oomshim", "status", "--json", finished.statusFile), s.readFile(finished.statusFile))
	lines := s.requireOutput("oomshim", "status", "--json", ".")
	expectEqual(t, "the JSON lines", strings.Count(lines, "\n"), 3)
	expectEqual(t, "the last state", s.decodeLastLine(lines).State, status.Running)
	s.expectFailure("status --format xml .", 125, "report|table|json|csv")
	s.expectFailure("status --json --format csv .", 125, "conflicts")
}

func TestManualPagesCoverTheControlCommandsAndTheFormats(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	requireNoError(t, runInRepository("env", "CGO_ENABLED=0", "go", "run", "-trimpath", "./shim/cli/gendoc", s.dir))
	for page, expected := range map[string]string{
		"man1/oomshim-list.1": "prometheus", "man1/oomshim-stop.1": "--all-users", "man1/oomshim-update.1": "--force",
		"man5/oomshim-status.5": "oom.largest[].rss_bytes", "man5/oomshim-spec.5": "term_stall_for",
	} {
		expectContains(t, page, s.readFile("man/"+page), expected)
	}
}
