package mesos

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const tokenVariable = "MESOS_EXECUTOR_AUTHENTICATION_TOKEN"

// environment is the configuration that the agent passes in MESOS_* variables.
type environment struct {
	network, address        string // of the agent, for net.Dial
	frameworkID, executorID string
	sandbox                 string
	token                   string

	checkpoint                  bool
	recoveryTimeout, maxBackoff time.Duration
	shutdownGracePeriod         time.Duration
}

// readEnvironment uses the agent's own defaults for durations that are not set.
func readEnvironment(getenv func(string) string) (environment, error) {
	var firstErr error
	getRequired := func(name string) string {
		if getenv(name) == "" {
			firstErr = cmp.Or(firstErr, fmt.Errorf("%s is not set; a Mesos agent must start this program, as a task's executor (see --help)", name))
		}
		return getenv(name)
	}
	getDuration := func(name, defaultValue string) time.Duration {
		duration, ok := parseDuration(cmp.Or(getenv(name), defaultValue))
		if !ok {
			firstErr = cmp.Or(firstErr, fmt.Errorf("%s %.80q: expected a Mesos duration, such as 5secs or 15mins", name, getenv(name)))
		}
		return duration
	}
	env := environment{
		network: "unix", address: getenv("MESOS_DOMAIN_SOCKET"),
		frameworkID: getRequired("MESOS_FRAMEWORK_ID"), executorID: getRequired("MESOS_EXECUTOR_ID"),
		sandbox: getRequired("MESOS_SANDBOX"), token: getenv(tokenVariable),
		checkpoint:          getenv("MESOS_CHECKPOINT") == "1" || getenv("MESOS_CHECKPOINT") == "true",
		recoveryTimeout:     getDuration("MESOS_RECOVERY_TIMEOUT", "15mins"),
		maxBackoff:          getDuration("MESOS_SUBSCRIPTION_BACKOFF_MAX", "2secs"),
		shutdownGracePeriod: getDuration("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", "5secs"),
	}
	if env.address == "" {
		env.network, env.address = "tcp", getRequired("MESOS_AGENT_ENDPOINT")
		if _, _, err := net.SplitHostPort(env.address); err != nil {
			firstErr = cmp.Or(firstErr, fmt.Errorf("MESOS_AGENT_ENDPOINT %.80q: expected IP:PORT", env.address))
		}
	} else if len(env.address) >= len(unix.RawSockaddrUnix{}.Path) {
		relative, _ := filepath.Rel(env.sandbox, env.address) // the sandbox is the working directory
		env.address = cmp.Or(relative, env.address)
	}
	return env, firstErr
}

var durationUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "ms": time.Millisecond, "secs": time.Second,
	"mins": time.Minute, "hrs": time.Hour, "days": 24 * time.Hour, "weeks": 7 * 24 * time.Hour,
}

// parseDuration parses the format of Mesos's Duration type: a decimal number and one unit.
func parseDuration(text string) (duration time.Duration, ok bool) {
	suffix := strings.TrimLeft(text, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, suffix), 64)
	unit, known := durationUnits[suffix]
	return time.Duration(min(number*float64(unit), math.MaxInt64/2)), err == nil && known
}

// hideToken keeps the authentication token from tasks: they do not inherit it, and
// unless they are root they cannot read it from this process's /proc/PID/environ.
func hideToken() error {
	if os.Getenv(tokenVariable) == "" {
		return nil
	}
	if err := cmp.Or(os.Unsetenv(tokenVariable), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)); err != nil {
		return fmt.Errorf("hide %s from tasks: %w", tokenVariable, err)
	}
	return nil
}
