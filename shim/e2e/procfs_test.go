package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// readText returns an empty string for a file that cannot be read.
func readText(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

// parseIntField returns the integer after key in the text of a kernel file, or 0.
func parseIntField(text, key string) int64 {
	_, rest, _ := strings.Cut("\n"+text, "\n"+key)
	return parseLeadingInt(rest)
}

// parseLeadingInt returns the integer at the start of text, or 0.
func parseLeadingInt(text string) int64 {
	var number int64
	_, _ = fmt.Sscan(text, &number)
	return number
}

func readProcFile(pid int, name string) string {
	return readText(fmt.Sprintf("/proc/%d/%s", pid, name))
}

func listAllPIDs() []int {
	var pids []int
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		pids = append(pids, pid)
	}
	return pids
}

// processStatus is the part of /proc/PID/status that the tests use.
type processStatus struct {
	parentPID, sessionID int
	isSleeping           bool
	// hasExited is also set for a zombie, once all its threads have exited.
	hasExited bool
}

func readProcessStatus(pid int) processStatus {
	text := readProcFile(pid, "status")
	isZombie := strings.Contains(text, "(zombie)") || strings.Contains(text, "(dead)")
	return processStatus{
		parentPID:  int(parseIntField(text, "PPid:")),
		sessionID:  int(parseIntField(text, "NSsid:")),
		isSleeping: strings.Contains(text, "(sleeping)"),
		hasExited:  text == "" || isZombie && parseIntField(text, "Threads:") <= 1,
	}
}

// signalProcesses ignores a process that has already exited.
func signalProcesses(pids []int, sig syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig)
	}
}

func readTotalRAM(t testing.TB) uint64 {
	t.Helper()
	var info syscall.Sysinfo_t
	requireNoError(t, syscall.Sysinfo(&info))
	return info.Totalram
}
