//go:build !guest

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// sizingJob is a real program's run on the files of writeSizingInputs.
type sizingJob struct{ name, script string }

const pandasJob = `/usr/bin/python3 -c "import pandas; t = pandas.read_csv('rows.csv', header=None); print(len(t.merge(t, on=0).groupby('1_x').size()))"`

// The first shortSizingJobCount jobs are those of the test.
const shortSizingJobCount = 2

var sizingJobs = []sizingJob{
	{"pandas", pandasJob},
	{"sqlite3 import", `sqlite3 :memory: 'create table t(a,b,c)' '.import --csv rows.csv t' 'select count(*) from (select c, count(*) from t group by c)'`},
	{"sort", "sort -S 1G -t, -k3 rows.csv >out"},
	{"sort with temporary files", "sort -S 16M -T . -n rows.csv >out"},
	{"xz", "head -c 1500k rows.csv | xz -9 >out"},
	{"xz, two threads", "head -c 5M rows.csv | xz -2 -T2 --block-size=1M >out"},
	{"zstd", "zstd -qf -9 --long=27 rows.csv -o out"},
	{"gzip", "gzip -3 <rows.csv >out"},
	{"g++", "g++ -O1 -c unit.cpp -o out"},
	{"awk", `awk -F, '{ seen[$3] = $1 } END { print length(seen) }' rows.csv`},
	{"perl", `perl -F, -ane '$seen{$F[2]} = $F[0]' rows.csv`},
	{"jq", `head -n 150000 rows.csv | jq -Rn '[inputs | split(",")] | length'`},
	{"python json", `python3 -c "import json; print(len(json.loads(json.dumps([line.split(',') for line in open('rows.csv')]))))"`},
	{"python spike", `python3 -c "import time; time.sleep(0.5); b'x' * (60 << 20); time.sleep(0.1)"`},
	{"numpy", `/usr/bin/python3 -c "import numpy; print(numpy.sort(numpy.random.default_rng(1).random(5_000_000))[0])"`},
	{"node", `node -e "console.log(new Map(require('fs').readFileSync('rows.csv', 'utf8').split('\n').map(line => [line, 1])).size)"`},
	{"javac", "javac -d classes Unit.java"},
	{"git", "rm -rf repo; git init -q repo; git -C repo hash-object -w ../rows.csv"},
	{"sqlite3 file", `rm -f db; sqlite3 db 'pragma synchronous=off' 'create table t(a,b,c)' '.import --csv rows.csv t' 'select count(distinct c) from t'`},
	{"pipeline", "cut -d, -f3 rows.csv | sort | uniq -c | sort -n | tail -1"},
}

func (s *sandbox) writeSizingInputs() {
	s.Helper()
	skipUnlessInstalled(s, "sqlite3", "/usr/bin/python3")
	var rows strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	for index := range 400_000 {
		fmt.Fprintf(&rows, "%d,%d,%x%x\n", index, random.IntN(1000), random.Uint64(), random.Uint64())
	}
	s.writeFile("rows.csv", rows.String())
	s.writeFile("unit.cpp", "#include <iostream>\n#include <map>\nint main() { std::map<std::string, int> m{{\"a\", 1}}; std::cout << m.size(); }\n")
	s.writeFile("Unit.java", "class Unit { Object list = java.util.stream.Stream.of(1).map(n -> n + 1).toList(); }\n")
}

func (s *sandbox) runSizingJob(job sizingJob, limit string, flags ...string) status.Status {
	s.Helper()
	s.removeFiles("out") // ext4 flushes a file that replaces another's content
	return s.runTask(slices.Concat(flags, []string{"-m", limit, "sh", "-c", job.script})...).status
}

func TestRerunAtTheSufficientLimitFinishes(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.writeSizingInputs()
	for _, job := range sizingJobs[:shortSizingJobCount] {
		measured := s.runSizingJob(job, "unlimited").Memory
		limit := requireNonNil(t, job.name+": sufficient_limit_bytes", measured.SufficientLimitBytes)
		expectMiB(t, job.name+": sufficient_limit_bytes", &limit, 0, 1.3*float64(*measured.PeakUnreclaimableBytes>>20)+64)
		for range 2 {
			if rerun := s.runSizingJob(job, fmt.Sprint(limit)); rerun.State != status.Finished {
				t.Errorf("%s at %d bytes: %s", job.name, limit, rerun.Message)
			}
		}
	}
}

func TestSufficientLimitHoldsTheFilesThatATaskRereads(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	const script = "dd if=/dev/zero of=big bs=1M count=48 conv=fsync status=none; "
	measured := s.runTask("-m", "unlimited", "sh", "-c", script+"for i in 1 2 3 4; do cat big >/dev/null; done; sleep 0.1")
	expectMiB(t, "sufficient_limit_bytes", measured.status.Memory.SufficientLimitBytes, 48, 80)
	measured = s.runTask("-m", "unlimited", "sh", "-c", "rm big; "+script+"cat big >/dev/null; rm big")
	expectMiB(t, "sufficient_limit_bytes with a temporary file", measured.status.Memory.SufficientLimitBytes, 48, 80)
}

func TestTimeoutOfAThrashingTaskSaysThatItWaitedForMemory(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.requireOutput("dd", "if=/dev/zero", "of=big", "bs=1M", "count=32", "conv=fsync", "status=none")
	s.requireOutput("dd", "if=big", "iflag=nocache", "count=0", "status=none")
	task := s.runTask("-m", "24M", "--timeout", "1.5s", "payload", "reread=big", "sleep=1m")
	task.requireResult(status.Failed, status.TimedOut, 124)
	expectContains(t, "message", task.status.Message, "waited for memory")
}

func TestTaskThatIsCutOffGetsNoRecommendation(t *testing.T) {
	t.Parallel()
	task := newSandbox(t, modeCgroup).runTask("-m", "unlimited", "-v", "--timeout", "0.1", "sleep", "60")
	task.requireResult(status.Failed, status.TimedOut, 124)
	expectEqual(t, "sufficient_limit_bytes", task.status.Memory.SufficientLimitBytes, nil)
	expectNotContains(t, "stderr", task.stderr.String(), "--memory", "waited for memory")
}

func TestVerboseReportGivesTimesAndThePeak(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	args := []string{"-m", "128M", "-v", "payload", "alloc=20", "sleep=50ms"}
	piped := s.runTask(args...)
	wall := fmt.Sprintf("wall %.3f s", requireNonNil(t, "duration_seconds", piped.status.DurationSeconds))
	expectContains(t, "stderr", piped.stderr.String(), wall, fmt.Sprintf("user %.3f s", *piped.status.CPU.UserSeconds), "system ", "peak 2")
	expectContains(t, "the report", s.newTask(args...).runOnTerminal(80), "wall ", "user ", "system ", "peak 2")
}
