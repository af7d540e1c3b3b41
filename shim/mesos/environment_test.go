package mesos

import (
	"maps"
	"strings"
	"testing"
	"time"
)

func readEnvironmentWith(overrides map[string]string) (environment, error) {
	variables := map[string]string{
		"MESOS_FRAMEWORK_ID": "f", "MESOS_EXECUTOR_ID": "e", "MESOS_SANDBOX": "/sandbox", "MESOS_AGENT_ENDPOINT": "127.0.0.1:5051", "MESOS_CHECKPOINT": "0",
	}
	maps.Copy(variables, overrides)
	return readEnvironment(func(name string) string { return variables[name] })
}

func TestReadEnvironment(t *testing.T) {
	sandbox := "/" + strings.Repeat("s", 120)
	actual, err := readEnvironmentWith(map[string]string{
		"MESOS_CHECKPOINT": "1", "MESOS_RECOVERY_TIMEOUT": "1.5mins", "MESOS_SUBSCRIPTION_BACKOFF_MAX": "250ms", tokenVariable: "token",
		"MESOS_SANDBOX": sandbox, "MESOS_DOMAIN_SOCKET": sandbox + "/agent.sock",
	})
	expected := environment{
		network: "unix", address: "agent.sock", frameworkID: "f", executorID: "e", sandbox: sandbox, token: "token",
		checkpoint: true, recoveryTimeout: 90 * time.Second, maxBackoff: 250 * time.Millisecond, shutdownGracePeriod: 5 * time.Second,
	}
	if err != nil || actual != expected {
		t.Errorf("actual %+v, %v", actual, err)
	}
	if actual, err := readEnvironmentWith(nil); err != nil || actual.checkpoint || actual.network != "tcp" {
		t.Errorf("with MESOS_CHECKPOINT=0: %+v, %v", actual, err)
	}
}

func TestInvalidEnvironmentNamesTheVariable(t *testing.T) {
	for name, value := range map[string]string{
		"MESOS_FRAMEWORK_ID": "", "MESOS_SANDBOX": "", "MESOS_AGENT_ENDPOINT": "127.0.0.1", "MESOS_RECOVERY_TIMEOUT": "15m", "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD": "-1secs",
	} {
		if _, err := readEnvironmentWith(map[string]string{name: value}); err == nil || !strings.HasPrefix(err.Error(), name) {
			t.Errorf("%s=%s: %v", name, value, err)
		}
	}
}
