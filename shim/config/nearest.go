package config

import (
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// aliases lists, for a setting, the names that other tools use for it.
var aliases = map[string][]string{
	"command": {"cmd", "args", "argv", "entrypoint"}, "memory": {"limit", "limits", "resources", "ram", "max-memory"},
	"memory-request": {"request", "requests"}, "cwd": {"workdir", "working-dir", "dir"}, "id": {"name"},
}

// FindNearest returns the candidate that the unknown flag or key name most likely means.
func FindNearest(name string, candidates []string) (nearest string) {
	name = strings.ReplaceAll(strings.ToLower(name[:min(len(name), 64)]), "_", "-")
	minDistance := math.MaxInt
	for _, candidate := range candidates {
		normalized := strings.ReplaceAll(candidate, "_", "-")
		distance := levenshtein.ComputeDistance(name, normalized)
		switch {
		case slices.Contains(aliases[normalized], name):
			return candidate
		case len(name) > 2 && strings.HasPrefix(normalized, name):
			distance = min(distance, 1) // "mem" means "memory", and "memory-req" means "memory-request"
		case strings.HasPrefix(name, normalized):
			distance = min(distance, 2) // "memory-limit" means "memory"
		}
		if distance < minDistance {
			nearest, minDistance = candidate, distance
		}
	}
	return nearest
}

func findNearestKey(key string) string {
	keys := []string{"command"}
	for _, setting := range Settings {
		if setting.set != nil {
			keys = append(keys, setting.Key())
		}
	}
	return FindNearest(key, keys)
}
