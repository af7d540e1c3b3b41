package e2e

import (
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// loadSchema compiles docs/NAME.schema.json.
func loadSchema(t testing.TB, name string) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(resolveRepoPath("docs/" + name + ".schema.json"))
	requireNoError(t, err)
	return schema
}

func validateJSON(schema *jsonschema.Schema, text string) error {
	instance, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return err
	}
	return schema.Validate(instance)
}

func expectValidJSON(t testing.TB, schema *jsonschema.Schema, text string) {
	t.Helper()
	if err := validateJSON(schema, text); err != nil {
		t.Errorf("%v\n%s", err, text)
	}
}
