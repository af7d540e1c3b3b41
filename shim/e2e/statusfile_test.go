//go:build !guest

package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestStatusFileAppearsOnlyAfterTheTaskAndTheHook(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.touchFile("status.json")
	for range 2 { // it replaces an empty file, and then an earlier status
		s.runScript("umask 027; oomshim run -m 64M -s status.json --on-exit 'test -e status.json && touch early' test ! -e status.json").requireSuccess()
	}
	s.expectNoFile("early")
	info, err := os.Stat(s.resolvePath("status.json"))
	requireNoError(t, err)
	expectEqual(t, "the file mode", info.Mode(), 0o640)
}

func TestUnusableStatusPathIsRefusedWithNothingRunOrOverwritten(t *testing.T) {
	t.Parallel()
	const otherJSON = `{"version": 1, "name": "user data"}`
	s := newSandbox(t, modeCgroup)
	s.writeFile("notes.txt", "user data")
	s.writeFile("other.json", otherJSON)
	requireNoError(t, os.Symlink("notes.txt", s.resolvePath("link")))
	for _, path := range []string{"notes.txt", "other.json", "link", ".", "missing/status.json", "/proc/status.json", "/dev/fd/7", strings.Repeat("x", 300)} {
		refused := s.runOomshim("run", "-m", "64M", "-s", path, "touch", "ran")
		refused.requireExitCode(125)
		expectContains(t, "stderr", refused.stderr.String(), path)
	}
	s.expectNoFile("ran")
	s.expectFile("notes.txt", "user data")
	s.expectFile("other.json", otherJSON)
}

func TestSecondRunOnAStatusPathInUseIsRefused(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.startReadyTask("-m", "64M", "--id", "first", "payload", "touch=ready", "wait=finish")
	refused := s.runOomshim("run", "-m", "64M", "-s", task.statusFile, "touch", "ran")
	refused.requireExitCode(125)
	expectContains(t, "stderr", refused.stderr.String(), "another task")
	s.expectNoFile(task.statusFile)
	task.finish()
	task.requireSuccess()
	expectEqual(t, "id", task.status.ID, "first")
}

func TestStatusIsAppendedToAStream(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	s.runScript(`echo earlier | tee fd3 >err; mkfifo fifo; cat fifo >piped &
		oomshim run -m 64M -s /dev/fd/3 false 3>>fd3; oomshim run -m 64M -s /dev/stderr false 2>>err
		oomshim run -m 64M -s fifo false; wait; oomshim run -m 64M -s /dev/null true && test -c /dev/null -a -p fifo`).requireExitCode(0)
	for _, file := range []string{"fd3", "err", "piped"} {
		expectEqual(t, "exit_code in "+file, *s.decodeLastLine(s.readFile(file)).ExitCode, 1)
		expectEqual(t, "whether "+file+" has the earlier line", strings.HasPrefix(s.readFile(file), "earlier\n"), file != "piped")
	}
}

func TestStatusThatCannotBeWrittenGoesToStderr(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"FIFO with no reader": "mkfifo fifo; oomshim run -q -m 64M -s fifo true",
		"removed directory":   "mkdir out; oomshim run -q -m 64M -s out/status.json rm -r out",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			task := s.runScript(script)
			task.requireExitCode(125)
			expectEqual(t, "state", s.decodeLastLine(task.stderr.String()).State, status.Finished)
		})
	}
}

func TestStatusIsWrittenAfterTheStateFileIsDeleted(t *testing.T) {
	t.Parallel()
	newSandbox(t, modeCgroup).runTask("-m", "64M", "find", ".", "-type", "f", "-delete").requireSuccess()
}

func TestUnwritableStderrDoesNotBlockTheShim(t *testing.T) {
	t.Parallel()
	t.Run("closed", func(t *testing.T) {
		task := newSandbox(t, modeCgroup).runScript("oomshim run -s status.json " + strings.Join(buildSlowLeakArgs("-v"), " ") + " 2>&-")
		task.requireLimitOOM(status.ByThreshold, true)
	})
	for name, blockPipe := range map[string]func(reader, writer *os.File) error{
		"broken pipe": func(reader, _ *os.File) error { return reader.Close() },
		"full pipe": func(_, writer *os.File) error {
			_, err := writer.Write(make([]byte, 16*syscall.Getpagesize()))
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			reader, writer, err := os.Pipe()
			requireNoError(t, err)
			defer reader.Close()
			defer writer.Close()
			requireNoError(t, blockPipe(reader, writer))
			task := newSandbox(t, modeCgroup).newTask(buildSlowLeakArgs("-v")...)
			task.cmd.Stderr = writer
			task.run().requireLimitOOM(status.ByThreshold, true)
		})
	}
}

func TestStatusIsWrittenAfterItsDiskFills(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	script := s.runInMountNamespace(`mkdir small; mount -t tmpfs -o size=1M none small
		oomshim run -m 64M -s small/status.json sh -c 'head -c 2M /dev/zero >small/fill 2>/dev/null' || cp small/status.json .
		oomshim run -m 64M -s small/other.json touch ran`)
	script.requireStatus(status.Failed, "", 1)
	script.requireExitCode(125)
	expectContains(t, "stderr of the run on a full disk", script.stderr.String(), "no space left")
	s.expectNoFile("ran")
}

func TestBindMountedFileIsWrittenInPlaceBeforeAndAfterTheHook(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeCgroup)
	task := s.runInMountNamespace(`touch status.json termination-log; mount --bind status.json termination-log
		oomshim run -m 64M -s termination-log --on-exit 'cp termination-log preliminary' true $(seq 5000)`)
	task.requireSuccess()
	preliminary := s.decodeLastLine(s.readFile("preliminary"))
	expectEqual(t, "the preliminary state", preliminary.State, status.Finished)
	expectEqual(t, "the preliminary hook", preliminary.Hook, nil)
	requireNonNil(t, "hook", task.status.Hook)
	if size := len(s.readFile("status.json")); size > 4096 {
		t.Errorf("the status has %d bytes, expected at most 4096", size)
	}
}
