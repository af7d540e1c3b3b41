package hook

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/oomshim/oomshim/shim/config"
	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

const isolatedPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// IsolationProblem is the entry in a status's problems for a hook that an isolated Runner ran.
const IsolationProblem = "The launcher's environment was lost with the shim and its watchdog, so the hook got only --env, HOME, USER, LOGNAME, a default PATH and OOMSHIM_*."

func buildEnvironment(task *state.Task, result status.Status, isolated bool) []string {
	var reason status.Reason
	if result.Reason != nil {
		reason = *result.Reason
	}
	own := slices.Concat(task.Env, []string{
		formatIDVariable(result), "OOMSHIM_STATE=" + string(result.State),
		"OOMSHIM_REASON=" + string(reason), "OOMSHIM_EXIT_CODE=" + strconv.Itoa(*result.ExitCode),
	})
	if !isolated {
		return config.Task{Env: own, User: (*config.User)(task.User), Cwd: task.Cwd}.Environ()
	}
	entries := slices.Concat([]string{isolatedPath}, listAccountVariables(task.User), own)
	return (&exec.Cmd{Env: entries}).Environ() // it keeps the last entry of each name
}

func formatIDVariable(s status.Status) string {
	return "OOMSHIM_ID=" + strings.ReplaceAll(s.Truncate(status.MaxBytes/2).ID, "\x00", "")
}

// listAccountVariables returns HOME, USER and LOGNAME. It does not use os/user, which
// takes them from this process's environment if /etc/passwd has no entry.
func listAccountVariables(user *state.User) []string {
	if user != nil {
		return user.Env
	}
	const nameField, uidField, homeField = 0, 2, 5
	uid := strconv.Itoa(os.Geteuid())
	name, home := uid, "/"
	accounts, _ := os.ReadFile("/etc/passwd") // an image may have none
	for line := range strings.Lines(string(accounts)) {
		if fields := strings.Split(line, ":"); len(fields) > homeField && fields[uidField] == uid {
			name, home = fields[nameField], fields[homeField]
			break
		}
	}
	return []string{"HOME=" + home, "USER=" + name, "LOGNAME=" + name}
}
