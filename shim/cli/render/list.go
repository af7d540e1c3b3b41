package render

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oomshim/oomshim/shim/control"
	"github.com/oomshim/oomshim/shim/status"
)

// FormatTaskTable returns a table with one row for each running task.
func FormatTaskTable(tasks []control.Task, showUID bool, now time.Time, terminal Terminal) string {
	columns := []column{{"ID", textColumn}, {"AGE", numberColumn}, {"USAGE", numberColumn}, {"LIMIT", numberColumn}, {"CPU", numberColumn}, {"COMMAND", textColumn}}
	if showUID {
		columns = slices.Insert(columns, 1, column{"UID", numberColumn})
	}
	var rows [][]span
	for _, task := range tasks {
		s := task.Status
		row := []span{
			{plain, s.ID}, formatSecondsCell(computeDurationSeconds(s, now)), formatSizeCell(s.Memory.UsageBytes),
			formatSizeCell(s.Memory.EffectiveLimitBytes()), formatSecondsCell(sumCPUSeconds(s.CPU)), {plain, formatCommand(s.Command)},
		}
		if showUID {
			row = slices.Insert(row, 1, span{plain, strconv.Itoa(task.UID)})
		}
		rows = append(rows, row)
	}
	r := &renderer{Terminal: terminal}
	r.writeTable(columns, rows)
	return r.out.String()
}

func sumCPUSeconds(cpu status.CPU) *float64 {
	if cpu.UserSeconds == nil || cpu.SystemSeconds == nil {
		return nil
	}
	return new(*cpu.UserSeconds + *cpu.SystemSeconds)
}

// FormatTaskLines returns one line of JSON for each task: its running status, with
// the additional keys shim_pid, uid and status_path.
func FormatTaskLines(tasks []control.Task) string {
	var out strings.Builder
	for _, task := range tasks {
		shimPID, statusPath := "null", "null"
		if task.ShimPID != 0 {
			shimPID = strconv.Itoa(task.ShimPID)
		}
		if task.StatusPath != "" {
			quoted, _ := jsontext.AppendQuote(nil, task.StatusPath) // the error reports that invalid UTF-8 was replaced
			statusPath = string(status.EscapeControls(quoted))
		}
		out.Write(bytes.TrimSuffix(task.Status.MarshalLine(), []byte("}\n")))
		fmt.Fprintf(&out, `,"shim_pid":%s,"uid":%d,"status_path":%s}`+"\n", shimPID, task.UID, statusPath)
	}
	return out.String()
}
