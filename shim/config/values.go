package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/oomshim/oomshim/limits"
)

const (
	maxCores = 100_000
	maxPids  = 4<<20 - 1 // one below the kernel's PID_MAX_LIMIT
)

// equalsAnyFold reports whether text is one of words, ignoring case and surrounding whitespace.
func equalsAnyFold(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(strings.TrimSpace(text), word) })
}

// parseLimit rejects a size below 1 MiB, which is almost always a missing unit.
func parseLimit(text string) (limits.Size, error) {
	if equalsAnyFold(text, "unlimited", "max") {
		return limits.Unlimited, nil
	}
	size, err := limits.ParseSize(text)
	if err != nil || size >= limits.MiB {
		return size, err
	}
	if number, _ := strconv.ParseFloat(strings.TrimSpace(text), 64); number >= 1 {
		return 0, fmt.Errorf("below the minimum of 1M, since a bare number is bytes; did you mean %gM?", number)
	}
	return 0, errors.New("below the minimum of 1M; use a size such as 512M")
}

func parseSwap(text string) (limits.Size, error) {
	if size, err := limits.ParseSize(text); err == nil && size == 0 {
		return 0, nil
	}
	return parseLimit(text)
}

func parseGraceMemory(text string) (graceMemory limits.GraceMemory, err error) {
	switch size, sizeErr := limits.ParseSize(text); {
	case equalsAnyFold(text, "auto"):
		graceMemory.Auto = true
	case strings.Contains(text, "%"):
		graceMemory.Fraction, err = parsePercent(text)
	case sizeErr != nil || size > 0 && size < limits.MiB:
		err = errors.New("expected a size of at least 1M, a percentage such as 25%, auto, or 0")
	default:
		graceMemory.Bytes = size
	}
	return graceMemory, err
}

func parseOOMPolicy(text string) (OOMPolicy, error) {
	if policy := OOMPolicy(text); policy == OOMPolicyTask || policy == OOMPolicyProcess {
		return policy, nil
	}
	return "", errors.New("expected task or process")
}

func parsePropagateOOM(text string) (PropagateOOM, error) {
	if mode := PropagateOOM(text); mode == PropagateAuto || mode == PropagateAlways || mode == PropagateNever {
		return mode, nil
	}
	return "", errors.New("expected auto, always or never")
}

func parseTermAt(text string) (termAt limits.TermAt, err error) {
	switch {
	case equalsAnyFold(text, "off"):
		termAt.Off = true
	case strings.Contains(text, "%"):
		termAt.Fraction, err = parsePercent(text)
	default:
		termAt.Bytes, err = limits.ParseSize(text)
		if err == nil && termAt.Bytes < limits.MiB {
			err = errors.New("below the minimum of 1M; use a size such as 200M, a percentage such as 85%, or off")
		}
	}
	return termAt, err
}

// parseWarnAt returns the zero value for "off".
func parseWarnAt(text string) (limits.TermAt, error) {
	warnAt, err := parseTermAt(text)
	warnAt.Off = false
	return warnAt, err
}

// parsePercent returns a fraction in (0, 1], or 0 for "off".
func parsePercent(text string) (float64, error) {
	digits, hasSuffix := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if hasSuffix && err == nil && percent > 0 && percent <= 100 || equalsAnyFold(text, "off") {
		return percent / 100, nil
	}
	return 0, errors.New("expected a percentage above 0% and at most 100%, such as 85%")
}

func newCoreParser(minCores float64) func(string) (float64, error) {
	return func(text string) (float64, error) {
		digits, isMillicores := strings.CutSuffix(strings.TrimSpace(text), "m")
		cores, err := strconv.ParseFloat(digits, 64)
		if isMillicores {
			cores /= 1000
		}
		if err == nil && cores >= minCores && cores <= maxCores || equalsAnyFold(text, "off", "unlimited", "max") {
			return cores, nil
		}
		return 0, fmt.Errorf("expected a number of cores from %g to %d, such as 2, 0.5 or 500m, or off", minCores, maxCores)
	}
}

func parsePids(text string) (int64, error) {
	count, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err == nil && count >= 1 && count <= maxPids || equalsAnyFold(text, "off", "unlimited", "max") {
		return count, nil
	}
	return 0, fmt.Errorf("expected an integer from 1 to %d, or off", maxPids)
}

func parseMode(text string) (Mode, error) {
	if !slices.Contains([]Mode{Auto, Cgroup, Sampled}, Mode(text)) {
		return Auto, errors.New("expected auto, cgroup or sampled")
	}
	return Mode(text), nil
}

func parseBool(text string) (bool, error) {
	if value, err := strconv.ParseBool(text); err == nil {
		return value, nil
	}
	return false, errors.New("expected true or false")
}

func parseString(text string) (string, error) { return text, nil }

// parseNonEmpty rejects the empty string, which an unset shell variable expands to.
func parseNonEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("empty value; give a value, or omit the setting")
	}
	return text, nil
}

func addEnv(t *Task, entry string) error {
	if strings.IndexByte(entry, '=') < 1 {
		return errors.New("missing variable name or value; use NAME=VALUE")
	}
	t.Env = append(t.Env, entry)
	return nil
}
