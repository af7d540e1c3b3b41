package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
	"github.com/oomshim/oomshim/signals"
	"github.com/oomshim/oomshim/signals/process"
)

// FormatNotice returns the line that tells the user about notice. Process names are not escaped.
func FormatNotice(s *state.State, notice policy.Notice) string {
	var descriptions []string
	for _, p := range notice.Processes {
		descriptions = append(descriptions, fmt.Sprintf("%s (pid %d, %s)", p.Name, p.PID, limits.Size(p.RSSBytes)))
	}
	processes := strings.Join(descriptions, ", ")
	switch notice.Kind {
	case policy.NoticeLeftovers:
		return fmt.Sprintf("the main process has exited; waiting up to %s (--leftover-timeout) for %s", status.FormatDuration(s.Task.LeftoverTimeout), processes)
	case policy.NoticeVictim:
		return fmt.Sprintf("reached the threshold at %s; sent %s to the largest process, %s", s.Sample.UnreclaimableUsage, signals.Name(s.Task.TermSignal), processes)
	case policy.NoticeWorkerKilled:
		return fmt.Sprintf("the OOM killer killed %s; the task goes on", cmp.Or(processes, "a process"))
	default:
		return ""
	}
}

func formatLeftovers(s *state.State) string {
	text := fmt.Sprintf("It left %s running (%s)", formatProcessCount(int64(s.LeftoverCount)), strings.Join(s.LeftoverNames, ", "))
	switch {
	case s.LeftoverLoss == state.LossUnreadInput:
		return fmt.Sprintf("%s, with unread input in a pipe and no progress within --grace (%s), so its output may be incomplete.", text, status.FormatDuration(s.Task.Grace))
	case s.LeftoverLoss == state.LossInterrupt:
		return text + ", still working when oomshim was interrupted."
	case s.LeftoverLoss == state.LossTimeout && s.Task.Timeout > 0 && s.TermSentAt >= s.Task.Timeout:
		return fmt.Sprintf("%s, still working at its timeout of %s.", text, s.Task.Timeout)
	case s.LeftoverLoss == state.LossTimeout:
		return fmt.Sprintf("%s, still working after --leftover-timeout (%s).", text, status.FormatDuration(s.Task.LeftoverTimeout))
	}
	return text + "."
}

func formatVictims(s *state.State) string {
	text := fmt.Sprintf("It lost %s for lack of memory", formatProcessCount(s.VictimCount))
	var names []string
	for _, victim := range s.Victims {
		if !slices.Contains(names, victim.Name) {
			names = append(names, victim.Name)
		}
	}
	if len(names) == 0 {
		return text + "."
	}
	return fmt.Sprintf("%s (%s).", text, strings.Join(names, ", "))
}

// describeSignal adds a shell's words to the signal's name: "SIGSEGV (Segmentation fault, core dumped)".
func describeSignal(exit process.Exit) string {
	var details []string
	if description := exit.Signal.String(); !strings.HasPrefix(description, "signal ") { // real-time signals have none
		details = append(details, strings.ToUpper(description[:1])+description[1:])
	}
	if exit.CoreDumped {
		details = append(details, "core dumped")
	}
	if len(details) == 0 {
		return signals.Name(exit.Signal)
	}
	return fmt.Sprintf("%s (%s)", signals.Name(exit.Signal), strings.Join(details, ", "))
}
