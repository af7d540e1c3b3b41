package render

import (
	"encoding/json/v2"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/oomshim/oomshim/shim/status"
)

func fromMiB(n int64) *int64 { return new(n << 20) }

func newOOMStatus() status.Status {
	start := time.Unix(0, 0)
	return status.Status{
		ID: "render-42", State: status.Failed, Reason: new(status.LimitReached), ExitCode: new(137), Command: []string{"./render", "a b"},
		Message: "Reached 231 MiB of its 256 MiB limit.", StartedAt: &status.Time{Time: start}, FinishedAt: &status.Time{Time: start.Add(4 * time.Second)},
		Payload: status.Payload{ExitCode: new(0)},
		Memory: status.Memory{
			LimitBytes: fromMiB(256), TermAtBytes: fromMiB(230), PeakUnreclaimableBytes: fromMiB(231),
			History: &status.History{IntervalSeconds: 1, Bytes: []int64{*fromMiB(20), *fromMiB(90), *fromMiB(160), *fromMiB(231)}},
		},
		OOM: &status.OOM{
			Breakdown: status.Breakdown{AnonBytes: fromMiB(31), ShmemBytes: fromMiB(200), SwapBytes: fromMiB(0)},
			Largest:   []status.Process{{PID: 7, Name: "render", RSSBytes: *fromMiB(30)}}, Advice: "Write them to a disk.",
		},
		Termination: &status.Termination{Signal: "SIGTERM", GraceSeconds: 8, SignalSeconds: 3.7, ExitSeconds: new(4.0)},
	}
}

func TestReportOfOOMTermination(t *testing.T) {
	const expected = `* Out of memory  exit 137, ran 4 s, task render-42
  $ ./render 'a b'
  Reached 231 MiB of its 256 MiB limit.

   256 MiB +===================================== limit
   230 MiB +----------------------------######### threshold
           |                            #########
           |                   :::::::::#########
           |                   ##################
           |          :::::::::##################
           |          ###########################
           |::::::::::###########################
         0 +-------------------------------------
           0                                  4 s

  Memory    peak 231 MiB, threshold 230 MiB, limit 256 MiB

  Usage      200 MiB  tmpfs, shared  ######################
              31 MiB  heap           ###

  Largest     30 MiB  render  pid 7

  Timeline     3.7 s  SIGTERM, with 8 s to exit
              +0.3 s  all exited; main process exit code 0

  Try next  Write them to a disk.
`
	if actual := FormatReport(newOOMStatus(), Terminal{columns: 60, ascii: true}); actual != expected {
		t.Errorf("actual:\n%s\nexpected:\n%s", actual, expected)
	}
}

var colorSequence = regexp.MustCompile("\x1b\\[(0|1|2|(1;)?3[12356])m")

// assertFitsAndIsEscaped checks that a report fits, and has no control character but color sequences.
func assertFitsAndIsEscaped(t *testing.T, s status.Status, columns int) {
	t.Helper()
	text := colorSequence.ReplaceAllString(FormatReport(s, Terminal{columns: columns, color: true}), "")
	if text != FormatReport(s, Terminal{columns: columns}) {
		t.Errorf("color changes the text:\n%s", text)
	}
	for line := range strings.SplitSeq(text, "\n") {
		if displayWidth(line) >= columns || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			t.Errorf("at %d columns: %q", columns, line)
		}
	}
}

func TestReportEscapesUsersTextAndFitsEveryWidth(t *testing.T) {
	hostile := "\x1b[31m\x1b]0;title\a\r\n\u009b2J\u202e\xff" + strings.Repeat("漢", 50)
	s := newOOMStatus()
	s.ID, s.Message, s.Command, s.Data = hostile, hostile, []string{hostile}, &status.Data{Path: hostile}
	s.OOM.Advice, s.OOM.Largest[0].Name, s.Termination.Signal, s.Payload.Signal = hostile, hostile, hostile, &hostile
	for columns := minWidth; columns <= 100; columns++ {
		assertFitsAndIsEscaped(t, s, columns)
	}
}

func TestNarrowReportOmitsNoValue(t *testing.T) {
	actual := strings.Join(strings.Fields(FormatReport(newOOMStatus(), Terminal{columns: 30})), " ")
	for _, expected := range []string{"exit 137", "━━ limit ╌╌ threshold", "200 MiB tmpfs, shared", "30 MiB render", "with 8 s to exit", "exit code 0", "to a disk."} {
		if !strings.Contains(actual, expected) {
			t.Errorf("%q is missing from %s", expected, actual)
		}
	}
}

