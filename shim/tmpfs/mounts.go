package tmpfs

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits/kernfs"
)

// anonymousPrefixes start the names of the shared memory objects that are on no mount.
var anonymousPrefixes = []string{"/memfd:", "/SYSV", "/dev/zero" + deletedSuffix, "[anon_shmem:"}

// mountTable lists the mount points of tmpfs by device.
type mountTable map[uint64]string

func readMounts() (mountTable, error) {
	text, err := kernfs.Read("/proc/self/mountinfo", nil)
	if err != nil {
		return nil, err
	}
	return parseMounts(string(text)), nil
}

func parseMounts(mountinfo string) mountTable {
	const deviceField, mountPointField = 2, 4
	unescaper := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	mountPoints := mountTable{}
	for line := range strings.Lines(mountinfo) {
		fields := strings.Split(line, " ")
		if !strings.Contains(line, " - tmpfs ") {
			continue
		}
		var major, minor uint32
		_, err := fmt.Sscanf(fields[deviceField], "%d:%d", &major, &minor)
		if device := unix.Mkdev(major, minor); err == nil && mountPoints[device] == "" {
			mountPoints[device] = unescaper.Replace(fields[mountPointField])
		}
	}
	return mountPoints
}

func (m mountTable) isInMemory(device uint64, path string) bool {
	return m[device] != "" || slices.ContainsFunc(anonymousPrefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// statOpenFile returns nil unless the descriptor at link, in /proc, refers to a regular file in memory.
func (m mountTable) statOpenFile(link string) (stat *unix.Statx_t, path string) {
	stat, isRegular := statRegularFile(link, 0)
	if !isRegular {
		return nil, ""
	}
	path, err := os.Readlink(link) // the descriptor may have been closed
	if err != nil || !m.isInMemory(getFileID(stat).device, path) {
		return nil, ""
	}
	return stat, path
}
