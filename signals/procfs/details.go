package procfs

import (
	"bytes"
	"cmp"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/process"
)

// ReadCommandLine returns the arguments of pid, separated by spaces. It truncates them to
// maxBytes, and then appends "…". It blocks while the process's address space is locked.
func ReadCommandLine(pid, maxBytes int) (string, error) {
	f := file{pid: pid, name: "cmdline"}
	fd, err := f.open()
	if err != nil {
		return "", ignorePermission(f.wrapError(err))
	}
	defer unix.Close(fd)
	buf := make([]byte, maxBytes+2) // the last argument ends with a NUL
	length, err := unix.Read(fd, buf)
	text := strings.ReplaceAll(string(bytes.TrimRight(buf[:max(length, 0)], "\x00 ")), "\x00", " ")
	if len(text) > maxBytes {
		text = strings.ToValidUTF8(text[:maxBytes], "") + "…"
	}
	return text, f.wrapError(err)
}

// ReadDemand reads what a suspended thread is being asked to do.
func ReadDemand(pid, tid int) (process.Demand, error) {
	var buf [2048]byte
	text, err := file{pid, tid, "status"}.read(buf[:])
	parseMask := func(key string) uint64 {
		mask, _ := strconv.ParseUint(string(bytes.TrimSpace(kernfs.FindField(text, key))), 16, 64) // 0 if the thread has exited
		return mask
	}
	const suspenderSignals = 1<<(unix.SIGSTOP-1) | 1<<(unix.SIGCONT-1)
	tracer := int(kernfs.ParseField(text, "TracerPid:"))
	return process.Demand{
		PendingSignals: (parseMask("SigPnd:") | parseMask("ShdPnd:")) &^ parseMask("SigBlk:") &^ suspenderSignals,
		HasTracer:      tracer != 0 && tracer != os.Getpid(),
	}, err
}

// ReadProgress sums the work of pids, and of the children that they have reaped.
func ReadProgress(pids []int) (total process.Progress, err error) {
	for _, pid := range pids {
		s, statErr := readStat(pid)
		var buf [256]byte
		text, ioErr := file{pid: pid, name: "io"}.read(buf[:])
		cpu := s.getCPUTime()
		total.CPUTime += cpu.User + cpu.System
		total.Written += limits.Size(max(kernfs.ParseField(text, "wchar:"), kernfs.ParseField(text, "write_bytes:")))
		total.WaitsForDisk = total.WaitsForDisk || s.state == 'D'
		err = cmp.Or(err, statErr, ignorePermission(ioErr))
	}
	return total, err
}

// ListOpenFiles returns the links in /proc of the descriptors of pid, or none if it may not be traced.
func ListOpenFiles(pid int) (links []string, err error) {
	directory := file{pid: pid, name: "fd"}
	fds, err := directory.appendEntries(nil)
	for _, fd := range fds {
		links = append(links, directory.path()+"/"+strconv.Itoa(fd))
	}
	return links, ignorePermission(err)
}

// IsOpenForWriting reports whether link, a result of ListOpenFiles, is a descriptor that allows writes.
func IsOpenForWriting(link string) bool {
	var stat unix.Stat_t
	return unix.Lstat(link, &stat) == nil && stat.Mode&unix.S_IWUSR != 0
}

// Mapping is a shared mapping of a file.
type Mapping struct {
	Device, Inode uint64
	Length        limits.Size
	// Path ends with " (deleted)" if the file has no name.
	Path string
}

// ListSharedMappings returns none for a process that may not be traced.
func ListSharedMappings(pid int) (mappings []Mapping, err error) {
	text, err := file{pid: pid, name: "maps"}.read(nil)
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6) // addresses, permissions, offset, device, inode, path
		if len(fields) < 6 || !strings.HasSuffix(fields[1], "s") {
			continue
		}
		start, end := parseHexPair(fields[0], "-")
		major, minor := parseHexPair(fields[3], ":")
		inode, _ := strconv.ParseUint(fields[4], 10, 64)
		mappings = append(mappings, Mapping{unix.Mkdev(uint32(major), uint32(minor)), inode, limits.Size(end - start), strings.TrimLeft(fields[5], " ")})
	}
	return mappings, ignorePermission(err)
}

func parseHexPair(text, separator string) (first, second uint64) {
	left, right, _ := strings.Cut(text, separator)
	first, _ = strconv.ParseUint(left, 16, 64)
	second, _ = strconv.ParseUint(right, 16, 64)
	return first, second
}
