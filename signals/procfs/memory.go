package procfs

import (
	"bytes"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/process"
)

// ReadMemory reads the memory usage of pid from its status file, which is fast.
func ReadMemory(pid int) (process.Memory, error) {
	var buf [2048]byte
	text, err := file{pid: pid, name: "status"}.read(buf[:])
	if len(text) > 0 && !bytes.Contains(text, []byte("\nVmRSS:")) {
		// The first thread has exited, and only the others report the memory.
		var tids []int
		tids, err = AppendThreadIDs(nil, pid)
		if len(tids) > 1 {
			text, err = file{pid, tids[len(tids)-1], "status"}.read(buf[:])
		}
	}
	return parseMemory(pid, text), err
}

func parseMemory(pid int, status []byte) process.Memory {
	m := process.Memory{PID: pid, Anon: parseKiB(status, "RssAnon:"), Shmem: parseKiB(status, "RssShmem:"), File: parseKiB(status, "RssFile:"), Swap: parseKiB(status, "VmSwap:")}
	// gVisor has only the total. It also makes a thread a child of its process's parent, so a Tree may list one.
	if m.Anon == 0 && kernfs.FindField(status, "RssAnon:") == nil && kernfs.ParseField(status, "Tgid:") == int64(pid) {
		m.Anon = parseKiB(status, "VmRSS:")
	}
	copy(m.Comm[:], kernfs.FindField(status, "Name:\t"))
	return m
}

// ReadHugeTLB returns the size of the HugeTLB pages that pid has mapped.
func ReadHugeTLB(pid int) (limits.Size, error) {
	var buf [2048]byte
	text, err := file{pid: pid, name: "status"}.read(buf[:])
	return parseKiB(text, "HugetlbPages:"), err
}

// ReadPSS returns the unreclaimable memory of pid, with each shared page divided
// among its users. It walks the page tables, so it is slow. It returns false if
// the process has exited or may not be traced.
func ReadPSS(pid int) (pss limits.Size, ok bool, err error) {
	var buf [1024]byte
	text, err := file{pid: pid, name: "smaps_rollup"}.read(buf[:])
	pss = parseKiB(text, "Pss_Anon:") + parseKiB(text, "Pss_Shmem:") + parseKiB(text, "SwapPss:")
	return pss, bytes.Contains(text, []byte("Pss_Anon:")), ignorePermission(err)
}

// ReadWrittenBytes returns what a thread has written to anything but a disk, an upper
// bound of its writes to tmpfs. A tid of 0 means the process and its reaped children.
func ReadWrittenBytes(pid, tid int) (limits.Size, error) {
	var buf [256]byte
	text, err := file{pid, tid, "io"}.read(buf[:])
	return limits.Size(max(0, kernfs.ParseField(text, "wchar:")-kernfs.ParseField(text, "write_bytes:"))), ignorePermission(err)
}

func parseKiB(text []byte, key string) limits.Size {
	return limits.Size(kernfs.ParseField(text, key)) * limits.KiB
}
