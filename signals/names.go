// Package signals sends and receives signals, reaps children, and suspends threads
// without a cgroup.
package signals

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The real-time signals, numbered as by glibc and the shells.
const (
	// sigCancel and sigSetXID are reserved by C libraries and the Go runtime.
	sigCancel   = 32
	sigSetXID   = 33
	minRealTime = 34
	maxSignal   = 64
)

// ParseCatchableSignal parses the name or number of a signal that a process can catch.
func ParseCatchableSignal(text string) (syscall.Signal, error) {
	sig := parseSignal(text)
	switch {
	case sig < 1 || sig > maxSignal:
		return 0, errors.New("not a signal; use a name such as TERM, INT, USR1 or RTMIN+3")
	case sig == unix.SIGKILL || sig == unix.SIGSTOP:
		return 0, errors.New("a program cannot catch that signal; use one such as TERM, with --grace 0 to kill at once")
	}
	return sig, nil
}

// parseSignal returns 0 for an unknown name.
func parseSignal(text string) syscall.Signal {
	if number, err := strconv.Atoi(text); err == nil {
		return syscall.Signal(number)
	}
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if !strings.HasPrefix(name, "SIGRT") {
		return unix.SignalNum(name)
	}
	for sig := syscall.Signal(minRealTime); sig <= maxSignal; sig++ {
		if slices.Contains(listRealTimeNames(sig), name) {
			return sig
		}
	}
	return 0
}

// listRealTimeNames returns the names of a real-time signal, the preferred one first.
func listRealTimeNames(sig syscall.Signal) []string {
	fromMin, fromMax := fmt.Sprintf("SIGRTMIN+%d", sig-minRealTime), fmt.Sprintf("SIGRTMAX-%d", maxSignal-sig)
	return []string{strings.TrimSuffix(fromMin, "+0"), strings.TrimSuffix(fromMax, "-0"), fromMin, fromMax}
}

// Name returns the name of sig, such as "SIGTERM" or "SIGRTMIN+3".
func Name(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	if sig >= minRealTime && sig <= maxSignal {
		return listRealTimeNames(sig)[0]
	}
	return "SIG" + strconv.Itoa(int(sig))
}
