package report

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals/process"
)

// buildMessage steps a task with a limit of 100 MiB and a request of 50 MiB through
// samples a second apart, and then lets it exit with code 0.
func buildMessage(task state.Task, samples ...limits.Sample) (message, advice string) {
	task.Grace, task.TermSignal = 2*time.Second, syscall.SIGTERM
	s := &state.State{Metadata: state.Metadata{Task: task, Backend: state.Backend{Enforcement: status.CgroupV2, SeesAncestors: true}}}
	s.Limits, _ = limits.Limits{Memory: 100 * limits.MiB, Request: 50 * limits.MiB}.Resolve(limits.Unlimited)
	s.Limits.TermAt.Fraction = 0.9
	p := policy.New(s)
	for i, sample := range samples {
		p.Step(time.Duration(i+1)*time.Second, policy.Observation{Sample: sample})
	}
	p.Step(s.SampledAt+300*time.Millisecond, policy.Observation{Sample: s.Sample, Empty: true, MainExit: &process.Exit{}})
	built := BuildStatus(s)
	if built.OOM != nil {
		advice = built.OOM.Advice
	}
	return built.Message, advice
}

func TestEachTerminationHasAMessageAndAdvice(t *testing.T) {
	newSample := func(anon, shmem limits.Size) limits.Sample {
		usage := (anon + shmem) * limits.MiB
		return limits.Sample{UnreclaimableUsage: usage, TaskUsage: usage, ChargedUsage: usage, Anon: anon * limits.MiB, Shmem: shmem * limits.MiB}
	}
	type samples = []limits.Sample
	for _, c := range []struct {
		task            state.Task
		samples         samples
		message, advice string
	}{
		{message: "Exited with code 0."},
		{state.Task{Timeout: time.Second}, samples{{}}, "Ran past its timeout of 1s. Exited 0.3 s after SIGTERM.", ""},
		{samples: samples{newSample(4, 91)}, advice: "Write them to a disk",
			message: "Reached 95 MiB of its 100 MiB limit, 95% of it files on tmpfs or shared memory. Exited 0.3 s after SIGTERM."},
		{samples: samples{newSample(92, 0), {}, {}}, advice: "it must handle SIGTERM",
			message: "Reached 92 MiB of its 100 MiB limit, 100% of it program memory (heap). Still ran 2 s after SIGTERM, and was killed."},
		{samples: samples{{OOMKills: 1, OwnOOMs: 1}}, advice: "A lower --term-at",
			message: "The OOM killer killed 1 process when the task filled its 100 MiB limit. The rest exited 0.3 s after SIGTERM."},
		{samples: samples{newSample(60, 0), {OOMKills: 2, ParentOOMs: 1}}, advice: "Raise --memory-request",
			message: "container) ran out of memory. The task used 60 MiB, above its request of 50 MiB"},
		{state.Task{}, samples{newSample(20, 0), {OOMKills: 1}},
			"the machine ran out of memory. The task used 20 MiB, within its request of 50 MiB", "a higher limit would not have helped"},
		{state.Task{StallFraction: 0.07, StallDuration: time.Second}, samples{{ChargedUsage: 99 * limits.MiB, Stall: time.Second}},
			"Spent at least 7% of 1s waiting for memory", "work on less at a time"},
	} {
		if message, advice := buildMessage(c.task, c.samples...); !strings.Contains(message, c.message) || !strings.Contains(advice, c.advice) {
			t.Errorf("actual %q and %q\nwant %q and %q", message, advice, c.message, c.advice)
		}
	}
}

// The kernel's values are read one after another, so they need not add up.
func FuzzAnyValuesMakeASentence(f *testing.F) {
	f.Add(uint8(0), uint8(0), uint8(0), uint8(0), uint8(1))
	f.Add(uint8(0), uint8(0), uint8(200), uint8(0), uint8(1))
	f.Add(uint8(95), uint8(1), uint8(1), uint8(93), uint8(0))
	f.Fuzz(func(t *testing.T, usage, anon, shmem, kernel, kills uint8) {
		mib := func(n uint8) limits.Size { return limits.Size(n) * limits.MiB }
		message, _ := buildMessage(state.Task{}, limits.Sample{UnreclaimableUsage: mib(usage), TaskUsage: mib(usage), Anon: mib(anon), Shmem: mib(shmem), Kernel: mib(kernel), OOMKills: int64(kills)})
		if !strings.HasSuffix(message, ".") || strings.Contains(message, "%!") || strings.Contains(message, "cgroup") {
			t.Errorf("actual %q", message)
		}
	})
}
