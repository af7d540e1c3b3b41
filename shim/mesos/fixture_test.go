package mesos

import (
	"encoding/base64"
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/status"
)

// fakeProcess records its terminations, and exits when the test sends a result.
type fakeProcess struct {
	results      chan status.Status // closed for an exit with no status
	terminations chan string
}

func (p *fakeProcess) terminate(grace *time.Duration) error {
	p.terminations <- fmt.Sprint(grace)
	return nil
}

func (p *fakeProcess) wait() (status.Status, error) {
	if result, ok := <-p.results; ok {
		return result, nil
	}
	return status.Status{}, errors.New("no status")
}

// fixture is an executor with fake processes, the default grace period of 8 s and a shutdown grace period of 5 s.
type fixture struct {
	*testing.T
	outbox       *outbox
	events       chan *event
	agentLost    chan error
	done         chan struct{}
	processes    map[string]*fakeProcess // by task id
	lastSequence int
}

func runWithExecutor(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		defaults, err := (&config.Source{Command: []string{"true"}}).LoadExecutorDefaults()
		if err != nil {
			t.Fatal(err)
		}
		f := &fixture{T: t, events: make(chan *event), agentLost: make(chan error, 1), done: make(chan struct{}), processes: map[string]*fakeProcess{}}
		e := newExecutor(defaults, f.startProcess, 5*time.Second, log.New(t.Output(), "", 0))
		f.outbox = e.outbox
		go func() {
			_ = e.run(f.events, f.agentLost, nil)
			close(f.done)
		}()
		test(f)
		f.agentLost <- errors.New("end of the test")
		<-f.done
		for _, t := range e.tasks {
			close(f.processes[t.id].results)
			<-e.exited
		}
	})
}

func (f *fixture) startProcess(invocation config.Invocation, _ string) (process, error) {
	index := slices.IndexFunc(invocation.Flags, func(flag string) bool { return strings.HasPrefix(flag, "--id=") })
	id := strings.TrimPrefix(invocation.Flags[index], "--id=")
	if id == "unstartable" {
		return nil, errors.New("fork failed")
	}
	if f.processes[id] != nil {
		f.Errorf("task %q was started twice", id)
	}
	f.processes[id] = &fakeProcess{make(chan status.Status), make(chan string, 10)}
	return f.processes[id], nil
}

func (f *fixture) getProcess(id string) *fakeProcess {
	f.Helper()
	if f.processes[id] == nil {
		f.Fatalf("task %q was not started", id)
	}
	return f.processes[id]
}

func (f *fixture) hasExited() bool {
	synctest.Wait()
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (f *fixture) sendRecord(r record) {
	f.Helper()
	e, err := decodeEvent(r)
	if err != nil {
		f.Fatal(err)
	}
	f.events <- e
	synctest.Wait()
}

func (f *fixture) send(text string) { f.sendRecord(record{content: []byte(text)}) }

func formatTask(id, members string) string {
	return `{"task_id": {"value": "` + id + `"}` + members + `}`
}

func formatData(data string) string {
	return `, "data": "` + strings.ReplaceAll(base64.StdEncoding.EncodeToString([]byte(data)), "/", `\/`) + `"`
}

func formatLaunch(tasks ...string) string {
	if len(tasks) == 1 {
		return `{"type": "LAUNCH", "launch": {"task": ` + tasks[0] + `}}`
	}
	return `{"type": "LAUNCH_GROUP", "launch_group": {"task_group": {"tasks": [` + strings.Join(tasks, ",") + `]}}}`
}

// launchRunning launches one task or a group, and consumes their TASK_RUNNING updates.
func (f *fixture) launchRunning(ids ...string) {
	f.Helper()
	var tasks []string
	for _, id := range ids {
		tasks = append(tasks, formatTask(id, ""))
	}
	f.send(formatLaunch(tasks...))
	time.Sleep(runningDelay)
	if updates := f.takeUpdates(); len(updates) != len(ids) {
		f.Fatalf("updates after the launch of %q: %q", ids, updates)
	}
}

func (f *fixture) kill(id string, grace time.Duration) {
	f.send(fmt.Sprintf(`{"type": "KILL", "kill": {"task_id": {"value": %q}, "kill_policy": {"grace_period": {"nanoseconds": %d}}}}`, id, grace))
}

func (f *fixture) exit(id string, state status.State, reason status.Reason) {
	f.getProcess(id).results <- status.Status{State: state, Reason: &reason, StartedAt: status.NewTime(time.Now())}
	synctest.Wait()
}

// takeUpdates returns the new updates as "ID STATE REASON: MESSAGE", without acknowledging them.
func (f *fixture) takeUpdates() (updates []string) {
	synctest.Wait()
	snapshot, lastSequence := f.outbox.getSnapshot()
	for _, u := range snapshot.Updates {
		if u.sequence > f.lastSequence {
			updates = append(updates, fmt.Sprintf("%s %s %s: %s", u.Status.TaskID.Value, u.Status.State, u.Status.Reason, u.Status.Message))
		}
	}
	f.lastSequence = lastSequence
	return updates
}

func (f *fixture) expectUpdates(patterns ...string) {
	f.Helper()
	actual := f.takeUpdates()
	if !slices.EqualFunc(actual, patterns, func(text, pattern string) bool { return regexp.MustCompile("^" + pattern).MatchString(text) }) {
		f.Errorf("updates %q, expected %q", actual, patterns)
	}
}

// expectTerminations compares the new terminations of a task, each a grace period or "<nil>".
func (f *fixture) expectTerminations(id string, expected ...string) {
	f.Helper()
	var actual []string
	for terminations := f.getProcess(id).terminations; len(terminations) > 0; {
		actual = append(actual, <-terminations)
	}
	if !slices.Equal(actual, expected) {
		f.Errorf("terminations of %q: %q, expected %q", id, actual, expected)
	}
}

func (f *fixture) acknowledgeAll() {
	snapshot, _ := f.outbox.getSnapshot()
	for _, u := range snapshot.Updates {
		f.outbox.acknowledge(u.Status.UUID)
	}
	f.send(`{"type": "ACKNOWLEDGED"}`)
}
