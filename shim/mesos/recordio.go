package mesos

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	// maxEventSize is the largest event that is read into memory.
	maxEventSize = 32 << 20
	// maxRecordSize is the largest record that is skipped. A greater length means a corrupt stream.
	maxRecordSize = 1 << 30
	// maxOutlineSize and maxOutlineStringSize bound what is kept of a skipped record.
	maxOutlineSize       = 4 << 20
	maxOutlineStringSize = 1 << 10
)

// record is one RecordIO record.
type record struct {
	size    int
	content []byte
	// isOutline is set if size is above the reader's maximum. content then comes from readOutline.
	isOutline bool
}

// readRecord reads a decimal length, a newline, and that many bytes.
// It returns io.EOF only at the end of a record.
func readRecord(reader *bufio.Reader, maxSize int) (record, error) {
	header, err := reader.ReadSlice('\n')
	if errors.Is(err, io.EOF) && len(header) > 0 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
		return record{}, err
	}
	size, parseErr := strconv.ParseUint(strings.TrimSuffix(string(header), "\n"), 10, 64)
	if err != nil || parseErr != nil || size > maxRecordSize {
		return record{}, fmt.Errorf("invalid RecordIO header %.20q: expected a length of at most %d", header, maxRecordSize)
	}
	r := record{size: int(size), isOutline: int(size) > maxSize}
	if r.isOutline {
		r.content, err = readOutline(reader, r.size)
	} else {
		r.content = make([]byte, size)
		_, err = io.ReadFull(reader, r.content)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return r, err
}

// readOutline consumes size bytes of JSON, and returns them with every long string emptied.
// The outline of a refused event still has the ids of its tasks, wherever they are in it.
// jsontext cannot do this, since it buffers a whole string.
func readOutline(reader io.ByteReader, size int) ([]byte, error) {
	var outline, pending []byte // pending is the content of the current string
	var inString, escaped bool
	for range size {
		char, err := reader.ReadByte()
		if err != nil {
			return nil, err
		}
		if inString && (escaped || char != '"') {
			escaped = !escaped && char == '\\'
			if len(pending) <= maxOutlineStringSize {
				pending = append(pending, char)
			}
			continue
		}
		if len(pending) > maxOutlineStringSize {
			pending = pending[:0]
		}
		if len(outline) < maxOutlineSize {
			outline = append(append(outline, pending...), char)
		}
		pending, inString = pending[:0], !inString && char == '"'
	}
	return outline, nil
}
