package e2e

import (
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// releasedRevision is the commit that wrote testdata/released.
const releasedRevision = "a7d10c1"

var (
	revisionBuildLock sync.Mutex
	builtRevisions    = map[string]bool{}
)

// buildRevision returns the path of oomshim as of a git revision. The guest has
// no toolchain, so make guest-binaries builds releasedRevision for it.
func buildRevision(t testing.TB, revision string) string {
	t.Helper()
	revisionBuildLock.Lock()
	defer revisionBuildLock.Unlock()
	program := filepath.Join(binDir, "oomshim-"+strings.ReplaceAll(revision, "/", "-"))
	if inGuest {
		skipUnlessInstalled(t, program)
		return program
	}
	if builtRevisions[revision] {
		return program
	}
	err := runInRepository("git", "cat-file", "-e", revision+"^{commit}")
	skipUnless(t, err == nil, "the git history has no commit "+revision)
	requireNoError(t, runInRepository("testdata/build-revision", revision, program))
	builtRevisions[revision] = true
	return program
}

func TestCommandsRecoverATaskOfTheReleasedBinary(t *testing.T) {
	t.Parallel()
	testRecoveryCommands(t, buildRevision(t, releasedRevision))
}

func TestStatusAndWaitFollowATaskOfTheReleasedBinary(t *testing.T) {
	t.Parallel()
	program := buildRevision(t, releasedRevision)
	runInEachMode(t, func(s *sandbox) {
		s.program = program
		task := s.startReadyTask("-m", "128M", "--id", "released", "payload", "log=signals", "alloc=30", "touch=ready", "wait=finish", "exit=3")
		waitUntil(s, "use_bytes is 29 MiB", func() bool { return *task.queryStatus().Memory.UsageBytes >= 29<<20 })
		running := task.queryStatus()
		expectEqual(s, "state", running.State, status.Running)
		expectEqual(s, "id", running.ID, "released")
		expectMiB(s, "limit_bytes", running.Memory.LimitBytes, 128, 128)

		waiter := s.newCommand("oomshim", "wait", task.statusFile).start()
		task.finish()
		task.requireResult(status.Failed, "", 3)
		waiter.wait()
		waiter.requireExitCode(3)
		s.expectFile("signals", "")
	})
}

func TestOOMResultOfTheReleasedBinarySurvivesRecovery(t *testing.T) {
	s := newSandbox(t, modeCgroup)
	s.program = buildRevision(t, releasedRevision)
	task := s.startTask("-m", "256M", "-g", "4s", "payload", "log=signals", "leak=512", "sleep=2m")
	s.waitForFile("signals")
	task.waitForState(releasedTermSentPattern)
	// The leaking thread stays in the released binary's frozen child cgroup, which this build must thaw and remove.
	task.killShimAndWatchdog()
	s.runOomshim("wait", task.statusFile).requireExitCode(137)
	task.wait()
	task.requireStatus(status.Failed, status.LimitReached, 137)
	expectEqual(t, "trigger", task.status.OOM.Trigger, status.ByThreshold)
	expectEqual(t, "the problem count", len(task.status.Problems), 0)
	s.expectFile("signals", "SIGTERM\n")
}
