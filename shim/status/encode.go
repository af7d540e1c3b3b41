package status

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxBytes bounds the size of a status, whatever the task did.
	MaxBytes = 16 << 10
	// MaxTerminationLogBytes is the most that Kubernetes reads of a termination log.
	MaxTerminationLogBytes = 4 << 10
	// minHistoryBudget is the smallest budget at which a status keeps its history.
	minHistoryBudget = 128
)

// ErrNotStatus is returned for a file that contains something else.
var ErrNotStatus = errors.New("it is not a status that oomshim wrote")

// Decode parses a terminal status.
func Decode(data []byte) (Status, error) {
	var s Status
	if len(data) > MaxBytes || json.Unmarshal(data, &s) != nil || s.Version < 1 || s.ExitCode == nil ||
		!slices.Contains([]State{Finished, Failed, Killed, Error}, s.State) {
		return Status{}, ErrNotStatus
	}
	return s, nil
}

// MarshalLine returns the status as one line, for streams.
func (s Status) MarshalLine() []byte { return s.encode(MaxBytes) }

// MarshalIndent returns the status as it is stored in a file.
func (s Status) MarshalIndent() []byte { return s.encode(MaxBytes, jsontext.WithIndent("  ")) }

// MarshalTerminationLog returns the status as one line of at most MaxTerminationLogBytes.
func (s Status) MarshalTerminationLog() []byte { return s.encode(MaxTerminationLogBytes) }

// encode truncates the id last, because a scheduler identifies its task by it.
func (s Status) encode(maxBytes int, options ...json.Options) []byte {
	options = append(options, jsontext.AllowInvalidUTF8(true))
	for budget := maxBytes / 2; budget >= minHistoryBudget && len(s.ID) < maxBytes; budget /= 2 {
		if data := s.truncate(budget, len(s.ID)).marshal(options); len(data) <= maxBytes {
			return data
		}
	}
	for budget := maxBytes / 2; ; budget /= 2 {
		if data := s.Truncate(budget).marshal(options); len(data) <= maxBytes || budget == 0 {
			return data
		}
	}
}

func (s Status) marshal(options []json.Options) []byte {
	data, _ := json.Marshal(&s, options...) // every field can be encoded
	return append(EscapeControls(data), '\n')
}

// EscapeControls escapes the control characters in data that JSON permits and a terminal would interpret.
func EscapeControls(data []byte) []byte {
	escaped := make([]byte, 0, len(data)+1)
	for _, r := range string(data) {
		if r >= 0x7f && unicode.IsControl(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// Truncate returns a copy in which the command, and each other text that users
// control, takes at most about budget bytes.
func (s Status) Truncate(budget int) Status { return s.truncate(budget, max(budget, 64)) }

func (s Status) truncate(budget, maxIDBytes int) Status {
	truncateText := func(text string, maxBytes int) string {
		if len(text) <= maxBytes {
			return text
		}
		s.Truncated = true
		return strings.ToValidUTF8(text[:maxBytes], "") + "…"
	}
	truncateCount := func(count int) int {
		s.Truncated = s.Truncated || count > budget/8
		return min(count, budget/8)
	}
	sentenceBudget := max(budget, min(8*budget, 512)) // sentences are truncated after arguments

	const argumentOverhead = 8 // quotes, a comma and indentation
	var command, problems []string
	remaining := budget
	for _, arg := range s.Command {
		if remaining <= 0 {
			s.Truncated = true
			break
		}
		command = append(command, truncateText(arg, remaining))
		remaining -= len(arg) + argumentOverhead
	}
	for _, problem := range s.Problems[:truncateCount(len(s.Problems))] {
		problems = append(problems, truncateText(problem, sentenceBudget/4))
	}
	s.Command, s.Problems = command, problems
	s.ID = truncateText(s.ID, maxIDBytes)
	s.Message = truncateText(s.Message, sentenceBudget)
	if s.Data != nil {
		s.Data = &Data{Path: truncateText(s.Data.Path, sentenceBudget), SizeBytes: s.Data.SizeBytes}
	}
	if s.OOM != nil {
		s.OOM = new(*s.OOM)
		s.OOM.Advice = truncateText(s.OOM.Advice, sentenceBudget)
		s.OOM.Largest = slices.Clone(s.OOM.Largest[:truncateCount(len(s.OOM.Largest))])
		for i := range s.OOM.Largest {
			s.OOM.Largest[i].Name = truncateText(s.OOM.Largest[i].Name, 64)
			if command := s.OOM.Largest[i].Command; command != nil {
				s.OOM.Largest[i].Command = new(truncateText(*command, budget/4))
			}
		}
		s.OOM.Threads = s.OOM.Threads[:truncateCount(len(s.OOM.Threads))]
		s.OOM.Files = slices.Clone(s.OOM.Files[:truncateCount(len(s.OOM.Files))])
		for i := range s.OOM.Files {
			s.OOM.Files[i].Path = truncateText(s.OOM.Files[i].Path, budget/4)
		}
	}
	s.Victims = s.Victims[len(s.Victims)-truncateCount(len(s.Victims)):]
	if budget < minHistoryBudget {
		s.Memory.History = nil
	}
	return s
}