func TestReportShowsGraceMemoryAboveTheLimit(t *testing.T) {
	s := newOOMStatus()
	s.Memory.GraceMemoryBytes = fromMiB(128)
	if unused := FormatReport(s, Terminal{}); !strings.Contains(unused, "grace memory 128 MiB") || strings.Contains(unused, "+ grace") {
		t.Errorf("unused grace memory must be listed, and not drawn:\n%s", unused)
	}
	s.Memory.History.Bytes[3] = *fromMiB(320)
	s.Termination.GraceMemoryUsedBytes = *fromMiB(64)
	s.Termination.ThrottledSeconds = 0.2
	actual := FormatReport(s, Terminal{columns: 60, ascii: true})
	for _, expected := range []string{`
   384 MiB +~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~ + grace
   320 MiB +                            .........
   256 MiB +============================######### limit
   230 MiB +----------------------------######### threshold
`, "threads throttled for 0.2 s", "used 64 MiB of grace memory"} {
		if !strings.Contains(actual, expected) {
			t.Errorf("%q is missing from:\n%s", expected, actual)
		}
	}
	for columns := minWidth; columns <= defaultWidth; columns++ {
		assertFitsAndIsEscaped(t, s, columns)
	}
}

func TestReportListsVictims(t *testing.T) {
	s := status.Status{State: status.Finished, VictimCount: 7, Victims: []status.Victim{
		{PID: 11, Name: "worker", RSSBytes: *fromMiB(200), AtSeconds: 2.5, Graceful: true},
		{PID: 12, Name: "\x1b[2J", RSSBytes: *fromMiB(210), AtSeconds: 9},
	}}
	_, actual, _ := strings.Cut(FormatReport(s, Terminal{}), "Victims")
	assertEqualText(t, actual, `      2.5 s  worker, pid 11, at 200 MiB; exited gracefully
                 9 s  \x1b[2J, pid 12, at 210 MiB
            5 not listed, of 7 in total
`)
	assertFitsAndIsEscaped(t, s, minWidth)
}

func TestCloseGridlinesAreBothDrawn(t *testing.T) {
	s := newOOMStatus()
	s.Memory.TermAtBytes = fromMiB(255)
	if actual := FormatReport(s, Terminal{}); !strings.Contains(actual, "256 MiB ┤") || !strings.Contains(actual, "255 MiB ┤") {
		t.Errorf("a gridline is missing:\n%s", actual)
	}
}

func TestResampleKeepsEveryPeak(t *testing.T) {
	for index := range 64 {
		samples := make([]int64, 64)
		samples[index] = 1
		for n := 1; n < 80; n++ {
			if actual := resampleMax(samples, n); len(actual) != n || slices.Max(actual) != 1 {
				t.Fatalf("the peak at index %d is lost in %d columns", index, n)
			}
		}
	}
}

func TestRawTerminalGetsCarriageReturns(t *testing.T) {
	if actual := FormatReport(newOOMStatus(), Terminal{raw: true}); strings.Count(actual, "\r\n") != strings.Count(actual, "\n") {
		t.Errorf("a line has no carriage return: %q", actual)
	}
}

func FuzzReportOfAnyStoredStatus(f *testing.F) {
	extreme := newOOMStatus()
	extreme.Memory.History.Bytes, extreme.Memory.SufficientLimitBytes = []int64{math.MinInt64, math.MaxInt64, 0}, new(int64(math.MaxInt64))
	f.Add(extreme.MarshalLine())
	for _, seed := range []string{
		`{}`, `{"oom":{},"ending":{},"data":{},"hook":{},"memory":{"history":{}},"reason":"NEW","state":"NEW"}`,
		`{"memory":{"limit_bytes":0,"term_at_bytes":-1,"history":{"bytes":[0,0]}}}`,
		`{"memory":{"limit_bytes":1,"term_at_bytes":2,"history":{"interval_seconds":1e308,"bytes":[-4,9000]}}}`,
		`{"memory":{"sufficient_limit_bytes":5,"parent_limit_bytes":3},"oom":{"breakdown":{"anon_bytes":-1},"largest":[{"rss_bytes":-9}]}}`,
		`{"ending":{"signal_seconds":-1e308,"gone_seconds":1e308,"kill_seconds":-1},"started_at":"9999-01-01T00:00:00Z","finished_at":"0001-01-01T00:00:00Z"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var s status.Status
		if json.Unmarshal(data, &s) == nil {
			assertFitsAndIsEscaped(t, s, minWidth)
			assertFitsAndIsEscaped(t, s, defaultWidth)
		}
	})
}
