package procfs

// ReadCgroups returns /proc/PID/cgroup, in buf if it fits. It is empty if hidepid denies access.
func ReadCgroups(pid int, buf []byte) ([]byte, error) {
	text, err := file{pid: pid, name: "cgroup"}.read(buf)
	return text, ignorePermission(err)
}
