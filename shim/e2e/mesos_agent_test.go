//go:build !guest

package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// mesosAgent is the HTTP side of a Mesos agent, for one executor.
type mesosAgent struct {
	*sandbox
	network, address string
	listener         net.Listener
	server           *http.Server

	mutex sync.Mutex
	// process is nil while the agent is down. The other fields are its checkpointed state.
	process      *agentProcess
	updates      map[string][]mesosUpdate // by task id, without retransmissions
	launchedIDs  []string
	maxCallBytes int64
	// maxAckDelay bounds the random time between accepting an update and checkpointing it.
	maxAckDelay time.Duration
}

// agentProcess is the state that a restart discards.
type agentProcess struct {
	recoveredAt time.Time
	events      chan string // nil until the executor subscribes
	accepted    chan mesosUpdate
}

// start begins to listen. The agent responds with 503 for recoveryTime.
func (a *mesosAgent) start(recoveryTime time.Duration) {
	a.Helper()
	listener, err := new(net.ListenConfig).Listen(a.Context(), a.network, a.address)
	requireNoError(a, err)
	a.address = listener.Addr().String()
	process := &agentProcess{recoveredAt: time.Now().Add(recoveryTime), accepted: make(chan mesosUpdate, 10_000)}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.process = process
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { a.serveCall(process, w, r) })}
	a.listener, a.server = listener, server
	go func() { _ = server.Serve(listener) }()
	go a.checkpointUpdates(process)
}

// crash closes every connection, and loses the updates that were accepted but not checkpointed.
func (a *mesosAgent) crash() {
	a.mutex.Lock()
	process := a.process
	a.process = nil
	a.mutex.Unlock()
	if process != nil {
		close(process.accepted)
		_ = a.listener.Close() // Serve may not have been called yet
		_ = a.server.Close()
	}
}

func (a *mesosAgent) serveCall(process *agentProcess, w http.ResponseWriter, request *http.Request) {
	call, code, err := parseMesosCall(request)
	events, code := a.acceptCall(process, call, request.ContentLength, code, err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	for events != nil {
		select {
		case event := <-events:
			_, _ = fmt.Fprintf(w, "%d\n%s", len(event), event)
			w.(http.Flusher).Flush()
		case <-request.Context().Done():
			return
		}
	}
}

// acceptCall returns the response's status code, and for SUBSCRIBE the events to stream.
func (a *mesosAgent) acceptCall(process *agentProcess, call mesosCall, size int64, rejectionCode int, rejection error) (events chan string, code int) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.maxCallBytes = max(a.maxCallBytes, size)
	switch {
	case process != a.process || time.Now().Before(process.recoveredAt):
		return nil, http.StatusServiceUnavailable
	case rejection != nil:
		a.Errorf("the agent rejected a call with %d: %v", rejectionCode, rejection)
		return nil, rejectionCode
	case call.Type == "HEARTBEAT":
		return nil, http.StatusAccepted
	case call.Type == "UPDATE" && process.events == nil:
		return nil, http.StatusForbidden
	case call.Type == "UPDATE":
		process.accepted <- call.Update.Status
		return nil, http.StatusAccepted
	}
	process.events = make(chan string, 10_000)
	process.events <- `{"type": "SUBSCRIBED", "subscribed": {"framework_info": {"user": "root", "name": "test", "capabilities": [{"type": "TASK_KILLING_STATE"}]}}}`
	process.events <- `{"type": "HEARTBEAT"}`
	for _, update := range call.Subscribe.Updates {
		process.accepted <- update.Status
	}
	a.dropUnknownTasks(call)
	return process.events, http.StatusOK
}

// dropUnknownTasks terminates each task that has no update and that the executor does not
// list, as Mesos does: its LAUNCH event was lost in the restart.
func (a *mesosAgent) dropUnknownTasks(subscribe mesosCall) {
	listed := map[string]bool{}
	for _, task := range subscribe.Subscribe.Tasks {
		listed[task.TaskID.String()] = true
	}
	for _, id := range a.launchedIDs {
		if len(a.updates[id]) == 0 && !listed[id] {
			a.updates[id] = []mesosUpdate{{State: "TASK_DROPPED"}}
		}
	}
}

// checkpointUpdates records and acknowledges accepted updates in order, until process crashes.
func (a *mesosAgent) checkpointUpdates(process *agentProcess) {
	for update := range process.accepted {
		time.Sleep(rand.N(a.maxAckDelay + 1))
		a.checkpointUpdate(process, update)
	}
}

func (a *mesosAgent) checkpointUpdate(process *agentProcess, update mesosUpdate) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if process != a.process {
		return
	}
	id := update.TaskID.String()
	if !slices.ContainsFunc(a.updates[id], func(earlier mesosUpdate) bool { return slices.Equal(earlier.UUID, update.UUID) }) {
		if !slices.Contains(a.launchedIDs, id) || slices.ContainsFunc(a.updates[id], mesosUpdate.isTerminal) {
			a.Errorf("%s for task %q, which is unknown or terminated", update.State, id)
		}
		a.updates[id] = append(a.updates[id], update)
	}
	process.events <- fmt.Sprintf(`{"type": "ACKNOWLEDGED", "acknowledged": {"task_id": {"value": %q}, "uuid": %q}}`, id, base64.StdEncoding.EncodeToString(update.UUID))
}

// sendEvent waits for the executor's subscription, and then sends an event that launches taskIDs, if any.
func (a *mesosAgent) sendEvent(event string, taskIDs ...string) {
	a.Helper()
	waitUntil(a, "the executor subscribes", func() bool {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		if a.process.events == nil {
			return false
		}
		a.launchedIDs = append(a.launchedIDs, taskIDs...)
		a.process.events <- event
		return true
	})
}

func (a *mesosAgent) getUpdates(taskID string) []mesosUpdate {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return slices.Clone(a.updates[taskID])
}

func (a *mesosAgent) getMaxCallBytes() int64 {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.maxCallBytes
}
