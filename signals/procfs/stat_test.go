package procfs

import (
	"os"
	"testing"

	"github.com/oomshim/oomshim/signals/process"
)

func TestOwnStatIsRead(t *testing.T) {
	if actual, err := readStat(os.Getpid()); err != nil || actual.parentPID != os.Getppid() || actual.threadCount < 1 || !actual.isProcessAlive() {
		t.Errorf("actual %+v, %v", actual, err)
	}
}

func TestExitedProcessIsNotAnError(t *testing.T) {
	const unusedPID = 1<<22 + 1 // above PID_MAX_LIMIT
	if alive, err := IsAlive(process.ID{PID: unusedPID}); alive || err != nil {
		t.Errorf("IsAlive: %t, %v", alive, err)
	}
	if memory, err := ReadMemory(unusedPID); memory.RSS() != 0 || err != nil {
		t.Errorf("ReadMemory: %+v, %v", memory, err)
	}
}

// A process chooses its own name, so no name may shift the fields after it.
func FuzzProcessStat(f *testing.F) {
	for _, name := range []string{"sh", "a) Z 1 (b", "two\nlines", ""} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		actual := parseStat([]byte("1 (" + name + ") S 4 5 6 7 -1 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32\n"))
		expected := stat{
			state: 'S', parentPID: 4, faults: 10, systemTicks: 15, threadCount: 20, startTime: 22, pendingSignals: 31,
			session: 6, userTicks: 14, reapedFaults: 11, reapedUserTicks: 16, reapedSystemTicks: 17,
		}
		if actual != expected {
			t.Errorf("actual %+v", actual)
		}
		if parseStat([]byte("1 ("+name+") S 4")) != (stat{}) {
			t.Error("an incomplete line was accepted")
		}
	})
}
