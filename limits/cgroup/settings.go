package cgroup

import (
	"cmp"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
)

// Settings are what a process loses when it moves out of a cgroup.
type Settings struct {
	// Restrictions and Preferences name the control files that differ from their defaults. A
	// preference is a protection, a raised weight or memory.oom.group.
	Restrictions, Preferences []string
	// MaxPids is the lowest pids limit, or math.MaxUint64. It is not among the Restrictions.
	MaxPids uint64
}

// systemdV1Hierarchies are those in which systemd moves a process to its new unit.
var systemdV1Hierarchies = []string{"memory", "cpu", "blkio", "devices", "pids"}

// defaultsByFile holds the settings that follow no naming convention.
var defaultsByFile = map[string]string{
	"cpu.idle": "0", "cpuset.cpus": "", "cpuset.mems": "", "io.latency": "", "io.prio.class": "no-change", "memory.zswap.writeback": "1",
	"cpu.cfs_quota_us": "-1", "blkio.weight_device": "",
}

// defaultWeightsByFile holds the v1 weights whose default is not 100.
var defaultWeightsByFile = map[string]int64{"cpu.shares": 1024, "blkio.weight": 500}

// ReadExitedSettings returns the settings that the caller would lose if systemd moved it
// to a sibling of cgroup, which contains the caller in systemd's hierarchy.
func (p *Parent) ReadExitedSettings(cgroup string) (Settings, error) {
	var files fileSet
	s := Settings{MaxPids: math.MaxUint64}
	if p.V2 {
		for _, dir := range p.listExitedUnifiedDirs(cgroup) {
			s.addDirectory(&files, dir)
		}
		return s, files.err
	}
	for _, hierarchy := range systemdV1Hierarchies {
		own, mounted := p.own[hierarchy]
		if !mounted || own != cgroup && isWithin(cgroup, own) { // the unit has no cgroup in this hierarchy
			continue
		}
		if own != cgroup { // another program has put the caller there
			s.Restrictions = append(s.Restrictions, hierarchy+" cgroup "+own)
			continue
		}
		m, err := p.findMount(hierarchy, own)
		if err != nil {
			return s, err
		}
		dir, _ := m.resolve(own)
		s.addDirectory(&files, dir)
	}
	return s, files.err
}

func isWithin(cgroup, ancestor string) bool {
	return strings.HasPrefix(cgroup+"/", strings.TrimSuffix(ancestor, "/")+"/")
}

// listExitedUnifiedDirs returns the directories of the v2 hierarchy from the caller's up to
// that of cgroup. With memory on v1, systemd may use that hierarchy without controllers.
func (p *Parent) listExitedUnifiedDirs(cgroup string) (dirs []string) {
	m, own := p.memory, p.Path
	if !p.V2 {
		var err error
		own = p.own[unified]
		m, err = p.findMount(unified, own)
		if err != nil {
			return nil
		}
	}
	for ; own != "/" && isWithin(own, cgroup); own = path.Dir(own) {
		dir, _ := m.resolve(own)
		dirs = append(dirs, dir)
	}
	return dirs
}

func (s *Settings) addDirectory(files *fileSet, dir string) {
	entries, err := os.ReadDir(dir)
	files.err = cmp.Or(files.err, err)
	for _, entry := range entries {
		name := entry.Name()
		read := func() string { return strings.TrimSpace(string(files.readPath(dir + "/" + name))) }
		switch {
		case entry.IsDir():
		case name == "pids.max":
			if limit := files.readLimit(dir + "/" + name); limit != limits.Unlimited {
				s.MaxPids = min(s.MaxPids, uint64(limit))
			}
		case name == "devices.list": // a new cgroup copies its parent's
			if !slices.Equal(strings.Fields(read()), files.readFields(path.Dir(dir)+"/"+name)) {
				s.Restrictions = append(s.Restrictions, name)
			}
		default:
			s.addFile(name, read)
		}
	}
}

// addFile recognizes a setting by the kernel's naming conventions, and so also those of
// controllers that this code does not know. It calls read only for a setting.
func (s *Settings) addFile(name string, read func() string) {
	var restricts, prefers bool
	defaultValue, hasDefault := defaultsByFile[name]
	switch suffix := path.Ext(name); {
	case hasDefault:
		restricts = read() != defaultValue
	case strings.HasPrefix(name, "blkio.throttle.") && strings.HasSuffix(name, "_device"):
		restricts = read() != ""
	case suffix == ".max", suffix == ".high", suffix == ".limit_in_bytes":
		restricts = slices.ContainsFunc(parseValues(read()), func(n int64) bool { return limits.Size(n) <= limits.MaxSize })
	case suffix == ".min", suffix == ".low", name == "memory.oom.group":
		prefers = slices.ContainsFunc(parseValues(read()), func(n int64) bool { return n != 0 })
	case suffix == ".weight", suffix == ".shares":
		defaultWeight := cmp.Or(defaultWeightsByFile[name], 100)
		for _, weight := range parseValues(read()) {
			restricts, prefers = restricts || weight < defaultWeight, prefers || weight > defaultWeight
		}
	}
	if restricts {
		s.Restrictions = append(s.Restrictions, name)
	} else if prefers {
		s.Preferences = append(s.Preferences, name)
	}
}

// parseValues returns the numbers of a control file, whose lines have the form "VALUE",
// "KEY VALUE" or "KEY NAME=VALUE...". It parses "max" as math.MaxInt64.
func parseValues(text string) (values []int64) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) > 1 && fields[0] == "max" { // cpu.max, whose second field is the period
			fields = fields[:1]
		} else if len(fields) > 1 {
			fields = fields[1:]
		}
		for _, field := range fields {
			values = append(values, kernfs.ParseInt([]byte(field[strings.IndexByte(field, '=')+1:])))
		}
	}
	return values
}
