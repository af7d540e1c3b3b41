package procfs

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/signals/process"
)

// ReadIO reads the input and output of each process. A pipe that this process has
// open was inherited from its caller, and so is not from the task.
func ReadIO(pids []int) ([]process.IO, error) {
	inherited, err := listPipeEnds(os.Getpid())
	if err != nil {
		return nil, err
	}
	readings := make([]process.IO, len(pids))
	for index, pid := range pids {
		readings[index], err = readIO(pid, inherited)
		if err != nil {
			return nil, err
		}
	}
	return readings, nil
}

func readIO(pid int, inherited []pipeEnd) (reading process.IO, err error) {
	reading.RunQueueTime, err = readRunQueueTime(pid)
	if err != nil {
		return reading, err
	}
	var buf [256]byte
	text, err := file{pid: pid, name: "io"}.read(buf[:])
	if err != nil {
		return reading, ignorePermission(err)
	}
	reading.Transferred = limits.Size(kernfs.ParseField(text, "rchar:") + kernfs.ParseField(text, "wchar:"))
	ends, err := listPipeEnds(pid)
	if err != nil {
		return reading, err
	}
	excluded := map[pipeID]bool{}
	for _, end := range slices.Concat(inherited, listWritableEnds(ends)) { // a pipe to itself, or make's jobserver, is not input
		excluded[end.pipe] = true
	}
	for _, end := range ends {
		if excluded[end.pipe] {
			continue
		}
		excluded[end.pipe] = true // it may have several descriptors
		unread, atEnd, err := probePipe(end.link)
		if err != nil {
			return reading, ignorePermission(end.link.wrapError(err))
		}
		isStdin := end.fd == unix.Stdin
		reading.Unread += unread
		reading.ReadsPipe = reading.ReadsPipe || isStdin || unread > 0
		reading.AtEndOfInput = reading.AtEndOfInput || isStdin && atEnd
	}
	return reading, nil
}

// readRunQueueTime returns 0 on a kernel without CONFIG_SCHED_INFO.
func readRunQueueTime(pid int) (total time.Duration, err error) {
	tids, err := AppendThreadIDs(nil, pid)
	for _, tid := range tids {
		var buf [64]byte
		text, readErr := file{pid, tid, "schedstat"}.read(buf[:])
		_, afterRunTime, _ := bytes.Cut(text, []byte(" "))
		total, err = total+time.Duration(kernfs.ParseInt(afterRunTime)), cmp.Or(err, readErr)
	}
	return total, err
}

func listWritableEnds(ends []pipeEnd) []pipeEnd {
	return slices.DeleteFunc(slices.Clone(ends), func(end pipeEnd) bool { return !end.writable })
}

// probePipe consumes no input. atEnd is set if the pipe is empty and has no writer.
func probePipe(link file) (unread limits.Size, atEnd bool, err error) {
	fd, err := unix.Open(link.path(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
	if err != nil {
		return 0, false, err
	}
	defer unix.Close(fd)
	count, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	if errors.Is(err, unix.ENOTTY) { // the descriptor has just been reused
		return 0, false, nil
	}
	if err != nil || count > 0 {
		return limits.Size(count), false, err
	}
	// poll reports no hang-up for a named pipe that was opened after its writer closed it, but tee does.
	var scratch [2]int
	if err := unix.Pipe2(scratch[:], unix.O_CLOEXEC); err != nil {
		return 0, false, err
	}
	defer unix.Close(scratch[0])
	defer unix.Close(scratch[1])
	copied, err := unix.Tee(fd, scratch[1], 1, unix.SPLICE_F_NONBLOCK)
	return 0, err == nil && copied == 0, nil
}
