//go:build guest

package e2e

import (
	"encoding/json/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

// These are set in the guest's kubelet.yaml.
const (
	staticPodDir = "/run/static-pods"
	podsURL      = "http://127.0.0.1:10255/pods"
)

// podPollInterval is long, because each request takes the only CPU from the pod.
const podPollInterval = time.Second

var startKubelet = sync.OnceValue(func() error {
	if err := startWithImage("containerd", "ctr", "--namespace", "k8s.io", "images", "import", "-"); err != nil {
		return err
	}
	return runInRepository("systemctl", "start", "kubelet")
})

// terminatedContainer is the kubelet's ContainerStateTerminated.
type terminatedContainer struct {
	ExitCode int    `json:"exitCode"`
	Reason   string `json:"reason"`
	Message  string `json:"message"`
}

// findTerminatedContainer returns nil until the kubelet answers, and the only container of the named pod has terminated.
func findTerminatedContainer(podName string) *terminatedContainer {
	response, err := http.Get(podsURL)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	var pods struct {
		Items []struct {
			Metadata struct{ Name string }
			Status   struct {
				ContainerStatuses []struct {
					State struct{ Terminated *terminatedContainer }
				}
			}
		}
	}
	if json.UnmarshalRead(response.Body, &pods, json.MatchCaseInsensitiveNames(true)) != nil {
		return nil
	}
	for _, pod := range pods.Items {
		if strings.HasPrefix(pod.Metadata.Name, podName+"-") && len(pod.Status.ContainerStatuses) == 1 { // the node's name is appended
			return pod.Status.ContainerStatuses[0].State.Terminated
		}
	}
	return nil
}

// runOOMKilledPod runs a pod until the kubelet reports it as OOMKilled, and returns the status in its termination message.
func (s *sandbox) runOOMKilledPod(name, manifest string) *command {
	s.Helper()
	// The guest has no pod network. The kubelet ignores a name that starts with a dot.
	s.writeFile(staticPodDir+"/.new", manifest+"  hostNetwork: true\n")
	requireNoError(s, os.Rename(staticPodDir+"/.new", staticPodDir+"/"+name+".yaml"))
	var container *terminatedContainer
	for deadline := time.Now().Add(commandTimeout); container == nil; container = findTerminatedContainer(name) {
		if time.Now().After(deadline) {
			s.Fatalf("wait for pod %s: timed out after %s", name, commandTimeout)
		}
		time.Sleep(podPollInterval)
	}
	s.writeFile("message", container.Message)
	if container.Reason != "OOMKilled" || container.ExitCode != 137 {
		s.Errorf("the container's state is %+v, expected OOMKilled and 137\nlog: %s", container, s.readPodLog(name))
	}
	expectValidStatus(s, container.Message)
	return s.waitForStatusFile("message")
}

func (s *sandbox) readPodLog(name string) (log string) {
	for _, file := range s.globFiles("/var/log/pods/default_" + name + "-*/*/*.log") {
		log += s.readFile(file)
	}
	return log
}

func TestPodRecipeReportsOOMKilledAfterACleanup(t *testing.T) {
	s := newContainerSandbox(t, startKubelet)
	task := s.runOOMKilledPod("render-1", s.readCodeBlocks("recipes.md", "Kubernetes")[0])
	task.requireStatus(status.Failed, status.LimitReached, 137)
	expectEqual(t, "provisional", task.status.Provisional, false)
	expectEqual(t, "graceful", requireNonNil(t, "oom", task.status.OOM).Graceful, true)
	expectEqual(t, "enforcement", *task.status.Enforcement, status.Inherited)
	expectContains(t, "the log", s.readPodLog("render-1"), cleanupOutput, task.status.Message)
}

func TestPodHasAStatusAfterAKernelKill(t *testing.T) {
	s := newContainerSandbox(t, startKubelet)
	manifest := strings.NewReplacer("render-1", "no-threshold", `"run",`, `"run", "--term-at", "off",`).Replace(s.readCodeBlocks("recipes.md", "Kubernetes")[0])
	task := s.runOOMKilledPod("no-threshold", manifest)
	task.requireStatus(status.Failed, status.ExecutorTerminated, 125)
	expectEqual(t, "provisional", task.status.Provisional, true)
	expectContains(t, "message", task.status.Message, "OOM killer")
}
