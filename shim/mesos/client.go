package mesos

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// callTimeout bounds a connection attempt, and the wait for a response's header.
	callTimeout = 10 * time.Second
	// registrationTimeout is the default of the agent's --executor_registration_timeout.
	registrationTimeout = time.Minute
	heartbeatInterval   = time.Minute
	minBackoff          = 10 * time.Millisecond
)

// client maintains the subscription to the agent, and delivers the updates in outbox.
type client struct {
	env       environment
	transport http.RoundTripper
	outbox    *outbox
	logger    *log.Logger
	events    chan<- *event

	hasSubscribed bool
}

// newTransport connects only to the agent. It uses no proxy, and a RoundTripper follows no redirect.
func newTransport(env environment) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{Timeout: callTimeout}).DialContext(ctx, env.network, env.address)
		},
		ResponseHeaderTimeout: callTimeout,
		DisableCompression:    true,
	}
}

// responseError is an HTTP response with an unexpected status code.
type responseError struct {
	code int
	body []byte
}

func (e *responseError) Error() string {
	return fmt.Sprintf("the agent responded with %d %s: %q", e.code, http.StatusText(e.code), e.body)
}

// getResponseCode returns the status code in err, or 0 if there was no response.
func getResponseCode(err error) int {
	if response, ok := errors.AsType[*responseError](err); ok {
		return response.code
	}
	return 0
}

// run subscribes, and resubscribes after each disconnection if the framework uses checkpointing.
// It returns the cause when the agent is lost for good, or ctx is done.
func (c *client) run(ctx context.Context) error {
	timeout, backoff := registrationTimeout, time.Duration(0)
	if c.env.checkpoint {
		timeout = c.env.recoveryTimeout
	}
	deadline := time.Now().Add(timeout)
	for {
		subscribed, err := c.runSubscription(ctx, deadline)
		c.hasSubscribed = c.hasSubscribed || subscribed
		if ctx.Err() != nil || !c.canRetry(err) {
			return err
		}
		if subscribed {
			c.logger.Printf("disconnected from the agent: %v; resubscribing for up to %s", err, timeout)
			deadline, backoff = time.Now().Add(timeout), 0
		}
		backoff = c.increaseBackoff(backoff)
		sleep(ctx, min(backoff, time.Until(deadline)))
		if !time.Now().Before(deadline) {
			return fmt.Errorf("timed out after %s: %w", timeout, err)
		}
	}
}

func (c *client) canRetry(err error) bool {
	switch code := getResponseCode(err); {
	case c.hasSubscribed || code == 0:
		return c.env.checkpoint
	default: // the agent is recovering, or has not registered its endpoints yet
		return code == http.StatusServiceUnavailable || code == http.StatusNotFound
	}
}

// increaseBackoff stays below maxBackoff, since a recovering agent waits only that long for its executors.
func (c *client) increaseBackoff(backoff time.Duration) time.Duration {
	return max(minBackoff, min(2*backoff, c.env.maxBackoff/4))
}

// runSubscription sends SUBSCRIBE and handles the events until the stream breaks.
// The attempt is cancelled if no SUBSCRIBED event has arrived at deadline.
func (c *client) runSubscription(ctx context.Context, deadline time.Time) (subscribed bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer cancel()
	timer := time.AfterFunc(time.Until(deadline), cancel)
	defer timer.Stop()

	snapshot, lastSequence := c.outbox.getSnapshot()
	stream, err := c.post(ctx, call{Type: "SUBSCRIBE", Subscribe: snapshot}, http.StatusOK)
	if err != nil {
		return false, err
	}
	defer stream.Close()
	sender.Go(func() { c.sendCalls(ctx, lastSequence) })
	for reader := bufio.NewReader(stream); ; {
		r, err := readRecord(reader, maxEventSize)
		if err != nil {
			return subscribed, fmt.Errorf("read the event stream: %w", err)
		}
		e, err := decodeEvent(r)
		if err != nil {
			c.logger.Printf("ignored an event: %.300q", err)
			continue
		}
		if e.Type == "SUBSCRIBED" {
			subscribed = true
			timer.Stop()
		}
		c.dispatchEvent(ctx, e)
	}
}

// dispatchEvent updates the outbox first, so that the next SUBSCRIBE lists every task received.
// The agent reports a task that is missing from that list as lost.
func (c *client) dispatchEvent(ctx context.Context, e *event) {
	for _, task := range e.listTasks() {
		c.outbox.addTask(task)
	}
	if e.Type == "ACKNOWLEDGED" {
		c.outbox.acknowledge(e.Acknowledged.UUID)
	}
	select {
	case c.events <- e:
	case <-ctx.Done():
	}
}

// sendCalls sends the updates after lastSequence one at a time, in order, and the heartbeats.
func (c *client) sendCalls(ctx context.Context, lastSequence int) {
	heartbeats := time.NewTicker(heartbeatInterval)
	defer heartbeats.Stop()
	for ctx.Err() == nil {
		if next, found := c.outbox.findUpdate(func(u update) bool { return u.sequence > lastSequence }); found {
			c.sendUpdate(ctx, next)
			lastSequence = next.sequence
			continue
		}
		select {
		case <-ctx.Done():
		case <-c.outbox.added:
		case <-heartbeats.C:
			_ = c.send(ctx, call{Type: "HEARTBEAT"}) // an agent before Mesos 1.8 rejects it
		}
	}
}

// sendUpdate retries until the agent accepts u or rejects it as invalid, or ctx is done.
func (c *client) sendUpdate(ctx context.Context, u update) {
	for backoff := time.Duration(0); ; {
		err := c.send(ctx, call{Type: "UPDATE", Update: &u})
		if err == nil || ctx.Err() != nil {
			return
		}
		isInvalid := getResponseCode(err) == http.StatusBadRequest
		if backoff == 0 || isInvalid {
			c.logger.Printf("task %q: %s not delivered: %v", u.Status.TaskID.Value, u.Status.State, err)
		}
		if isInvalid {
			return
		}
		backoff = c.increaseBackoff(backoff)
		sleep(ctx, backoff)
	}
}

func (c *client) send(ctx context.Context, message call) error {
	body, err := c.post(ctx, message, http.StatusAccepted)
	if err != nil {
		return err
	}
	return body.Close()
}

// post sends message, and returns the body of a response with expectedCode.
func (c *client) post(ctx context.Context, message call, expectedCode int) (io.ReadCloser, error) {
	message.FrameworkID, message.ExecutorID = identifier{c.env.frameworkID}, identifier{c.env.executorID}
	body, err := json.Marshal(message, lenientJSON)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", message.Type, err)
	}
	host := "localhost"
	if c.env.network == "tcp" {
		host = c.env.address
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+host+"/api/v1/executor", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	if c.env.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.env.token)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("send %s: %w", message.Type, err)
	}
	if response.StatusCode == expectedCode {
		return response.Body, nil
	}
	defer response.Body.Close()
	timer := time.AfterFunc(callTimeout, func() { _ = response.Body.Close() })
	defer timer.Stop()
	explanation, _ := io.ReadAll(io.LimitReader(response.Body, 300))
	return nil, fmt.Errorf("send %s: %w", message.Type, &responseError{response.StatusCode, bytes.TrimSpace(explanation)})
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
