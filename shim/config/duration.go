package config

import (
	"errors"
	"regexp"
	"strings"
	"sync"
	"time"
)

const (
	day         = 24 * time.Hour
	maxDuration = 50 * 365 * day // sums of durations must not overflow
)

// getClockPattern matches [D-]HH:MM:SS. It is compiled on first use, to keep it out of most launches.
var getClockPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)$`)
})

// ParseDuration parses a duration such as 500ms, 1m30s, 1d12h or [D-]HH:MM:SS. A bare number is seconds.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	switch {
	case isDecimal(text):
		text += "s"
	case strings.Contains(text, ":"):
		text = getClockPattern().ReplaceAllString(text, "0${1}d${2}h${3}m${4}s")
	}
	days, remainder, hasDays := strings.Cut(text, "d")
	if !hasDays {
		days, remainder = "0", text
	} else if remainder == "" {
		remainder = "0"
	}
	// time.ParseDuration has no unit for days, so they are parsed as hours and scaled.
	daysAsHours, daysErr := time.ParseDuration(days + "h")
	duration, err := time.ParseDuration(remainder)
	if !isDecimal(days) || daysErr != nil || err != nil || duration < 0 || duration > maxDuration || daysAsHours > (maxDuration-duration)/24 {
		return 0, errors.New("expected a duration from 0 to 50 years, such as 500ms, 30s, 1h30m, 2d or [D-]HH:MM:SS")
	}
	return 24*daysAsHours + duration, nil
}

func isDecimal(text string) bool { return strings.Trim(text, "0123456789.") == "" }

func parsePositiveDuration(text string) (time.Duration, error) {
	duration, err := ParseDuration(text)
	if err == nil && duration == 0 {
		err = errors.New("expected a duration above 0, such as 30s")
	}
	return duration, err
}
