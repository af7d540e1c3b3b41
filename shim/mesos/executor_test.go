package mesos

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/oomshim/oomshim/shim/status"
)

func TestShortTaskIsReportedRunningBeforeItsTerminalUpdate(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		f.send(formatLaunch(formatTask("a", "")))
		f.exit("a", status.Finished, "")
		time.Sleep(time.Second)
		f.expectUpdates("a TASK_RUNNING", "a TASK_FINISHED")
	})
}

func TestTaskThatNeverStartedIsNotReportedRunning(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		f.send(formatLaunch(formatTask("a", "")))
		f.getProcess("a").results <- status.Status{State: status.Failed, Reason: new(status.LaunchFailed), Message: "not found"}
		time.Sleep(time.Second)
		f.expectUpdates("a TASK_FAILED REASON_CONTAINER_LAUNCH_FAILED: not found")
	})
}

func TestTerminalUpdatesUseOnlyMesosStatesAndReasons(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		for id, c := range map[string]struct {
			state    status.State
			reason   status.Reason
			expected string
		}{
			"request": {status.Failed, status.RequestExceeded, "TASK_FAILED REASON_CONTAINER_LIMITATION_MEMORY:"},
			"outside": {status.Failed, status.OutsidePressure, "TASK_FAILED REASON_CONTAINER_LIMITATION_MEMORY:"},
			"timeout": {status.Failed, status.TimedOut, "TASK_FAILED REASON_MAX_COMPLETION_TIME_REACHED:"},
			"unknown": {status.Failed, "REASON_OF_A_LATER_RELEASE", "TASK_FAILED :"},
			"invalid": {status.Error, status.Invalid, "TASK_FAILED REASON_TASK_INVALID:"},
		} {
			f.launchRunning(id)
			f.exit(id, c.state, c.reason)
			f.expectUpdates(id + " " + c.expected)
		}
	})
}

func TestShimWithoutAStatusStillGetsATerminalUpdate(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		f.launchRunning("crashed")
		close(f.getProcess("crashed").results)
		f.expectUpdates("crashed TASK_FAILED REASON_EXECUTOR_TERMINATED: no status")
		f.send(formatLaunch(formatTask("killed", "")))
		f.kill("killed", time.Second)
		close(f.getProcess("killed").results)
		f.expectUpdates("killed TASK_KILLED")
	})
}

func TestInvalidTaskDoesNotAffectOthers(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		f.launchRunning("valid")
		for members, cause := range map[string]string{
			formatData(`{"enforce": "sampled"}`): "enforce cannot be set",
			formatData(`{"command": `):           "unexpected EOF",
			`, "data": "%%%"`:                    "not a base64 string",
			`, "resources": {"mem": 64}`:         "cannot be a JSON object",
			`, "name": "a", "name": "b"`:         "duplicate key",
		} {
			f.send(formatLaunch(formatTask("invalid", members)))
			f.expectUpdates("invalid TASK_ERROR REASON_TASK_INVALID: .*" + cause)
			f.acknowledgeAll()
		}
		f.sendRecord(record{size: 40 << 20, isOutline: true, content: []byte(formatLaunch(formatTask("large", "")))})
		f.expectUpdates("large TASK_ERROR REASON_TASK_INVALID: the event of 40 MiB is larger than the maximum of 32 MiB")
		f.send(`{"type": "LAUNCH"}`)
		f.send(`{"type": "OF_A_LATER_RELEASE"}`)
		f.kill("unknown", 0)
		f.expectUpdates()
		f.expectTerminations("valid")
	})
}

func TestOpaqueDataIsIgnoredAndReported(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		for id, data := range map[string]string{"short": "text", "long": strings.Repeat("\xff", 100_000)} {
			f.send(formatLaunch(formatTask(id, formatData(data))))
			time.Sleep(runningDelay)
			f.expectUpdates(id + " TASK_RUNNING .*data is not a JSON object")
		}
		f.send(formatLaunch(formatTask("padded", formatData("\ufeff"+strings.Repeat(" ", 5000)+`{"parent": "/"}`))))
		f.expectUpdates("padded TASK_ERROR")
	})
}

