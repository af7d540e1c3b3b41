//go:build !guest

package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

func TestServiceDeregistersFromEtcdOnlyWithAThreshold(t *testing.T) {
	etcdURL := startEtcd(t)
	for _, test := range []struct {
		name               string
		flags              []string
		expectedRegistered bool
	}{
		{"default", nil, false},
		{"no threshold", []string{"--term-at", "off"}, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSandbox(t, modeCgroup)
			s.prepareJava()
			key := "services/" + test.name
			task := s.runTask(append(test.flags, "-m", "160M", "--cpus", "1", "-g", defaultGrace, "--",
				"java", "-Xms8m", "-Xmx2g", "-cp", binDir, "Leak", "5", "320", "done", etcdURL, key)...)
			task.requireResult(status.Failed, status.LimitReached, 137)
			response, err := queryEtcd(etcdURL, key)
			requireNoError(t, err)
			isRegistered := strings.Contains(response, `"kvs"`)
			hookCompleted := s.fileExists("done")
			if isRegistered != test.expectedRegistered || hookCompleted == test.expectedRegistered {
				t.Errorf("key registered: %t; shutdown hook completed: %t\n%s", isRegistered, hookCompleted, task)
			}
		})
	}
}

// findFreeLoopbackURLs returns count HTTP URLs with distinct unused ports.
func findFreeLoopbackURLs(t testing.TB, count int) []string {
	t.Helper()
	urls := make([]string, count)
	for i := range urls {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		requireNoError(t, err)
		defer listener.Close()
		urls[i] = "http://" + listener.Addr().String()
	}
	return urls
}

// startEtcd starts a server on loopback for the duration of the test, and returns its client URL.
func startEtcd(t *testing.T) string {
	t.Helper()
	skipUnlessInstalled(t, "etcd")
	urls := findFreeLoopbackURLs(t, 2)
	clientURL, peerURL := urls[0], urls[1]
	ctx, cancel := context.WithTimeout(t.Context(), 2*commandTimeout)
	t.Cleanup(cancel)
	server := exec.CommandContext(ctx, "etcd", "--data-dir", t.TempDir(), "--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default="+peerURL)
	requireNoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the cancellation of t.Context kills it
	waitUntil(t, "etcd responds", func() bool {
		_, err := queryEtcd(clientURL, "unused")
		return err == nil
	})
	return clientURL
}

// queryEtcd returns the JSON response to a range request for key.
func queryEtcd(url, key string) (string, error) {
	request := fmt.Sprintf(`{"key": %q}`, base64.StdEncoding.EncodeToString([]byte(key)))
	response, err := http.Post(url+"/v3/kv/range", "application/json", strings.NewReader(request))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && !strings.Contains(string(body), "header") {
		err = fmt.Errorf("query etcd key %q: unexpected response %q", key, body)
	}
	return string(body), err
}
