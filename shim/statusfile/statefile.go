package statusfile

import (
	"bytes"
	"cmp"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/shim/state"
	"github.com/oomshim/oomshim/shim/status"
)

// The layout of a state file. It starts with space for the status, so that publishing
// needs no new disk space. The checkpoint has one page, because SIGKILL can interrupt a
// write only between pages.
const (
	checkpointOffset = status.MaxBytes
	checkpointBytes  = 4096
	metadataOffset   = checkpointOffset + checkpointBytes
	// maxStateFileBytes is far more than a command's environment can be.
	maxStateFileBytes = 16 << 20
)

// StateFile stores the state of a running task. Whoever holds its lock can finish the task.
type StateFile struct {
	FD int

	mu sync.Mutex
	// committed is set once the file has become the status.
	committed bool
	page      [checkpointBytes]byte
}

// NewMemoryStateFile returns a state file in memory, for a task that has no status file.
func NewMemoryStateFile() (*StateFile, error) {
	fd, err := unix.MemfdCreate("oomshim", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create a state file: %w", err)
	}
	return &StateFile{FD: fd}, nil
}

// Close releases the file, and its lock unless a watchdog shares that.
func (f *StateFile) Close() { _ = unix.Close(f.FD) }

// reserve allocates the disk space for the status and the checkpoint.
func (f *StateFile) reserve() (err error) {
	for offset := int64(0); offset < metadataOffset && err == nil; offset += checkpointBytes {
		err = writeAt(f.FD, f.page[:], offset)
	}
	return err
}

// WriteMetadata writes the part of the state that never changes.
func (f *StateFile) WriteMetadata(metadata state.Metadata) error {
	data, err := metadata.Encode()
	return cmp.Or(err, writeAt(f.FD, data, metadataOffset))
}

func (f *StateFile) writeCheckpoint(checkpoint []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(checkpoint) > checkpointBytes {
		return fmt.Errorf("the checkpoint has %d bytes, above the maximum of %d", len(checkpoint), checkpointBytes)
	}
	if f.committed {
		return nil
	}
	clear(f.page[copy(f.page[:], checkpoint):])
	return writeAt(f.FD, f.page[:], checkpointOffset)
}

// Load reads the state. The error is state.ErrIncomplete if the file has no metadata.
func (f *StateFile) Load() (*state.State, error) {
	data, err := readUpTo(f.FD, maxStateFileBytes)
	if err != nil || len(data) < metadataOffset {
		return nil, cmp.Or(err, state.ErrIncomplete)
	}
	return state.Decode(data[metadataOffset:], bytes.TrimRight(data[checkpointOffset:metadataOffset], "\x00"))
}

// commit turns the file into the status. It is a complete state file until the
// truncation, and a complete status after it.
func (f *StateFile) commit(encodedStatus []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.committed = true
	if err := overwrite(f.FD, encodedStatus); err != nil {
		return err
	}
	_ = unix.Fchmod(f.FD, getFileMode()) // some file systems have no modes
	return unix.Fsync(f.FD)
}

func overwrite(fd int, data []byte) error {
	if err := writeAt(fd, data, 0); err != nil {
		return err
	}
	return unix.Ftruncate(fd, int64(len(data)))
}

func writeAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, offset)
		if err != nil {
			return err
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

func readUpTo(fd int, maxBytes int64) ([]byte, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	}
	data := make([]byte, min(st.Size, maxBytes))
	n, err := unix.Pread(fd, data, 0)
	return data[:max(n, 0)], err
}

// readStatus decodes the file at fd.
func readStatus(fd int) (*status.Status, error) {
	data, err := readUpTo(fd, status.MaxBytes+1)
	if err != nil {
		return nil, err
	}
	s, err := status.Decode(data)
	if err != nil {
		return nil, err
	}
	return &s, nil
}

// getFileMode returns the mode of a new file. Acquire calls it first, because the umask
// can only be read by changing it, which must not race with a fork.
var getFileMode = sync.OnceValue(func() uint32 {
	umask := unix.Umask(0o077)
	unix.Umask(umask)
	return 0o666 &^ uint32(umask)
})
