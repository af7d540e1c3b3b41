package e2e

import (
	"encoding/json/v2"
	"strings"
	"testing"
	"time"
)

// Functions named require* stop the test on a failure, and those named expect* let it continue.

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// requireNonNil dereferences a status field that must not be null.
func requireNonNil[T any](t testing.TB, name string, field *T) T {
	t.Helper()
	if field == nil {
		t.Fatalf("%s is null", name)
	}
	return *field
}

func expectEqual[T comparable](t testing.TB, name string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s is %v, expected %v", name, actual, expected)
	}
}

// expectMiB checks that a byte count is from minMiB to maxMiB, inclusive.
func expectMiB(t testing.TB, name string, bytes *int64, minMiB, maxMiB float64) {
	t.Helper()
	actual := float64(requireNonNil(t, name, bytes)) / (1 << 20)
	if actual < minMiB || actual > maxMiB {
		t.Errorf("%s is %.1f MiB, expected %g to %g", name, actual, minMiB, maxMiB)
	}
}

func expectContains(t testing.TB, name, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Errorf("%s does not contain %q: %q", name, substring, text)
		}
	}
}

func expectNotContains(t testing.TB, name, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if strings.Contains(text, substring) {
			t.Errorf("%s contains %q: %q", name, substring, text)
		}
	}
}

func decodeJSON[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %q", err, text)
	}
	return value
}

// waitUntil polls condition, and stops the test after conditionTimeout.
func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	if !pollUntil(conditionTimeout, condition) {
		t.Fatalf("wait until %s: timed out after %s", description, conditionTimeout)
	}
}

// pollUntil reports whether condition became true within timeout. The interval is
// longer in the guest, where polling takes the only CPU from the task.
func pollUntil(timeout time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(timeout)
	for !condition() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(selectByMachine(2*time.Millisecond, 20*time.Millisecond))
	}
	return true
}
