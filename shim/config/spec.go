package config

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// member is a member of a JSON object, with its byte offset.
type member struct {
	key    string
	offset int64
	value  jsontext.Value
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom for a value in a map.
func (m *member) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	m.key, m.offset = decoder.StackPointer().LastToken(), decoder.InputOffset()
	return json.UnmarshalDecode(decoder, &m.value)
}

// unmarshalMembers returns an object's members in source order, up to any syntax error.
func unmarshalMembers(text []byte) ([]member, error) {
	var object map[string]member
	err := unmarshalObject(text, &object)
	return slices.SortedFunc(maps.Values(object), func(a, b member) int { return cmp.Compare(a.offset, b.offset) }), err
}

// parseSpec continues after an error, so that an invalid spec still yields its status path.
func (l *layer) parseSpec(text []byte) error {
	members, firstErr := unmarshalMembers(text)
	for _, m := range members {
		switch setting := findSetting(m.key); {
		case m.key == "$schema":
		case setting != nil || m.key == "command":
			firstErr = cmp.Or(firstErr, l.addMember(m, fmt.Sprintf("line %d: %s", findLine(text, m.offset), m.key)))
		case firstErr == nil:
			firstErr = fmt.Errorf("line %d: unknown key %.80q; the nearest is %q", findLine(text, m.offset), m.key, findNearestKey(m.key))
		}
	}
	return firstErr
}

func (l *layer) addMember(m member, label string) error {
	kind := m.value.Kind()
	text, isScalar := formatScalar(m.value)
	switch {
	case kind == jsontext.KindNull:
		return nil
	case m.key == "command":
		var elements []*string // a null element is nil
		if unmarshalObject(m.value, &elements) != nil || slices.Contains(elements, nil) {
			return errors.New(label + ` must be an array of strings, such as ["sh", "-c", "make all"]`)
		}
		return unmarshalObject(m.value, &l.command)
	case m.key == "env":
		return l.addEnvObject(m.value, label)
	case !isScalar || kindNames[kind] == "boolean" && findSetting(m.key).Arg != "":
		return errors.New(label + " must be a string, as on the command line")
	case kind == jsontext.KindNumber && bytes.ContainsAny(m.value, "eE"): // durations and counts take no exponent
		if number, err := strconv.ParseFloat(text, 64); err == nil {
			text = formatNumber(number)
		}
	}
	l.add(m.key, label, text)
	return nil
}

func (l *layer) addEnvObject(object jsontext.Value, label string) error {
	variables, err := unmarshalMembers(object)
	if err != nil {
		return errors.New(label + ` must be an object, such as {"STAGE": "production"}`)
	}
	for _, variable := range variables {
		value, isScalar := formatScalar(variable.value)
		if err := l.addVariable(label, variable.key, value); err != nil {
			return err
		}
		if !isScalar {
			return fmt.Errorf("%s %.80q must be a string", label, variable.key)
		}
	}
	return nil
}

func (l *layer) addVariable(label, name, value string) error {
	if prefix, _, found := strings.Cut(name, "="); found { // the suffix may be a secret
		return fmt.Errorf(`%s %.80q: the variable name contains "="; give the name and the value separately`, label, prefix)
	}
	l.add("env", fmt.Sprintf("%s %.80q", label, name), name+"="+value)
	return nil
}

// formatScalar returns the content of a JSON string, or the source text of a number or boolean.
func formatScalar(value jsontext.Value) (text string, isScalar bool) {
	if value.Kind() == jsontext.KindString {
		unquoted, _ := jsontext.AppendUnquote(nil, value) // an unpaired surrogate becomes U+FFFD
		return string(unquoted), true
	}
	return string(value), slices.Contains([]jsontext.Kind{jsontext.KindNumber, jsontext.KindTrue, jsontext.KindFalse}, value.Kind())
}

func formatNumber(number float64) string { return strconv.FormatFloat(number, 'f', -1, 64) }
