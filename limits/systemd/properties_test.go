package systemd

import (
	"math"
	"slices"
	"testing"
)

func TestOnlySetPropertiesAreListed(t *testing.T) {
	values := map[string]any{
		"DevicePolicy": "auto", "DeviceAllow": [][]any{}, "RestrictNetworkInterfaces": []any{false, []string{}},
		"IPAddressDeny": [][]any{{int32(2), []byte{0, 0, 0, 0}, uint32(0)}}, "ManagedOOMSwap": "kill", "ManagedOOMMemoryPressure": "auto",
	}
	for manager, expected := range map[Manager][]string{System: {"IPAddressDeny=", "ManagedOOMSwap="}, "1000": {"ManagedOOMSwap="}} {
		if actual := (Unit{Name: "a.service", Manager: manager}).parseProperties(values).Settings; !slices.Equal(actual, expected) {
			t.Errorf("manager %q: actual %q, expected %q", manager, actual, expected)
		}
	}
}

func TestMovableControllers(t *testing.T) {
	accounted := map[string]any{"MemoryAccounting": true, "TasksAccounting": true, "CPUWeight": uint64(math.MaxUint64)}
	for _, c := range []struct {
		version  string
		values   map[string]any
		expected []string
	}{
		{`"252.39-1~deb12u2"`, accounted, []string{"cpu"}},
		{`"v247"`, map[string]any{"MemoryMax": uint64(1 << 30), "CPUQuotaPerSecUSec": uint64(500000)}, []string{"pids"}},
		{`"252"`, map[string]any{"MemoryAccounting": false, "TasksAccounting": true}, []string{"memory", "cpu"}},
		{`"239 (239-82.el8)"`, accounted, []string{"memory", "cpu", "pids"}},
		{"", map[string]any{"Delegate": true, "DelegateControllers": []string{"cpu", "cpuacct", "memory", "pids"}}, nil},
		{"", map[string]any{"Delegate": true, "DelegateControllers": []string{"memory"}}, []string{"cpu", "pids"}},
	} {
		if actual := (Unit{Name: "a.service"}).parseProperties(c.values).listMovableControllers(c.version); !slices.Equal(actual, c.expected) {
			t.Errorf("systemd %s with %v: actual %q, expected %q", c.version, c.values, actual, c.expected)
		}
	}
}
