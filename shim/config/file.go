package config

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/oomshim/oomshim/limits"
)

const maxFileSize = limits.MiB

// ReadFile reads a spec or a Mesos description of at most 1 MiB. The path "-" is stdin.
func ReadFile(path string) ([]byte, error) {
	switch data, err := readPrefix(path, int64(maxFileSize)+1); {
	case err != nil:
		return nil, fmt.Errorf("read %s: %w; check the path", formatPath(path), cmp.Or(errors.Unwrap(err), err))
	case limits.Size(len(data)) > maxFileSize:
		return nil, fmt.Errorf("read %s: larger than the maximum of %s; check the path, and pass large input in a separate file", formatPath(path), maxFileSize)
	default:
		return data, nil
	}
}

func readPrefix(path string, maxBytes int64) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(io.LimitReader(os.Stdin, maxBytes))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxBytes))
}

func formatPath(path string) string {
	if path == "-" {
		return "stdin"
	}
	return fmt.Sprintf("%q", path)
}

// decodeText converts data to UTF-8, and rejects JSON that is not an object.
func decodeText(data []byte) (jsontext.Value, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	switch text := jsontext.Value(decoded); {
	case err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New("not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8")
	case len(bytes.TrimSpace(text)) == 0:
		return nil, errors.New(`empty input; expected a JSON object, such as {"memory": "512M"}`)
	case text.Kind() != jsontext.KindBeginObject && text.IsValid():
		return nil, errors.New(`expected a JSON object, such as {"memory": "512M"}`)
	}
	return decoded, nil
}

// unmarshalObject decodes text into target. Its errors name the line and never quote a value,
// which may be a secret. After an error, target has the members that could be decoded.
func unmarshalObject[T any](text []byte, target *T) error {
	options := json.JoinOptions(json.MatchCaseInsensitiveNames(true), jsontext.AllowInvalidUTF8(true))
	err := json.Unmarshal(text, target, options)
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return fmt.Errorf("line %d: %.200q cannot be a JSON %s", findLine(text, semantic.ByteOffset), semantic.JSONPointer, kindNames[semantic.JSONKind])
	}
	syntactic, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return err
	}
	line := findLine(text, syntactic.ByteOffset)
	if errors.Is(err, jsontext.ErrDuplicateName) {
		_ = json.Unmarshal(text, target, options, jsontext.AllowDuplicateNames(true)) // a later member may be the status path
		return fmt.Errorf("line %d: duplicate key %.80q; remove one", line, syntactic.JSONPointer.LastToken())
	}
	return fmt.Errorf("line %d: %w; use plain JSON, with no comments or trailing commas", line, syntactic.Err)
}

var kindNames = map[jsontext.Kind]string{'{': "object", '[': "array", '"': "string", '0': "number", 't': "boolean", 'f': "boolean"}

func findLine(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n"))
}
