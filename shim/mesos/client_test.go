package mesos

import (
	"encoding/base64"
	"encoding/json/v2"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

// clientFixture is a client that is connected to a scripted agent, over an in-memory network.
type clientFixture struct {
	*testing.T
	outbox    *outbox
	errorCode atomic.Int32 // if not 0, the response to every call
	calls     chan call    // the accepted calls
	stream    chan string  // events to send; "" closes the connection
	result    chan error
}

func (f *clientFixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var received call
	if err := json.UnmarshalRead(r.Body, &received); err != nil || r.Header.Get("Authorization") != "Bearer token" {
		f.Errorf("invalid call with the header %v: %v", r.Header, err)
	}
	if code := f.errorCode.Load(); code != 0 {
		http.Error(w, "scripted error", int(code))
		return
	}
	f.calls <- received
	if received.Type != "SUBSCRIBE" {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	for text := `{"type": "SUBSCRIBED"}`; text != ""; {
		_, _ = io.WriteString(w, encodeRecord(text))
		w.(http.Flusher).Flush()
		select {
		case text = <-f.stream:
		case <-r.Context().Done():
			return
		}
	}
}

func runWithClient(t *testing.T, checkpoint bool, initialErrorCode int32, test func(*clientFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &clientFixture{T: t, outbox: newOutbox(), calls: make(chan call, 100), stream: make(chan string), result: make(chan error, 1)}
		f.errorCode.Store(initialErrorCode)
		c := &client{
			env:       environment{token: "token", checkpoint: checkpoint, recoveryTimeout: 15 * time.Minute, maxBackoff: 2 * time.Second},
			transport: httptest.NewTestServer(t, f).Client().Transport, outbox: f.outbox, logger: log.New(io.Discard, "", 0), events: make(chan *event, 100),
		}
		go func() { f.result <- c.run(t.Context()) }()
		synctest.Wait()
		test(f)
	})
}

// expectCalls compares the new calls: the state of an UPDATE, and otherwise the type.
func (f *clientFixture) expectCalls(expected ...string) (last call) {
	f.Helper()
	synctest.Wait()
	var actual []string
	for len(f.calls) > 0 {
		last = <-f.calls
		if last.Update != nil {
			last.Type = string(last.Update.Status.State)
		}
		actual = append(actual, last.Type)
	}
	if !slices.Equal(actual, expected) {
		f.Fatalf("calls %q, expected %q", actual, expected)
	}
	return last
}

func (f *clientFixture) expectResult(cause string, after time.Duration) {
	f.Helper()
	start := time.Now()
	if err := <-f.result; !strings.Contains(err.Error(), cause) || time.Since(start) != after {
		f.Errorf("result %q after %s, expected %q after %s", err, time.Since(start), cause, after)
	}
}

func TestResubscriptionListsWhatIsUnacknowledged(t *testing.T) {
	runWithClient(t, true, 0, func(f *clientFixture) {
		f.stream <- formatLaunch(formatTask("a", ""), formatTask("b", `, "name": "second"`+formatData("{}")))
		f.stream <- "not JSON"
		f.outbox.addUpdate("a", status.Running, "", "")
		running := f.expectCalls("SUBSCRIBE", "TASK_RUNNING").Update
		f.stream <- `{"type": "ACKNOWLEDGED", "acknowledged": {"uuid": "` + base64.StdEncoding.EncodeToString(running.Status.UUID) + `"}}`
		f.outbox.addUpdate("a", status.Finished, "", "")
		finished := f.expectCalls("TASK_FINISHED").Update

		f.errorCode.Store(http.StatusServiceUnavailable)
		f.stream <- ""
		time.Sleep(10 * time.Minute)
		f.errorCode.Store(0)
		time.Sleep(time.Second) // half of maxBackoff
		actual := f.expectCalls("SUBSCRIBE").Subscribe
		if len(actual.Tasks) != 1 || actual.Tasks[0].ID.Value != "b" || actual.Tasks[0].Data != nil || !strings.Contains(string(actual.Tasks[0].OtherMembers), "second") {
			f.Errorf("unacknowledged tasks: %+v", actual.Tasks)
		}
		if len(actual.Updates) != 1 || !slices.Equal(actual.Updates[0].Status.UUID, finished.Status.UUID) {
			f.Errorf("unacknowledged updates: %+v", actual.Updates)
		}
	})
}

func TestUpdatesAreRetriedInOrder(t *testing.T) {
	runWithClient(t, true, 0, func(f *clientFixture) {
		f.errorCode.Store(http.StatusServiceUnavailable)
		f.outbox.addUpdate("a", status.Running, "", "")
		f.outbox.addUpdate("a", status.Finished, "", "")
		time.Sleep(5 * time.Second)
		f.errorCode.Store(0)
		time.Sleep(time.Second)
		f.expectCalls("SUBSCRIBE", "TASK_RUNNING", "TASK_FINISHED")
	})
}

func TestRejectedUpdateDoesNotBlockLaterCalls(t *testing.T) {
	runWithClient(t, false, 0, func(f *clientFixture) {
		f.errorCode.Store(http.StatusBadRequest)
		f.outbox.addUpdate("a", status.Running, "", "")
		synctest.Wait()
		f.errorCode.Store(0)
		f.outbox.addUpdate("b", status.Failed, "", "")
		time.Sleep(2 * heartbeatInterval)
		f.expectCalls("SUBSCRIBE", "TASK_FAILED", "HEARTBEAT", "HEARTBEAT")
	})
}

func TestAgentIsLostAtOnceWithoutCheckpointing(t *testing.T) {
	runWithClient(t, false, 0, func(f *clientFixture) {
		f.stream <- ""
		f.expectResult("EOF", 0)
		f.expectCalls("SUBSCRIBE")
	})
}

func TestAgentIsLostAfterTheRecoveryTimeout(t *testing.T) {
	runWithClient(t, true, 0, func(f *clientFixture) {
		time.Sleep(time.Hour)
		f.errorCode.Store(http.StatusServiceUnavailable)
		f.stream <- ""
		f.expectResult("timed out after 15m", 15*time.Minute)
	})
}

func TestFirstSubscriptionIsRetriedOnlyWhileTheAgentRecovers(t *testing.T) {
	runWithClient(t, false, http.StatusServiceUnavailable, func(f *clientFixture) {
		f.errorCode.Store(0)
		time.Sleep(time.Second)
		f.expectCalls("SUBSCRIBE")
	})
	runWithClient(t, true, http.StatusUnauthorized, func(f *clientFixture) {
		f.expectResult(`401 Unauthorized: "scripted error"`, 0)
	})
}
