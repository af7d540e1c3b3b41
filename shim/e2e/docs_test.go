//go:build !guest

package e2e

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/oomshim/oomshim/shim/status"
)

// validateSpec returns oomshim's error for an invalid spec. The flags supply a
// limit, and a command that does not exist, so that nothing runs.
func (s *sandbox) validateSpec(spec string) error {
	s.Helper()
	s.writeFile("spec.json", spec)
	task := s.runTask("--spec", "spec.json", "-m", "1T", "./missing")
	if getReason(task.status) == status.Invalid {
		return errors.New(task.status.Message)
	}
	expectEqual(s, "the reason for "+spec, getReason(task.status), status.LaunchFailed)
	return nil
}

func TestSchemaAgreesWithTheSpecParser(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	schema := loadSchema(t, "spec")
	for member, expectedValid := range map[string]bool{
		`"memory": "512 MiB"`: true, `"memory": "1.5g"`: true, `"memory": 2097152`: true, `"memory": "unlimited"`: true, `"memory": null`: true,
		`"term_at": "85%"`: true, `"grace": 1.5`: true, `"timeout": "1m30s"`: true, `"cpus": 0.5`: true, `"env": {"N": 1}`: true, `"quiet": true`: true,
		`"memory": "129e6"`: true, `"memory": "max"`: true, `"pids": "max"`: true, `"cpus": "500m"`: true, `"timeout": "1:30"`: false,
		`"timeout": "1.5d"`: true, `"timeout": "1d12h"`: true, `"timeout": "1-02:03:04"`: true, `"timeout": "1h1d"`: false,
		`"memory": 512`: false, `"memory": "1,5G"`: false, `"memory": true`: false, `"mem": "1G"`: false, `"grace": "soon"`: false, `"pids": 0`: false,
		`"command": "ls"`: false, `"env": ["A=1"]`: false, `"enforce": "hard"`: false, `"term_stall": 50`: false, `"spec": "a.json"`: false,
	} {
		spec := "{" + member + "}"
		schemaErr := validateJSON(schema, spec)
		parserErr := s.validateSpec(spec)
		if (schemaErr == nil) != expectedValid || (parserErr == nil) != expectedValid {
			t.Errorf("%s: expected valid %t; schema error: %v; oomshim error: %v", spec, expectedValid, schemaErr, parserErr)
		}
	}
}

func TestSchemaAndReferenceHaveEverySetting(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	reference := s.readFile(resolveRepoPath("docs/reference.md"))
	completions := s.requireOutput("oomshim", "__complete", "run", "--")
	expected := []string{"$schema", "command"}
	for _, match := range regexp.MustCompile(`(?m)^--([a-z-]+)`).FindAllStringSubmatch(completions, -1) {
		flag := match[1]
		if flag == "help" {
			continue
		}
		if !regexp.MustCompile("`--" + flag + "[ `]").MatchString(reference) {
			t.Errorf("docs/reference.md does not describe --%s", flag)
		}
		if flag != "spec" && flag != "mesos" { // these name the file, and cannot be in it
			expected = append(expected, strings.ReplaceAll(flag, "-", "_"))
		}
	}
	slices.Sort(expected)
	if actual := slices.Sorted(maps.Keys(loadSchema(t, "spec").Properties)); !slices.Equal(actual, expected) {
		t.Errorf("the schema's keys are %q, expected %q", actual, expected)
	}
}

func TestSchemaAndPageHaveEveryStatusKey(t *testing.T) {
	t.Parallel()
	page := readText(resolveRepoPath("docs/status.md"))
	var checkObject func(prefix string, objectType reflect.Type, schema *jsonschema.Schema)
	checkObject = func(prefix string, objectType reflect.Type, schema *jsonschema.Schema) {
		expectEqual(t, "the schema's key count under ."+prefix, len(schema.Properties), objectType.NumField())
		for field := range objectType.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			path := prefix + key
			fieldType := field.Type
			fieldSchema := schema.Properties[key]
			if fieldSchema == nil || !strings.Contains(page, "| `"+path+"` |") {
				t.Errorf("the schema or docs/status.md does not describe %s", path)
				continue
			}
			if fieldType.Kind() == reflect.Slice {
				path += "[]"
				fieldSchema = fieldSchema.Items2020
			}
			if fieldType.Kind() == reflect.Slice || fieldType.Kind() == reflect.Pointer {
				fieldType = fieldType.Elem()
			}
			if fieldType.Kind() == reflect.Struct && fieldType != reflect.TypeFor[status.Time]() {
				checkObject(path+".", fieldType, fieldSchema)
			}
		}
	}
	checkObject("", reflect.TypeFor[status.Status](), loadSchema(t, "status"))
}

func TestSchemaAcceptsTheDocumentedExamples(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, modeSampled)
	specSchema := loadSchema(t, "spec")
	statusSchema := loadSchema(t, "status")
	excerptSchema := loadSchema(t, "status")
	makeKeysOptional(excerptSchema)
	blockPattern := regexp.MustCompile("(?s)```json\n(.*?)```")
	exampleCount := 0
	for _, page := range append(s.globFiles(resolveRepoPath("docs/*.md")), resolveRepoPath("README.md")) {
		for _, match := range blockPattern.FindAllStringSubmatch(s.readFile(page), -1) {
			example := match[1]
			var members map[string]jsontext.Value
			err := json.Unmarshal([]byte(example), &members)
			hasAnyKey := func(keys ...string) bool {
				return slices.ContainsFunc(keys, func(key string) bool { return members[key] != nil })
			}
			switch {
			case !jsontext.Value(example).IsValid(): // err is the syntax error
			case hasAnyKey("version") && hasAnyKey("state"):
				err = validateJSON(statusSchema, example)
			case hasAnyKey("state", "reason", "exit_code", "oom"):
				err = validateJSON(excerptSchema, example)
			case hasAnyKey("command", "memory", "memory_request") && !hasAnyKey("task_id", "resources", "executor"):
				err = errors.Join(validateJSON(specSchema, example), s.validateSpec(example))
			default: // Mesos JSON, or that of another program
				continue
			}
			exampleCount++
			if err != nil {
				t.Errorf("%s: %v\n%s", filepath.Base(page), err, example)
			}
		}
	}
	if exampleCount == 0 {
		t.Error("found no JSON example")
	}
}

// makeKeysOptional makes schema accept an excerpt.
func makeKeysOptional(schema *jsonschema.Schema) {
	if schema == nil {
		return
	}
	schema.Required = nil
	makeKeysOptional(schema.Items2020)
	for _, property := range schema.Properties {
		makeKeysOptional(property)
	}
}
