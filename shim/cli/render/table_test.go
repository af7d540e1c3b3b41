package render

import (
	"encoding/csv"
	"encoding/json/v2"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/oomshim/oomshim/shim/batch"
	"github.com/oomshim/oomshim/shim/control"
	"github.com/oomshim/oomshim/shim/status"
)

const hostileText = "=1+1\x1b[2J\"\\\n\u009b\xff漢字"

var testNow = time.Unix(30, 0)

func newRunningStatus(id string) status.Status {
	return status.Status{
		ID: id, State: status.Running, Command: []string{"sleep", id}, StartedAt: &status.Time{Time: time.Unix(0, 0)},
		Memory: status.Memory{UsageBytes: fromMiB(12), PeakUnreclaimableBytes: fromMiB(20), LimitBytes: fromMiB(128), ParentLimitBytes: fromMiB(64)},
		CPU:    status.CPU{UserSeconds: new(1.5), SystemSeconds: new(0.5)},
	}
}

func newMixedBatch() []batch.Entry {
	finished := newOOMStatus()
	finished.ID, finished.State, finished.Reason, finished.ExitCode, finished.OOM = "ok", status.Finished, nil, new(0), nil
	finished.Memory.SufficientLimitBytes = fromMiB(257)
	return []batch.Entry{
		{Path: "1.json", Status: newOOMStatus()}, {Path: "2.json", Status: finished}, {Path: "3.json", Status: finished},
		{Path: "4.json", Status: newRunningStatus("slow")},
		{Path: "5.json", Status: status.Status{ID: "bad", State: status.Error, Reason: new(status.Invalid), ExitCode: new(125)}},
		{Path: "7.json", Status: status.Status{ID: "error", State: status.Failed, ExitCode: new(3)}},
	}
}

func assertEqualText(t *testing.T, actual, expected string) {
	t.Helper()
	if actual != expected {
		t.Errorf("actual:\n%s\nexpected:\n%s", actual, expected)
	}
}

func assertNoControlChars(t *testing.T, output string) {
	t.Helper()
	if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
		t.Errorf("control character in %q", output)
	}
}

func TestSummaryOfMixedBatch(t *testing.T) {
	assertEqualText(t, FormatSummary(newMixedBatch(), testNow, Terminal{}), `ID         OUTCOME           DURATION     PEAK    LIMIT  SUFFICIENT  FILE
render-42  Out of memory          4 s  231 MiB  256 MiB           -  1.json
ok         Finished               4 s  231 MiB  256 MiB     257 MiB  2.json
ok         Finished               4 s  231 MiB  256 MiB     257 MiB  3.json
slow       Running               30 s   20 MiB   64 MiB           -  4.json
bad        Invalid settings         -        -        -           -  5.json
error      Failed (3)               -        -        -           -  7.json

6 tasks: 2 finished, 1 failed, 1 invalid settings, 1 out of memory, 1 running
Total duration 42 s, highest peak 231 MiB, highest sufficient limit 257 MiB
`)
}

func TestTaskTable(t *testing.T) {
	tasks := []control.Task{{Status: newRunningStatus("a b"), UID: 1000}, {Status: status.Status{ID: "unknown"}}}
	assertEqualText(t, FormatTaskTable(tasks, true, testNow, Terminal{}), `ID        UID   AGE   USAGE   LIMIT  CPU  COMMAND
a b      1000  30 s  12 MiB  64 MiB  2 s  sleep 'a b'
unknown     0     -       -       -    -
`)
}

func TestTablesEscapeTextAndFitEveryWidth(t *testing.T) {
	long := strings.Repeat(hostileText, 10)
	entries := append(newMixedBatch(), batch.Entry{Path: long + "/6.json", Status: newRunningStatus(long)})
	tasks := []control.Task{{Status: newRunningStatus(long)}, {Status: newRunningStatus("a")}}
	for columns := minWidth; columns <= 200; columns++ {
		terminal := Terminal{columns: columns}
		summary := FormatSummary(entries, testNow, terminal)
		output := summary + FormatTaskTable(tasks, true, testNow, terminal)
		assertNoControlChars(t, output)
		for line := range strings.SplitSeq(output, "\n") {
			if displayWidth(line) >= columns {
				t.Errorf("at %d columns: %q", columns, line)
			}
		}
		if columns >= 80 && !strings.Contains(summary, "6.json\n") {
			t.Errorf("at %d columns, the file name is truncated:\n%s", columns, summary)
		}
	}
	if piped := FormatSummary(entries, testNow, Terminal{}); strings.Count(piped, EscapeControlChars(long)) != 2 {
		t.Errorf("a pipe does not get the complete id and path:\n%s", piped)
	}
}

