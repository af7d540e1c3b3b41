package signals

import (
	"syscall"
	"testing"
)

func TestTerminationSignalMustBeCatchable(t *testing.T) {
	for text, expected := range map[string]syscall.Signal{
		"TERM": syscall.SIGTERM, "sigint": syscall.SIGINT, "10": syscall.SIGUSR1, "KILL": 0, "9": 0, "STOP": 0, "0": 0, "65": 0, "": 0,
		"RTMIN": 34, "rtmin+0": 34, "SIGRTMIN+3": 37, "RTMIN+30": 64, "RTMAX": 64, "RTMAX-2": 62, "RTMIN+31": 0, "RTMIN-1": 0, "RTMAX+1": 0, "RTMIN+": 0,
	} {
		if actual, err := ParseCatchableSignal(text); actual != expected || (err != nil) != (expected == 0) {
			t.Errorf("%q: actual %d, %v", text, actual, err)
		}
	}
}

func TestEveryNameParsesToItsSignal(t *testing.T) {
	for sig := syscall.Signal(1); sig <= maxSignal; sig++ {
		if actual := parseSignal(Name(sig)); actual != sig && sig != sigCancel && sig != sigSetXID {
			t.Errorf("%s: actual %d, expected %d", Name(sig), actual, sig)
		}
	}
}
