package config

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/oomshim/oomshim/limits"
)

// assignment is a setting with its unparsed value. label identifies it in an error.
type assignment struct {
	setting     *Setting
	label, text string
}

// layer is the settings from one origin: the command line, a spec or a Mesos description.
type layer struct {
	assignments []assignment
	command     []string
	program     string
}

func (l *layer) add(key, label, text string) {
	l.assignments = append(l.assignments, assignment{findSetting(key), label, text})
}

// applyTo applies every valid assignment to t, and returns the first error.
func (l *layer) applyTo(t *Task) (firstErr error) {
	if len(l.command) > 0 {
		t.Command, t.Program = l.command, l.program
	}
	for _, a := range l.assignments {
		err := errors.New("contains a NUL character; remove it")
		if !strings.Contains(a.text, "\x00") {
			err = a.setting.set(t, a.text)
		}
		switch {
		case err == nil || firstErr != nil:
		case a.setting.Name == "env": // the value may be a secret
			firstErr = fmt.Errorf("%s: %w", a.label, err)
		default:
			firstErr = fmt.Errorf("%s %.80q: %w", a.label, a.text, err)
		}
	}
	return firstErr
}

// Source collects the command line of one task.
type Source struct {
	Command []string // overrides the file's command, unless empty

	flags []assignment
	files []assignment // --spec and --mesos
}

// SetFlag records a flag. Validation is deferred to Load, so that an invalid flag still gets a status.
func (s *Source) SetFlag(setting *Setting, text string) {
	if flag := (assignment{setting, "--" + setting.Name, text}); setting.set == nil {
		s.files = append(s.files, flag)
	} else {
		s.flags = append(s.flags, flag)
	}
}

// File returns the path of the spec or the Mesos description, or "".
func (s *Source) File() string {
	if len(s.files) == 0 {
		return ""
	}
	return s.files[len(s.files)-1].text
}

// Load returns the validated task. With an error, the task has the valid settings, such as the status path.
func (s *Source) Load() (Task, error) {
	var data []byte
	var readErr error
	if len(s.files) > 0 {
		data, readErr = ReadFile(s.File())
	}
	t, err := s.buildTask(data)
	t.HasExplicitID = t.ID != ""
	t.ID = cmp.Or(t.ID, fmt.Sprintf("%012x", rand.Uint64()>>16))
	err = cmp.Or(readErr, err)
	if err == nil {
		err = s.validateTask(&t)
	}
	return t, err
}

// ParseLimits returns the limits that result if data is the content of the file.
func (s *Source) ParseLimits(data []byte) (limits.Limits, error) {
	t, err := s.buildTask(data)
	return t.Limits, err
}

func (s *Source) buildTask(data []byte) (Task, error) {
	t := NewDefaultTask()
	var fileErr error
	if len(s.files) > 0 {
		file, parseErr := parseLayer(s.files[len(s.files)-1].setting.Name, data)
		if err := cmp.Or(parseErr, file.applyTo(&t)); err != nil {
			fileErr = fmt.Errorf("parse %s: %w", formatPath(s.File()), err)
		}
	}
	flagErr := (&layer{assignments: s.flags, command: s.Command}).applyTo(&t)
	return t, cmp.Or(fileErr, flagErr, t.Limits.Validate())
}

// parseLayer parses data in the format "spec" or "mesos". With an error, the layer is partial.
func parseLayer(format string, data []byte) (*layer, error) {
	l := &layer{}
	switch text, err := decodeText(data); {
	case err != nil:
		return l, err
	case format == "mesos":
		return l, l.parseMesos(text)
	default:
		return l, l.parseSpec(text)
	}
}

// validateTask checks the settings against each other and the file system, and resolves t.User.
func (s *Source) validateTask(t *Task) (err error) {
	switch {
	case len(s.files) > 1:
		return errors.New("only one --spec or --mesos can be given")
	case len(t.Command) == 0 && len(s.files) > 0 && s.files[0].setting.Name == "mesos":
		return errors.New("no command to run; give one in the description or after the flags, or run a group of several tasks with oomshim-mesos-executor")
	case len(t.Command) == 0:
		return errors.New("no command to run; give one, as in: oomshim run -m 512M -- COMMAND")
	case strings.Contains(t.Program+strings.Join(t.Command, ""), "\x00"):
		return errors.New("the command contains a NUL character; remove it")
	case t.Parent != "" && t.Enforce == Sampled:
		return errors.New("--parent conflicts with --enforce sampled, which creates no cgroup; omit one of them")
	case t.GraceMemory.IsEnabled() && t.Limits.TermAt.Off:
		return errors.New("--grace-memory conflicts with --term-at off, because it applies only at the threshold; omit one of them")
	case t.GraceMemory.IsEnabled() && t.OOMPolicy == OOMPolicyProcess:
		return errors.New("--grace-memory conflicts with --oom-policy process, because a running task never exceeds its limit; omit one of them")
	case t.GraceMemory.IsEnabled() && t.Enforce == Sampled:
		return errors.New("--grace-memory conflicts with --enforce sampled, which creates no cgroup; omit one of them")
	case t.ThresholdHook != "" && (t.Limits.TermAt.Off || t.Limits.Memory == limits.Unlimited && t.Limits.TermAt.Bytes == 0 && !t.Watch):
		return errors.New("--on-threshold needs a threshold; give --memory a limit, or --term-at a size")
	case t.WarnSignal != 0 && t.WarnAt == (limits.TermAt{}):
		return errors.New("--warn-signal needs a warning level; add one such as --warn-at 80%")
	case t.WarnAt.Fraction > 0 && t.Limits.Memory == limits.Unlimited:
		return errors.New("--warn-at in percent needs a limit; give --warn-at a size, or --memory a limit")
	case t.Limits.Memory > 0 && t.WarnAt.Bytes > t.Limits.Memory:
		return fmt.Errorf("--warn-at (%s) is above the limit (%s); lower --warn-at or raise --memory", t.WarnAt.Bytes, t.Limits.Memory)
	case t.Watch && (s.File() == "-" || !hasFileType(s.File(), 0)):
		return errors.New("--watch requires a regular file; give one with --spec FILE or --mesos FILE")
	case t.Cwd != "" && !hasFileType(t.Cwd, os.ModeDir):
		return fmt.Errorf("--cwd %q: not an accessible directory; create it, or give another", t.Cwd)
	case t.userName != "":
		t.User, err = lookUpUser(t.userName)
	}
	return err
}

// hasFileType reports whether path exists and has the type fileType, which is 0 for a regular file.
func hasFileType(path string, fileType os.FileMode) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fileType
}
