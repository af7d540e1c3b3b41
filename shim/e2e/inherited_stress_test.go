//go:build !guest

package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

// buildSmallProcessArgs returns a payload whose processes of 4 MiB, each smaller than the shim, exceed limitMiB by a quarter.
func buildSmallProcessArgs(limitMiB int) []string {
	totalMiB := limitMiB * 5 / 4
	return []string{"leak", "processes", strconv.Itoa(totalMiB / 4), strconv.Itoa(totalMiB), "done"}
}

// expectShimSurvivesOOM runs a task that exceeds an inherited limitMiB, and checks that its own
// shim has written the status and run the hook once.
func (s *sandbox) expectShimSurvivesOOM(limitMiB int, args ...string) *command {
	s.Helper()
	s.removeFiles("hook")
	task := s.runTask(slices.Concat([]string{"-m", fmt.Sprint(limitMiB, "M"), "-g", "1s", "--timeout", "30s", "--on-exit", "echo $OOMSHIM_REASON >>hook"}, args)...)
	if getReason(task.status) != status.LimitReached || task.exitCode != 137 || s.readFile("hook") != string(status.LimitReached)+"\n" {
		s.Errorf("%s, and the hook wrote %q; expected %s from both\n%s", task.cmd.ProcessState, s.readFile("hook"), status.LimitReached, task)
	}
	return task
}

func TestShimOutlivesAKernelKillAmongManySmallProcesses(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	s := newSandbox(t, modeInherited)
	// Without the threshold, the kernel must choose a victim.
	task := s.expectShimSurvivesOOM(256, append([]string{"--term-at", "off"}, buildSmallProcessArgs(256)...)...)
	task.requireLimitOOM(status.ByKernel, false)
}

func TestPayloadOutweighsTheShimAfterTheInheritedLimitChanges(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeInherited)
	task := s.startTaskUnderLimit("512M", "", "")
	payloadPID, callerScore := *task.queryStatus().Payload.PID, parseLeadingInt(readText("/proc/self/oom_score_adj"))
	for _, limitMiB := range []int64{128, 1024} {
		s.setMemoryLimit(fmt.Sprint(limitMiB, "M"))
		waitUntil(t, "the payload's oom_score_adj is worth 12 MiB", func() bool {
			return parseLeadingInt(readProcFile(payloadPID, "oom_score_adj")) == min(callerScore+12*1000/limitMiB+1, 1000)
		})
	}
	s.touchFile("grow")
	task.wait()
	task.requireSuccess()
}

func TestStressInheritedLimitsLoseNoStatusAndNoHook(t *testing.T) {
	skipUnlessInstalled(t, "leak")
	kinds := []string{"small processes", "threads 4", "forks 1", "tmpfs 1", "processes 8"}
	for limitIndex, limitMiB := range []int{64, 128, 256, 512} {
		t.Run(fmt.Sprint(limitMiB, "M"), func(t *testing.T) {
			s := newSandbox(t, modeInherited)
			countByResult := map[string]int{}
			for index := range selectRunCount(1, 50) {
				kind := kinds[(limitIndex+index)%len(kinds)]
				args := strings.Fields(fmt.Sprintf("leak %s %d done", kind, 2*limitMiB))
				if kind == "small processes" {
					args = buildSmallProcessArgs(limitMiB)
				}
				if (limitIndex+index)%2 == 1 {
					args = append([]string{"--term-at", "off"}, args...)
				}
				if oom := s.expectShimSurvivesOOM(limitMiB, args...).status.OOM; oom != nil {
					countByResult[fmt.Sprintf("%s, graceful %t", oom.Trigger, oom.Graceful)]++
				}
			}
			t.Log(countByResult)
		})
	}
}
