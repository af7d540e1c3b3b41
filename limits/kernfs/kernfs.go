// Package kernfs reads and writes the kernel's small text files under /proc and
// /sys. It bypasses os.File, whose poller and heap allocations would increase the
// launch time and the footprint of a shim that samples for days.
package kernfs

import (
	"bytes"
	"errors"
	"io/fs"
	"iter"
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

// IsGone reports whether err means that a process, cgroup or file does not exist.
func IsGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENODEV)
}

// IgnoreGone returns nil if IsGone(err), and otherwise err.
func IgnoreGone(err error) error {
	if IsGone(err) {
		return nil
	}
	return err
}

// File is an open kernel file. A nil File represents one that this kernel lacks,
// and reads as empty.
type File struct {
	FD   int
	path string
	buf  []byte
}

// Open opens path for repeated reading.
func Open(path string) (*File, error) {
	fd, err := open(path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return &File{FD: fd, path: path}, nil
}

// Read returns the current content of a file that the kernel generates in one
// read. The result is valid until the next Read, and empty if the file is gone.
func (f *File) Read() ([]byte, error) {
	if f == nil {
		return nil, nil
	}
	for size := max(len(f.buf), 128); ; size *= 8 {
		if size > len(f.buf) {
			f.buf = make([]byte, size)
		}
		n, err := unix.Pread(f.FD, f.buf, 0)
		if err != nil {
			return nil, IgnoreGone(&fs.PathError{Op: "read", Path: f.path, Err: err})
		}
		if n < size {
			return f.buf[:n], nil
		}
	}
}

// Close releases the descriptor.
func (f *File) Close() {
	if f != nil {
		_ = unix.Close(f.FD)
	}
}

// Read returns the content of path, in buf if it fits. It is empty if the file is gone.
func Read(path string, buf []byte) ([]byte, error) {
	fd, err := open(path, unix.O_RDONLY)
	if err != nil {
		return nil, IgnoreGone(err)
	}
	defer unix.Close(fd)
	text, err := ReadAll(fd, buf)
	if err != nil {
		return nil, IgnoreGone(&fs.PathError{Op: "read", Path: path, Err: err})
	}
	return text, nil
}

// ReadAll reads fd to its end, into buf if the content fits.
func ReadAll(fd int, buf []byte) ([]byte, error) {
	for buf = buf[:0]; ; {
		if len(buf) == cap(buf) {
			buf = append(make([]byte, 0, max(4*len(buf), 256)), buf...)
		}
		n, err := unix.Read(fd, buf[len(buf):cap(buf)])
		if n <= 0 {
			return buf, err
		}
		buf = buf[:len(buf)+n]
	}
}

// Write writes value to a control file. Its error names both.
func Write(path, value string) error {
	fd, err := open(path, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for {
		_, err = unix.Write(fd, []byte(value))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "write " + strconv.Quote(value) + " to", Path: path, Err: err}
		}
	}
}

func open(path string, mode int) (int, error) {
	fd, err := unix.Open(path, mode|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// Exists reports whether path exists.
func Exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

// ParseInt parses the digits after any leading whitespace. It returns
// math.MaxInt64 for "max", and 0 if there are no digits.
func ParseInt(text []byte) (n int64) {
	text = bytes.TrimLeft(text, " \t")
	if bytes.HasPrefix(text, []byte("max")) {
		return math.MaxInt64
	}
	for _, c := range text {
		if c < '0' || c > '9' {
			break
		}
		n = n*10 + int64(c-'0')
	}
	return n
}

// FindField returns the rest of the line that starts with key, or nil. The key
// includes its separator, as in "oom_kill " or "wchar:".
func FindField(text []byte, key string) []byte {
	for len(text) > 0 { // an iterator would move the caller's buffer to the heap
		var line []byte
		line, text, _ = bytes.Cut(text, []byte("\n"))
		if len(line) > len(key) && string(line[:len(key)]) == key {
			return line[len(key):]
		}
	}
	return nil
}

// ParseField returns the number after key, or 0 if there is no such line.
func ParseField(text []byte, key string) int64 { return ParseInt(FindField(text, key)) }

// ParseInts yields the whitespace-separated numbers of a file such as cgroup.procs.
func ParseInts(text []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for word := range bytes.FieldsSeq(text) {
			if !yield(int(ParseInt(word))) {
				return
			}
		}
	}
}
