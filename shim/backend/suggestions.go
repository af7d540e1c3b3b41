package backend

import (
	"fmt"
	"os"
	"strings"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

// ListSuggestions returns changes that would allow or improve the enforcement of limit,
// best first. It is empty if a cgroup can be created.
func (e *Environment) ListSuggestions(limit limits.Size) (suggestions []string) {
	if e.CgroupErr == nil {
		return nil
	}
	size := "512M"
	if limit != limits.Unlimited {
		size = limit.FormatFlag()
	}
	add := func(suggestion string) { suggestions = append(suggestions, suggestion) }
	inheritable := e.SelectMode(limit) != ""
	switch {
	case e.explicitParent != "":
		add("give --parent a cgroup that exists and that this user may write to, as /proc/self/cgroup would name it, or omit it")
		return suggestions
	case e.Parent == nil:
		add("mount the cgroup file system: mount -t cgroup2 none /sys/fs/cgroup")
	case os.Getenv("SLURM_JOB_ID") != "":
		if !inheritable {
			add(fmt.Sprintf("ask Slurm for the limit: sbatch --mem=%v, or srun --mem=%v", size, size))
		}
	case e.Unit.IsService() && (e.Parent.V2 || len(e.movableControllers) > 0):
		settings := "Delegate=yes"
		if e.Parent.IsReadOnly() {
			settings += " and ProtectControlGroups=no"
		}
		add(fmt.Sprintf("add %v under [Service] in %v, and restart it", settings, e.Unit.Name))
		if !inheritable {
			add(fmt.Sprintf("or add MemoryMax=%v there, for oomshim to inherit", size))
		}
	case e.Parent.V2 && e.Unit.IsLogin() && e.Unit.CheckReachable() != nil:
		add(fmt.Sprintf("start this user's systemd: sudo loginctl enable-linger %v", os.Geteuid()))
	case e.Unit.IsLogin() && (e.Parent.V2 || len(e.movableControllers) > 0):
		add("set the session's limits on the user's slice instead, where a new scope is subject to them")
	case e.Parent.IsReadOnly():
		if !inheritable {
			add(fmt.Sprintf("give the container the limit: docker run --memory %v, or resources.limits.memory: %vi in Kubernetes", size, size))
		}
		add("for a limit of the task's own, start the container with /sys/fs/cgroup writable")
	case e.Unit.Name != "" && (e.Parent.V2 || len(e.movableControllers) > 0):
		add(fmt.Sprintf("start %v with systemd-run -p Delegate=yes", e.Unit.Name))
	case os.Geteuid() != 0:
		add(fmt.Sprintf("have root create the cgroup, and keep your own user: sudo oomshim run --user %v:%v -m %v -- COMMAND", os.Geteuid(), os.Getegid(), size))
	}
	if inheritable {
		return suggestions
	}
	if e.Ancestors.Limit != limits.Unlimited {
		add(fmt.Sprintf("inherit the existing %v limit: oomshim run -- COMMAND, with no --memory", e.Ancestors.Limit.String()))
	}
	add(fmt.Sprintf("have oomshim sample the processes, which misses files on tmpfs and sudden bursts: oomshim run --enforce sampled -m %v -- COMMAND", size))
	return suggestions
}

func (e *Environment) newUnavailableError(limit limits.Size) error {
	suggestions := e.ListSuggestions(limit)
	if e.SelectMode(limit) == status.Inherited {
		suggestions = append(suggestions, fmt.Sprintf("omit --enforce cgroup, to inherit the existing %s limit", e.Ancestors.Limit))
	}
	return fmt.Errorf("no memory limit can be set: %w. What would work:\n  - %s", e.CgroupErr, strings.Join(suggestions, "\n  - "))
}
