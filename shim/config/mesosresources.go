package config

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// addMesosResource adds the request and the limit for name, "mem" or "cpus", summed over parts.
func (l *layer) addMesosResource(parts []mesosInfo, name string) error {
	request, limit, err := sumResource(parts, name)
	limitKey, requestKey, unit := "cpus", "cpu_request", ""
	if name == "mem" {
		limitKey, requestKey, unit = "memory", "memory_request", "M"
	}
	if math.IsInf(limit, 1) {
		l.add(limitKey, "limits."+name, "unlimited")
	} else if limit > 0 {
		l.add(limitKey, name+" limit", formatNumber(limit)+unit)
	}
	// An unset memory request follows the limit, which a flag may override.
	if request > 0 && (name != "mem" || request != limit) {
		l.add(requestKey, name+" resource", formatNumber(request)+unit)
	}
	return err
}

// sumResource sums the resource name over parts. The limit of a part defaults to its request.
func sumResource(parts []mesosInfo, name string) (request, limit float64, err error) {
	for _, part := range parts {
		var partRequest float64
		for _, resource := range part.Resources {
			if resource.Name == name {
				partRequest += parseMesosNumber(resource.Scalar)
			}
		}
		partLimit := partRequest
		if value, found := part.Limits[name]; found {
			partLimit = cmp.Or(parseMesosNumber(value), math.NaN())
		}
		switch {
		case math.IsNaN(partRequest) || math.IsInf(partRequest, 0):
			return 0, 0, fmt.Errorf(`%s resource: expected a non-negative number, as in "scalar": {"value": 1}`, name)
		case math.IsNaN(partLimit):
			return 0, 0, fmt.Errorf(`limits.%s: expected a number above 0, or "Infinity"`, name)
		}
		request, limit = request+partRequest, limit+partLimit
	}
	// Mesos rounds scalars to three decimals, so that 0.1 + 0.2 is 0.3.
	return math.Round(request*1000) / 1000, math.Round(limit*1000) / 1000, nil
}

// parseMesosNumber parses N or {"value": N}, where N may be quoted. It returns NaN for a negative or invalid N.
func parseMesosNumber(value jsontext.Value) float64 {
	var scalar struct{ Value jsontext.Value }
	if unmarshalObject(value, &scalar) == nil {
		value = scalar.Value
	}
	text, _ := formatScalar(value)
	if number, err := strconv.ParseFloat(text, 64); err == nil && number >= 0 {
		return number
	}
	return math.NaN()
}

// addMesosDurations adds the maximum grace period of parts, and their minimum nonzero
// completion time, since a group fails with its first task.
func (l *layer) addMesosDurations(parts []mesosInfo) error {
	var gracePeriods, timeouts []float64
	for _, part := range parts {
		gracePeriods = appendNanoseconds(appendNanoseconds(gracePeriods, part.KillPolicy.GracePeriod), part.ShutdownGracePeriod)
		timeouts = appendNanoseconds(timeouts, part.MaxCompletionTime)
	}
	if slices.ContainsFunc(slices.Concat(gracePeriods, timeouts), math.IsNaN) {
		return errors.New(`a grace period or max_completion_time needs nanoseconds that are not negative, as in {"nanoseconds": 3000000000}`)
	}
	if len(gracePeriods) > 0 {
		l.add("grace", "grace period", formatNumber(slices.Max(gracePeriods))+"ns")
	}
	timeouts = slices.DeleteFunc(timeouts, func(timeout float64) bool { return timeout == 0 })
	if len(timeouts) > 0 {
		l.add("timeout", "max_completion_time", formatNumber(slices.Min(timeouts))+"ns")
	}
	return nil
}

func appendNanoseconds(values []float64, duration *mesosDuration) []float64 {
	if duration == nil {
		return values
	}
	return append(values, parseMesosNumber(duration.Nanoseconds))
}
