package render

import (
	"fmt"
	"strings"

	"github.com/oomshim/oomshim/shim/control"
	"github.com/oomshim/oomshim/shim/status"
)

// taskMetric is a metric family with one sample for each task that has a value.
type taskMetric struct {
	name, kind, help string
	// formatValue returns "" if the value is unknown.
	formatValue func(status.Status) string
}

func listTaskMetrics() []taskMetric {
	return []taskMetric{
		{"memory_usage_bytes", "gauge", "Unreclaimable memory usage.",
			func(s status.Status) string { return formatInteger(s.Memory.UsageBytes) }},
		{"memory_peak_bytes", "gauge", "Highest unreclaimable memory usage so far.",
			func(s status.Status) string { return formatInteger(s.Memory.PeakUnreclaimableBytes) }},
		{"memory_limit_bytes", "gauge", "The lower of the task's memory limit and its inherited limit.",
			func(s status.Status) string { return formatInteger(s.Memory.EffectiveLimitBytes()) }},
		{"memory_request_bytes", "gauge", "Memory request.",
			func(s status.Status) string { return formatInteger(s.Memory.RequestBytes) }},
		{"memory_threshold_bytes", "gauge", "Usage at which the task gets the termination signal.",
			func(s status.Status) string { return formatInteger(s.Memory.TermAtBytes) }},
		{"memory_stall_seconds_total", "counter", "Time spent waiting for memory.",
			func(s status.Status) string { return formatFloat(s.Memory.Pressure.StallSeconds) }},
		{"cpu_seconds_total", "counter", "CPU time in user and kernel mode.",
			func(s status.Status) string { return formatFloat(sumCPUSeconds(s.CPU)) }},
		{"cpu_throttled_seconds_total", "counter", "Time throttled by the CPU quota.",
			func(s status.Status) string { return formatFloat(s.CPU.ThrottledSeconds) }},
		{"start_time_seconds", "gauge", "Start time, in seconds since the Unix epoch.", formatStartTime},
		{"terminating", "gauge", "1 if the task has been sent the termination signal, and otherwise 0.", formatIsTerminating},
	}
}

func formatStartTime(s status.Status) string {
	if s.StartedAt == nil {
		return ""
	}
	return formatFloat(new(float64(s.StartedAt.UnixMilli()) / 1000))
}

func formatIsTerminating(s status.Status) string {
	if s.Termination == nil {
		return "0"
	}
	return "1"
}

// FormatMetrics returns the metrics of tasks in the Prometheus text format. The label
// run_id keeps the series of tasks with the same id distinct.
func FormatMetrics(tasks []control.Task, unresponsiveCount int) string {
	var out strings.Builder
	writeHeader := func(name, kind, help string) {
		fmt.Fprintf(&out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
	}
	writeHeader("oomshim_running_tasks", "gauge", "Number of running tasks whose shim responded.")
	fmt.Fprintln(&out, "oomshim_running_tasks", len(tasks))
	writeHeader("oomshim_unresponsive_shims", "gauge", "Number of shims that did not respond.")
	fmt.Fprintln(&out, "oomshim_unresponsive_shims", unresponsiveCount)

	labelEscaper := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	labels := make([]string, len(tasks))
	for i, task := range tasks {
		labels[i] = fmt.Sprintf(`{id="%s",run_id="%s",uid="%d"}`, labelEscaper.Replace(escapeLines(task.Status.ID)), task.RunID, task.UID)
	}
	for _, metric := range listTaskMetrics() {
		name := "oomshim_task_" + metric.name
		writeHeader(name, metric.kind, metric.help)
		for i, task := range tasks {
			if value := metric.formatValue(task.Status); value != "" {
				fmt.Fprintln(&out, name+labels[i], value)
			}
		}
	}
	return out.String()
}