func TestRepeatedLaunchDoesNotRestartATask(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		f.launchRunning("a")
		f.send(formatLaunch(formatTask("a", "")))
		f.exit("a", status.Finished, "")
		f.send(formatLaunch(formatTask("a", "")))
		f.expectUpdates("a TASK_FINISHED")

		f.acknowledgeAll() // a framework may now reuse the id
		delete(f.processes, "a")
		f.launchRunning("a")
	})
}

func TestFailedOrKilledTaskTerminatesOnlyItsGroup(t *testing.T) {
	for _, state := range []status.State{status.Failed, status.Killed} {
		runWithExecutor(t, func(f *fixture) {
			f.launchRunning("alone")
			f.launchRunning("a", "b", "c")
			f.exit("a", status.Finished, "")
			f.expectTerminations("c")
			f.exit("b", state, "")
			f.expectTerminations("c", "<nil>")
			f.exit("c", status.Killed, "")
			f.expectUpdates("a TASK_FINISHED", "b "+string(state), `c TASK_KILLED : task "b" of its group`)
			f.expectTerminations("alone")
		})
	}
}

func TestGroupWithAnInvalidOrUnstartableTaskDoesNotRun(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		f.send(formatLaunch(formatTask("a", ""), formatTask("b", formatData(`{"parent": "/"}`))))
		f.expectUpdates(`a TASK_KILLED : not started: task "b"`, "b TASK_ERROR")
		f.send(formatLaunch(formatTask("c", ""), formatTask("unstartable", ""), formatTask("d", "")))
		f.expectUpdates("unstartable TASK_FAILED REASON_CONTAINER_LAUNCH_FAILED: fork failed", "d TASK_KILLED")
		f.expectTerminations("c", "<nil>")
		if len(f.processes) != 1 {
			f.Errorf("%d tasks were started, expected 1", len(f.processes))
		}
	})
}

func TestKillPolicyOverridesTheGracePeriodAndIsThenOnlyShortened(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		f.send(`{"type": "SUBSCRIBED", "subscribed": {"framework_info": {"capabilities": [{"type": "TASK_KILLING_STATE"}]}}}`)
		f.launchRunning("a")
		f.kill("a", time.Minute)
		f.kill("a", time.Hour)
		f.send(`{"type": "KILL", "kill": {"task_id": {"value": "a"}}}`)
		f.kill("a", 0)
		f.expectTerminations("a", "1m0s", "0s")
		f.expectUpdates("a TASK_KILLING")
	})
}

func TestShutdownFitsInTheAgentsGracePeriod(t *testing.T) {
	runWithExecutor(t, func(f *fixture) {
		f.launchRunning("default")
		f.launchRunning("killed")
		f.send(formatLaunch(formatTask("short", formatData(`{"grace": 1}`))))
		f.kill("killed", time.Minute)
		time.Sleep(10 * time.Second)
		f.send(`{"type": "SHUTDOWN"}`)
		f.send(formatLaunch(formatTask("late", "")))
		f.expectTerminations("default", "4s")
		f.expectTerminations("short", "<nil>")
		f.expectTerminations("killed", "1m0s", "14s")
		f.expectUpdates("short TASK_RUNNING", "late TASK_KILLED : not started")
		time.Sleep(4700 * time.Millisecond)
		if f.hasExited() {
			f.Error("exited early with unfinished tasks")
		}
		time.Sleep(200 * time.Millisecond)
		if !f.hasExited() {
			f.Error("still running 4.9 s after SHUTDOWN")
		}
	})
}

func TestShutdownWaitsForAcknowledgementsOnlyWhileThereIsAnAgent(t *testing.T) {
	for _, release := range []func(*fixture){
		(*fixture).acknowledgeAll,
		func(f *fixture) { f.agentLost <- errors.New("EOF") },
	} {
		runWithExecutor(t, func(f *fixture) {
			f.launchRunning("a")
			f.send(`{"type": "SHUTDOWN"}`)
			f.exit("a", status.Killed, "")
			if f.hasExited() {
				f.Error("exited with unacknowledged updates")
			}
			release(f)
			if !f.hasExited() {
				f.Error("still running")
			}
		})
	}
}
