package procfs

import (
	"syscall"
	"testing"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/signals/process"
)

// These have the fields that gVisor's pkg/sentry/fsimpl/proc/task_files.go generates, in its order.
const (
	gVisorStatus = "Name:\tpython3\nState:\tS (sleeping)\nTgid:\t7\nPid:\t7\nPPid:\t1\nTracerPid:\t0\nFDSize:\t512\n" +
		"VmSize:\t98304 kB\nVmRSS:\t65536 kB\nVmData:\t73728 kB\nThreads:\t2\n" +
		"CapInh:\t0000000000000000\nCapPrm:\t0000000000000000\nCapEff:\t0000000000000000\nCapBnd:\t00000000a80425fb\n" +
		"Seccomp:\t0\nMems_allowed:\t1\nMems_allowed_list:\t0\n"
	gVisorStat = "7 (python3) S 1 1 1 0 0 0 0 0 0 0 12 3 0 0 20 0 2 0 41 100663296 16384 18446744073709551615 " +
		"0 0 0 0 0 0 0 0 0 0 0 0 17 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n"
)

func TestTotalRSSCountsWhereItsPartsAreNotReported(t *testing.T) {
	if actual := parseMemory(7, []byte(gVisorStatus)); actual.UnreclaimableBytes() != 64*limits.MiB || actual.Name() != "python3" {
		t.Errorf("the process: actual %+v", actual)
	}
	if actual := parseMemory(8, []byte(gVisorStatus)); actual.RSS() != 0 {
		t.Errorf("its second thread: actual %+v", actual)
	}
	if actual := parseMemory(7, []byte("Tgid:\t7\nVmRSS:\t8 kB\nRssAnon:\t0 kB\nRssFile:\t8 kB\n")); actual.UnreclaimableBytes() != 0 {
		t.Errorf("a Linux process with only file pages: actual %+v", actual)
	}
}

func TestHandlerIsAssumedWhereSignalMasksAreNotReported(t *testing.T) {
	for status, expected := range map[string]process.Disposition{gVisorStatus: process.DispositionHandled, "": process.DispositionDefault} {
		if actual := parseDisposition([]byte(status), syscall.SIGTERM); actual != expected {
			t.Errorf("actual %d, expected %d for %q", actual, expected, status)
		}
	}
}

func TestGVisorStatIdentifiesALiveProcess(t *testing.T) {
	if actual := parseStat([]byte(gVisorStat)); !actual.isProcessAlive() || actual.parentPID != 1 || actual.startTime != 41 {
		t.Errorf("actual %+v", actual)
	}
}
