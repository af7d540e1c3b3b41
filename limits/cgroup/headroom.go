package cgroup

import (
	"path"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// ReadHeadroom returns how much the task could allocate before the host or an ancestor
// runs out of memory. It is 0 beneath an ancestor with memory.oom.group, where one OOM
// kill would kill every neighbor.
func (m *Manager) ReadHeadroom() (limits.Size, error) {
	var files fileSet
	headroom := limits.Size(kernfs.ParseField(files.readPath("/proc/meminfo"), "MemAvailable:")) * limits.KiB
	for dir := path.Dir(m.Memory); kernfs.Exists(dir + "/memory.stat"); dir = path.Dir(dir) {
		if m.V2 && kernfs.ParseInt(files.readPath(dir+"/memory.oom.group")) == 1 {
			return 0, files.err
		}
		limit := files.readMemoryLimit(dir, m.V2)
		if !m.V2 && !kernfs.Exists(path.Dir(dir)+"/memory.stat") && !isRoot(dir, false) { // a container hides the ancestors above dir
			limit = toLimit(kernfs.ParseField(files.readPath(dir+"/memory.stat"), "hierarchical_memory_limit "))
		}
		if limit == limits.Unlimited {
			continue
		}
		usageFile := "/memory.usage_in_bytes"
		if m.V2 {
			usageFile = "/memory.current"
		}
		cache := parseMemoryStat(files.readPath(dir+"/memory.stat"), m.V2).file
		headroom = min(headroom, limit-limits.Size(kernfs.ParseInt(files.readPath(dir+usageFile)))+cache)
	}
	return max(0, headroom), files.err
}
