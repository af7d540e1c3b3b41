package state

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/oomshim/oomshim/limits"
)

const pageBytes = 4096

// fillFields sets every field to a long value, so that a field that is added later counts
// too. Sizes and durations get the given values.
func fillFields(v reflect.Value, name string, size limits.Size, duration time.Duration) {
	const maxPID, maxTicks, maxNameBytes = 1 << 22, 1 << 35, 15
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			fillFields(value, field.Name, size, duration)
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillFields(v.Elem(), name, size, duration)
	case reflect.Slice, reflect.Array:
		if length, isSlice := (map[string]int{"Roots": 24, "Lowest": maxStoredPIDs, "Problems": 6})[name], v.Kind() == reflect.Slice; isSlice {
			v.Set(reflect.MakeSlice(v.Type(), max(length, 5), max(length, 5)))
		}
		for index := range v.Len() {
			fillFields(v.Index(index), name, size, duration)
		}
	case reflect.String:
		text := "REASON_CONTAINER_MEMORY_REQUEST_EXCEEDED"
		switch name {
		case "Name", "LeftoverNames":
			text = strings.Repeat("\x01", maxNameBytes)
		case "Problems":
			text = strings.Repeat("\x01", 320)
		case "Cause", "Origin", "LeftoverLoss":
			text = string(LossUnreadInput)
		}
		v.SetString(text)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Float64:
		v.SetFloat(12345678.901)
	case reflect.Int:
		v.SetInt(maxPID)
	default:
		switch {
		case v.Type() == reflect.TypeOf(duration):
			v.SetInt(int64(duration))
		case v.Type() == reflect.TypeOf(size), strings.HasSuffix(name, "Bytes"):
			v.SetInt(int64(size))
		case name == "StartTime":
			v.SetInt(maxTicks)
		default:
			v.SetInt(1e6)
		}
	}
}

func TestLargestCheckpointFitsItsPage(t *testing.T) {
	var c Checkpoint
	fillFields(reflect.ValueOf(&c).Elem(), "", 8<<40, 1000*24*time.Hour)
	c.History.Length = historyCapacity
	c.Limits.Ancestor, c.Limits.Swap = limits.Unlimited, limits.Unlimited
	c.PendingLimits = &c.Limits
	var buf bytes.Buffer
	if err := c.EncodeWithin(&buf, pageBytes); err != nil || buf.Len() > pageBytes {
		t.Fatalf("%d bytes, %v: %s", buf.Len(), err, &buf)
	}
	t.Logf("%d bytes", buf.Len())
	metadata, _ := Metadata{}.Encode()
	actual, err := Decode(metadata, buf.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	if len(actual.Roots) < len(c.Roots)/3 || !reflect.DeepEqual(actual.Unsignalled, c.Unsignalled) || actual.Victim != c.Victim ||
		actual.VictimCount != c.VictimCount || actual.Limits != c.Limits || actual.Trigger != c.Trigger || len(actual.Problems) == 0 {
		t.Errorf("actual %+v", actual.Checkpoint)
	}
	if len(c.Victims) != 5 || len(c.Problems[0]) != 320 || c.History.Length != historyCapacity {
		t.Errorf("the original was changed: %+v", c)
	}
}

func TestBusyServiceKeepsItsRootsAndVictims(t *testing.T) {
	var full Checkpoint
	fillFields(reflect.ValueOf(&full).Elem(), "", 64<<30, 30*24*time.Hour)
	c := Checkpoint{
		Limits: full.Limits, Main: full.Main, Roots: full.Roots, Sample: full.Sample, History: full.History, Totals: full.Totals,
		Largest: full.Largest, Problems: full.Problems, Victim: full.Victim, Victims: full.Victims,
	}
	c.History.Length = historyCapacity
	var buf bytes.Buffer
	if err := c.EncodeWithin(&buf, pageBytes); err != nil || buf.Len() > pageBytes {
		t.Fatalf("%d bytes, %v", buf.Len(), err)
	}
	metadata, _ := Metadata{}.Encode()
	if actual, err := Decode(metadata, buf.Bytes()); err != nil || len(actual.Roots) != 24 || len(actual.Victims) != 5 || actual.History.Length == 0 {
		t.Errorf("actual %+v, %v", actual, err)
	}
}

func TestCheckpointThatFitsIsComplete(t *testing.T) {
	c := Checkpoint{Problems: []string{strings.Repeat("x", 320)}}
	var actual, expected bytes.Buffer
	if c.EncodeWithin(&actual, pageBytes) != nil || c.EncodeTo(&expected) != nil || actual.String() != expected.String() {
		t.Errorf("actual %s, expected %s", &actual, &expected)
	}
}
