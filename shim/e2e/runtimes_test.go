//go:build !guest

package e2e

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// newRuntimeRecipe returns the command under a heading of docs/runtimes.md, with args for its program.
func (s *sandbox) newRuntimeRecipe(heading, args string) *command {
	s.Helper()
	blocks := s.readCodeBlocks("runtimes.md", heading)
	return s.newScript("exec " + strings.TrimSpace(blocks[len(blocks)-1]) + " " + args)
}

// requireDiagnosis checks that the --on-threshold command succeeded, and that a graceful shutdown followed.
func (c *command) requireDiagnosis() {
	c.Helper()
	c.requireLimitOOM(status.ByThreshold, true)
	if hook := c.status.ThresholdHook; hook == nil || hook.ExitCode == nil || *hook.ExitCode != 0 {
		c.Fatalf("expected threshold_hook.exit_code 0\n%s", c)
	}
}

// expectHeapDump parses the records of an HPROF file, which must end exactly with its last one.
func (s *sandbox) expectHeapDump(name string, minMiB int) {
	s.Helper()
	const magic, headerBytes, recordHeaderBytes, segmentTag, endTag = "JAVA PROFILE 1.0.2\x00", 31, 9, 0x1c, 0x2c
	data := []byte(s.readFile(name))
	if !bytes.HasPrefix(data, []byte(magic)) {
		s.Fatalf("%s starts with %.32q", name, data)
	}
	offset, heapBytes, lastTag := headerBytes, 0, byte(0)
	for offset+recordHeaderBytes <= len(data) {
		length := int(binary.BigEndian.Uint32(data[offset+5:]))
		lastTag = data[offset]
		if lastTag == segmentTag {
			heapBytes += length
		}
		offset += recordHeaderBytes + length
	}
	if offset != len(data) || lastTag != endTag || heapBytes < minMiB<<20 {
		s.Errorf("%s: the records end at byte %d of %d with tag %#x, and have %d bytes of heap", name, offset, len(data), lastTag, heapBytes)
	}
}

// expectCoreDump checks that the one core file has at least minMiB of memory.
func (s *sandbox) expectCoreDump(minMiB uint64) {
	s.Helper()
	files := s.globFiles("core.*")
	if len(files) != 1 {
		s.Fatalf("core files: %q, expected one", files)
	}
	core, err := elf.Open(files[0])
	requireNoError(s, err)
	defer core.Close()
	var loadedBytes uint64
	for _, segment := range core.Progs {
		loadedBytes += segment.Filesz
	}
	if core.Type != elf.ET_CORE || loadedBytes < minMiB<<20 {
		s.Errorf("%s has type %s and %d bytes of memory", files[0], core.Type, loadedBytes)
	}
}

func TestRuntimeJVMDumpsItsHeapAndRunsItsHook(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.prepareJava()
	skipUnlessInstalled(t, "jar", "jcmd")
	s.requireOutput("jar", "--create", "--file", "app.jar", "--main-class", "Leak", "-C", binDir, "Leak.class")
	s.newRuntimeRecipe("JVM", "20 1024 done").run().requireDiagnosis()
	s.expectHeapDump("heap.hprof", 64)
	s.expectCleanupCompleted()
}

func TestRuntimeJVMDumpsItsHeapUnderAnInheritedLimit(t *testing.T) {
	s := newSandbox(t, modeInherited)
	s.prepareJava()
	skipUnlessInstalled(t, "jcmd")
	s.runTask("-m", "320M", "--term-at", "50%", "--on-threshold", "jcmd $OOMSHIM_PID GC.heap_dump heap.hprof",
		"java", "-Xms8m", "-Xmx2g", "-cp", binDir, "Leak", "20", "1024", "done").requireDiagnosis()
	s.expectHeapDump("heap.hprof", 16)
	s.expectCleanupCompleted()
}

func TestRuntimeNodeWritesAReport(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	skipUnlessInstalled(t, "node")
	s.writeFile("app.js", s.readFile(filepath.Join(binDir, "leak.js")))
	task := s.newRuntimeRecipe("Node.js", "1024 done").run()
	task.requireDiagnosis()
	report := decodeJSON[struct {
		Header struct {
			PID int `json:"processId"`
		} `json:"header"`
	}](t, s.readFile("report.json"))
	expectEqual(t, "the report's pid", report.Header.PID, *task.status.Payload.PID)
	s.expectCleanupCompleted()
}

func TestRuntimePythonNamesTheLeakingLine(t *testing.T) {
	runInModes(t, []mode{modeCgroup, modeInherited}, func(s *sandbox) {
		skipUnlessInstalled(s, "python3")
		if s.mode.isInherited() {
			s.setMemoryLimit("256M")
		}
		preamble := s.readCodeBlocks("runtimes.md", "Python")[0]
		s.writeFile("app.py", preamble+"def fill_cache():\n    return [b'x' * 65536 for _ in range(8192)]\nfill_cache()\n")
		task := s.newRuntimeRecipe("Python", "").run()
		task.requireDiagnosis()
		expectContains(s, "stderr", task.stderr.String(), fmt.Sprintf(`app.py", line %d in fill_cache`, strings.Count(preamble, "\n")+2))
	})
}