func TestCSVContainsNoFormula(t *testing.T) {
	for id, expected := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@a": "'@a", "\n =1": "'\n =1", "\t=1": `\t=1`, "\r=1": `\r=1`,
		"a,\"b\"\nc=1": "a,\"b\"\nc=1", "\x1b[2J": `\x1b[2J`, "": "",
	} {
		s := status.Status{ID: id, State: status.State(id), Message: id}
		records, err := csv.NewReader(strings.NewReader(FormatCSV([]batch.Entry{{Path: id, Status: s}}, testNow))).ReadAll()
		if err != nil || len(records) != 2 {
			t.Fatalf("id %q: records %q, error %v", id, records, err)
		}
		for i, name := range records[0] {
			if isText := name == "id" || name == "state" || name == "message" || name == "status_path"; isText && records[1][i] != expected {
				t.Errorf("%s %q is written as %q, expected %q", name, id, records[1][i], expected)
			}
		}
	}
}

func TestCSVOfOOMTermination(t *testing.T) {
	header, record, _ := strings.Cut(FormatCSV(newMixedBatch()[:1], testNow), "\n")
	if !strings.HasPrefix(header, "id,state,reason,exit_code,") {
		t.Errorf("header %q", header)
	}
	assertEqualText(t, record, "render-42,TASK_FAILED,REASON_CONTAINER_LIMITATION_MEMORY,137,1970-01-01T00:00:00.000Z,1970-01-01T00:00:04.000Z,"+
		"4,,268435456,,,242221056,,,,false,,,./render 'a b',Reached 231 MiB of its 256 MiB limit.,1.json,0\n")
}

func TestTaskLinesAddKeysToTheStatus(t *testing.T) {
	output := FormatTaskLines([]control.Task{{Status: newRunningStatus(hostileText), StatusPath: "/\u009b\n", ShimPID: 7}, {Status: newRunningStatus("b")}})
	assertNoControlChars(t, output)
	first, second, _ := strings.Cut(output, "\n")
	var decoded struct {
		State      status.State `json:"state"`
		ShimPID    int          `json:"shim_pid"`
		StatusPath string       `json:"status_path"`
	}
	if err := json.Unmarshal([]byte(first), &decoded); err != nil || decoded.State != status.Running || decoded.ShimPID != 7 || decoded.StatusPath != "/\u009b\n" {
		t.Errorf("%s decodes to %+v, error %v", first, decoded, err)
	}
	if !strings.HasSuffix(second, `,"shim_pid":null,"uid":0,"status_path":null}`+"\n") {
		t.Errorf("unknown values are not null in %s", second)
	}
}

func TestMetricsEscapeLabelsAndOmitUnknownValues(t *testing.T) {
	output := FormatMetrics([]control.Task{{Status: newRunningStatus(hostileText), RunID: "1f", UID: 5}}, 2)
	assertNoControlChars(t, output)
	const labels = `{id="=1+1\\x1b[2J\"\\\n\\u009b` + "\ufffd" + `漢字",run_id="1f",uid="5"}`
	for _, expected := range []string{
		"oomshim_running_tasks 1", "oomshim_unresponsive_shims 2", "oomshim_task_cpu_seconds_total" + labels + " 2",
		"oomshim_task_memory_usage_bytes" + labels + " 12582912", "oomshim_task_memory_limit_bytes" + labels + " 67108864",
	} {
		if !strings.Contains(output, "\n"+expected+"\n") {
			t.Errorf("%q is missing from:\n%s", expected, output)
		}
	}
	if strings.Contains(output, "oomshim_task_memory_request_bytes{") {
		t.Errorf("an unknown value has a sample:\n%s", output)
	}
}
