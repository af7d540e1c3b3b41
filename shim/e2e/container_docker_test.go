//go:build guest

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

var startDocker = sync.OnceValue(func() error { return startWithImage("docker", "docker", "load") })

// dockerTask is a "docker run" of one task.
type dockerTask struct {
	*command
	name string
}

// startDockerTask runs the steps of a payload as nobody under limit, and waits for the file "ready".
func startDockerTask(t *testing.T, limit string, args ...string) dockerTask {
	t.Helper()
	s := newContainerSandbox(t, startDocker)
	name := fmt.Sprintf("test-%x", rand.Uint32())
	task := s.newCommand(slices.Concat([]string{
		"docker", "run", "--name", name, "--user", "65534", "--memory", limit, "--memory-swap", limit, "--volume", s.dir + ":/work", "--workdir", "/work",
		imageName, "oomshim", "run", "-g", "60s", "-s", "status.json",
	}, args)...)
	task.statusFile = "status.json"
	task.start()
	s.waitForFile("ready")
	return dockerTask{task, name}
}

func (d dockerTask) updateLimit(limit string) {
	d.Helper()
	d.requireOutput("docker", "update", "--memory", limit, "--memory-swap", limit, d.name)
}

func TestDockerRecipeReportsOOMKilledAfterACleanup(t *testing.T) {
	s := newContainerSandbox(t, startDocker)
	s.wrapperArgv = []string{"setpriv", "--reuid=tester", "--regid=tester", "--groups=docker"}
	s.env = []string{"HOME=/home/tester"}
	recipe := s.runScript(s.readCodeBlocks("recipes.md", "Docker")[0])
	recipe.requireExitCode(0)
	expectEqual(t, "stdout", recipe.stdout.String(), cleanupOutput+"137 true\n"+string(status.LimitReached)+"\n")

	files := s.globFiles("attempt.*/status.json")
	expectEqual(t, "the status file count", len(files), 1)
	task := s.waitForStatusFile(files[0])
	expectEqual(t, "graceful", requireNonNil(t, "oom", task.status.OOM).Graceful, true)
	expectEqual(t, "enforcement", *task.status.Enforcement, status.Inherited)
}

func TestDockerTaskFinishesInAnEnlargedContainer(t *testing.T) {
	task := startDockerTask(t, "128m", "payload", "cleanup=done", "touch=ready", "wait=finish", "alloc=200")
	task.updateLimit("512m")
	task.finish()
	task.requireResult(status.Finished, "", 0)
	task.expectNoFile("done")
	expectMiB(t, "parent_limit_bytes", task.status.Memory.ParentLimitBytes, 512, 512)
}

func TestDockerTaskGetsSIGTERMInAShrunkContainer(t *testing.T) {
	task := startDockerTask(t, "512m", "--propagate-oom", "never", "payload", "cleanup=done", "alloc=180", "touch=ready", "sleep=4m")
	task.updateLimit("200m")
	task.wait()
	task.requireExitCode(137)
	task.expectGracefulOOM(status.Inherited, "done")
	expectEqual(t, "OOMKilled", task.requireOutput("docker", "inspect", "--format", "{{.State.OOMKilled}}", task.name), "false\n")
}