func TestRuntimeGoWritesAHeapProfile(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	requireNoError(t, runInRepository("go", "build", "-o", s.resolvePath("app"), "./testdata/payloads/profiled"))
	s.newRuntimeRecipe("Go", "").run().requireDiagnosis()
	reader, err := gzip.NewReader(strings.NewReader(s.readFile("heap.pprof")))
	requireNoError(t, err)
	profile, err := io.ReadAll(reader)
	requireNoError(t, err)
	expectContains(t, "the profile", string(profile), "main.leakBuffers")
	s.expectCleanupCompleted()
}

// fillRedis waits for the server at redis.sock, and starts a client that stores up to 512 MiB in it.
func (s *sandbox) fillRedis() *command {
	s.Helper()
	s.waitForFile("redis.sock")
	return s.newCommand("redis-benchmark", "-s", "redis.sock", "-t", "set", "-c", "1", "-d", "65536", "-n", "8192", "-r", "100000000", "-q").start()
}

func TestRuntimeRedisReportsAndSaves(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	skipUnlessInstalled(t, "redis-server", "redis-cli", "redis-benchmark", "redis-check-rdb")
	server := s.newRuntimeRecipe("Redis", "").start()
	s.fillRedis().wait()
	server.wait()
	server.requireDiagnosis()
	expectContains(t, "memory.txt", s.readFile("memory.txt"), "used_memory_dataset:")
	expectContains(t, "redis-check-rdb", s.requireOutput("redis-check-rdb", "dump.rdb"), "RDB looks OK")
}

func TestRuntimePostgreSQLLogsItsMemoryAndShutsDown(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	servers := s.globFiles("/usr/lib/postgresql/*/bin/postgres")
	skipUnless(t, len(servers) > 0, "postgresql is not installed")
	skipUnlessRoot(t)
	const asNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups "
	s.env = append(s.env, "PGUSER=nobody", "POSTGRES_BIN="+filepath.Dir(servers[0]))
	const setPath = `PATH=$POSTGRES_BIN:$PATH; `
	s.runScript(setPath + asNobody + "initdb --no-sync --locale=C data").requireExitCode(0)
	recipe := s.readCodeBlocks("runtimes.md", "PostgreSQL")[0]
	server := s.newScript(setPath + strings.Replace(recipe, "oomshim run", "exec oomshim run --user nobody", 1)).start()
	waitUntil(t, "the server is ready", func() bool { return strings.Contains(s.readFile("data/postmaster.pid"), "ready") })
	s.runScript(setPath + `psql -h "$PWD" -d postgres -c "SELECT cardinality(array_agg(repeat(i::text, 100))) FROM (SELECT generate_series(1, 1000000) i) s"`)
	server.wait()
	server.requireDiagnosis()
	expectContains(t, "the server's log", server.stderr.String(), "logging memory contexts of PID", "Grand total", "database system is shut down")
}

func TestRuntimeCProgramDumpsCore(t *testing.T) {
	runInModes(t, []mode{modeCgroup, modeSampled}, func(s *sandbox) {
		skipUnlessInstalled(s, "leak", "gcore")
		recipe := strings.TrimSpace(s.readCodeBlocks("runtimes.md", "C, C++ and Rust")[0])
		if s.mode == modeSampled {
			recipe = strings.Replace(recipe, "oomshim run", "oomshim run --enforce sampled", 1)
		}
		s.writeExecutable("app", "#!/bin/sh\nexec leak threads 1 512 done\n")
		s.runScript(recipe).requireDiagnosis()
		s.expectCoreDump(200)
		s.expectCleanupCompleted()
	})
}

func TestRuntimeThatFailsAtItsOwnHeapLimitGetsAHint(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.prepareJava()
	skipUnlessInstalled(t, "node")
	for _, test := range []struct {
		argv      []string
		log, hint string
	}{
		{[]string{"node", "-e", "const kept = []; while (kept.length < 2000) kept.push(new Array(65536).fill(0.5))"}, "heap out of memory", "--max-old-space-size"},
		{[]string{"java", "-cp", binDir, "Leak", "100", "1024", "done"}, "OutOfMemoryError", "-XX:MaxRAMPercentage"},
	} {
		task := s.runTask(append([]string{"-m", "512M"}, test.argv...)...)
		expectEqual(t, "the reason", getReason(task.status), "")
		expectContains(t, "message", task.status.Message, test.hint, "runtimes.md")
		expectContains(t, "stderr", task.stderr.String(), test.log, task.status.Message)
	}
	expectEqual(t, "the message of another failure", s.runTask("-m", "512M", "node", "-e", "process.exit(1)").status.Message, "Exited with code 1.")
}

func TestAdviceForATaskThatIsStillSavingIsALongerGrace(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	skipUnlessInstalled(t, "redis-server", "redis-benchmark")
	// The delay for each key stands in for a data set of gigabytes.
	server := s.startTask("-m", "128M", "-g", "1s", "redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", "3600 1",
		"--rdbcompression", "no", "--rdb-key-save-delay", "1000")
	s.fillRedis().wait()
	server.wait()
	advice := server.requireLimitOOM(status.ByThreshold, false).Advice
	expectContains(t, "advice", advice, "still writing", "lengthen --grace")
	expectNotContains(t, "advice", advice, "must handle")
}
