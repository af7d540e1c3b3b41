package state

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strconv"

	"github.com/oomshim/oomshim/limits"
)

// Version is the format that this code writes.
const Version = 1

// ErrIncomplete is returned by Decode if the shim exited before it had written the metadata.
var ErrIncomplete = errors.New("the state file has no metadata")

var options = json.JoinOptions(json.OmitZeroStructFields(true), jsonv1.FormatDurationAsNano(true), jsontext.AllowInvalidUTF8(true))

// Paths, commands and variables need not be UTF-8, so the strings of Metadata are
// stored as Go string literals.
func quote(encoder *jsontext.Encoder, text string) error {
	return encoder.WriteToken(jsontext.String(strconv.Quote(text)))
}

func unquote(decoder *jsontext.Decoder, text *string) error {
	token, err := decoder.ReadToken()
	if err == nil {
		*text, err = strconv.Unquote(token.String())
	}
	return err
}

// Encode returns m in the current format.
func (m Metadata) Encode() ([]byte, error) {
	m.Version = Version
	return json.Marshal(&m, options, json.WithMarshalers(json.MarshalToFunc(quote)))
}

// EncodeTo appends c to buf.
func (c *Checkpoint) EncodeTo(buf *bytes.Buffer) error { return json.MarshalWrite(buf, c, options) }

// Decode parses the two sections of a state file, in any released format.
func Decode(metadata, checkpoint []byte) (*State, error) {
	var header struct {
		Version int `json:"version"`
	}
	if json.Unmarshal(metadata, &header) != nil {
		return nil, ErrIncomplete
	}
	s := &State{Checkpoint: NewUnknownCheckpoint()} // the shim may have exited before its first checkpoint
	var err error
	switch header.Version {
	case 0:
		err = s.decodeUnversioned(metadata, checkpoint)
	case Version:
		err = json.Unmarshal(metadata, &s.Metadata, options, json.WithUnmarshalers(json.UnmarshalFromFunc(unquote)))
		if err == nil && jsontext.Value(checkpoint).IsValid() {
			s.Checkpoint = Checkpoint{}
			err = json.Unmarshal(checkpoint, &s.Checkpoint, options)
		}
	default:
		err = fmt.Errorf("it has version %d, and this oomshim reads up to %d; upgrade oomshim", header.Version, Version)
	}
	if err != nil {
		return nil, fmt.Errorf("decode the state file: %w", err)
	}
	return s, nil
}

// NewUnknownCheckpoint returns the checkpoint of a task whose limits are unknown.
func NewUnknownCheckpoint() Checkpoint {
	unknown, _ := limits.Limits{Memory: limits.Unlimited}.Resolve(limits.Unlimited)
	return Checkpoint{Limits: unknown}
}
