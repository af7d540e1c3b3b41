//go:build !guest

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

func fetchPath(client *http.Client, path string) error {
	response, err := client.Get("http://localhost" + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", path, response.Status)
	}
	return err
}

func TestGunicornLosesOnlyItsBallooningWorker(t *testing.T) {
	const balloonCount, workerCount = 10, 3
	skipUnlessInstalled(t, "gunicorn")
	s := newSandbox(t, modeCgroup)
	s.writeFile("balloon.py", readText(resolvePayloadPath("balloon.py")))
	task := s.startTask("-m", "192M", "-g", "200ms", "--oom-policy", "process",
		"gunicorn", "--workers", fmt.Sprint(workerCount), "--bind", "unix:socket", "--error-logfile", "log", "balloon")
	client := &http.Client{Timeout: conditionTimeout, Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", s.resolvePath("socket"))
	}}}
	waitUntil(t, "gunicorn serves", func() bool { return fetchPath(client, "/") == nil })
	requestCount := 0
	for range balloonCount {
		balloonErr := make(chan error, 1)
		go func() { balloonErr <- fetchPath(client, "/balloon") }()
		for ; len(balloonErr) == 0; requestCount++ {
			if err := fetchPath(client, "/"); err != nil {
				t.Errorf("request %d: %v", requestCount, err)
			}
			time.Sleep(5 * time.Millisecond)
		}
		if <-balloonErr == nil {
			t.Error("a worker allocated twice the limit")
		}
	}
	countStartedWorkers := func() int { return strings.Count(s.readFile("log"), "Booting worker") }
	waitUntil(t, "the last worker is replaced", func() bool { return countStartedWorkers() >= workerCount+balloonCount })
	task.terminate()
	task.requireStatus(status.Killed, "", task.exitCode)
	expectEqual(t, "oom_victim_count", task.status.VictimCount, balloonCount)
	expectEqual(t, "the length of oom_victims", len(task.status.Victims), 5)
	expectEqual(t, "the number of workers that were started", countStartedWorkers(), workerCount+balloonCount)
	for _, victim := range task.status.Victims {
		expectMiB(t, "a victim's rss_bytes", &victim.RSSBytes, 96, 192)
	}
	expectNotContains(t, "stderr", task.stderr.String(), "OOM killer")
	t.Logf("%d other requests were served", requestCount)
}
