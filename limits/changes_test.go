package limits

import (
	"reflect"
	"testing"
)

func TestChangesCoverEveryFieldInBothDirections(t *testing.T) {
	if reflect.TypeFor[Changes]().NumField() != reflect.TypeFor[Limits]().NumField() {
		t.Fatal("Changes and Limits have different fields")
	}
	full := Limits{Memory: 3 * MiB, Request: 2 * MiB, Swap: MiB, TermAt: TermAt{Off: true}, CPUs: 2, CPURequest: 1, Pids: 9}
	if actual := FindChanges(full, Limits{}).ApplyTo(Limits{}); actual != full {
		t.Errorf("setting every field gives %+v", actual)
	}
	if actual := FindChanges(Limits{}, full).ApplyTo(full); actual != (Limits{}) {
		t.Errorf("clearing every field gives %+v", actual)
	}
}

func TestChangesKeepFieldsThatEqualEveryBaseline(t *testing.T) {
	changes := FindChanges(Limits{Memory: MiB, CPUs: 1, Pids: 1}, Limits{Memory: MiB, CPUs: 1}, Limits{Memory: MiB, Pids: 1})
	if actual, expected := changes.ApplyTo(Limits{Memory: GiB}), (Limits{Memory: GiB, CPUs: 1, Pids: 1}); actual != expected {
		t.Errorf("actual %+v, expected %+v", actual, expected)
	}
}
