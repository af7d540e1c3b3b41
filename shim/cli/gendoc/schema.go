package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cpuguy83/go-md2man/v2/md2man"
)

// schema is the part of a JSON Schema that a manual page shows.
type schema struct {
	Description string            `json:"description"`
	Type        jsontext.Value    `json:"type"` // a name, or an array of names
	Enum        []jsontext.Value  `json:"enum"`
	Ref         string            `json:"$ref"`
	Items       *schema           `json:"items"`
	Properties  properties        `json:"properties"`
	Definitions map[string]schema `json:"$defs"`
}

type property struct {
	name   string
	schema schema
}

// properties keeps the members of an object in the order of the file.
type properties []property

func (p *properties) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if _, err := decoder.ReadToken(); err != nil {
		return err
	}
	for decoder.PeekKind() != '}' {
		var member property
		if err := json.UnmarshalDecode(decoder, &member.name); err != nil {
			return err
		}
		if err := json.UnmarshalDecode(decoder, &member.schema); err != nil {
			return err
		}
		*p = append(*p, member)
	}
	_, err := decoder.ReadToken()
	return err
}

// formatPage is a section 5 manual page, whose keys come from docs/NAME.schema.json.
type formatPage struct{ name, summary, introduction, example, seeAlso string }

var formatPages = []formatPage{
	{
		name: "status", summary: "the result of an oomshim task, as JSON",
		introduction: "**oomshim run --status** *FILE* writes one JSON object of at most 16 KiB. Once the file exists, the task has finished " +
			"and the file is complete. Programs should read **state**, **reason** and **exit_code**, and ignore unknown keys.",
		example: "jq -r '.reason // .state' status.json",
		seeAlso: "**oomshim-run**(1), **oomshim-status**(1), **oomshim-spec**(5)",
	},
	{
		name: "spec", summary: "the settings of an oomshim task, as JSON",
		introduction: "**oomshim run --spec** *FILE* reads one JSON object of at most 1 MiB. Its keys are the long flags with underscores, " +
			"and flags override it. An unknown or repeated key is an error.",
		example: `{"command": ["./render", "scene.json"], "memory": "2G", "grace": "30s"}`,
		seeAlso: "**oomshim-run**(1), **oomshim-status**(5)",
	},
}

func (page formatPage) writeFile(docsDirectory, manDirectory, source, date string) error {
	schemaPath := filepath.Join(docsDirectory, page.name+".schema.json")
	data, err := os.ReadFile(schemaPath)
	if err != nil {
		return err
	}
	var root schema
	if err := json.Unmarshal(data, &root); err != nil {
		return fmt.Errorf("parse %s: %w", schemaPath, err)
	}
	var markdown strings.Builder
	fmt.Fprintf(&markdown, "%% %q \"5\" %q %q \"File Formats\"\n", "OOMSHIM-"+strings.ToUpper(page.name), date, source)
	fmt.Fprintf(&markdown, "# NAME\noomshim-%s \\- %s\n\n", page.name, page.summary)
	fmt.Fprintf(&markdown, "# DESCRIPTION\n%s\n\n%s\n\n# KEYS\n", page.introduction, root.Description)
	writeKeys(&markdown, "", root.Properties, root.Definitions)
	fmt.Fprintf(&markdown, "\n# EXAMPLE\n```\n%s\n```\n\n# SEE ALSO\n%s\n", page.example, page.seeAlso)
	return os.WriteFile(filepath.Join(manDirectory, "oomshim-"+page.name+".5"), md2man.Render([]byte(markdown.String())), 0o644)
}

// writeKeys writes a definition list of members and of their nested members.
func writeKeys(markdown *strings.Builder, prefix string, members properties, definitions map[string]schema) {
	for _, member := range members {
		key, value := prefix+member.name, member.schema
		description := value.Description
		if value.Ref != "" {
			value = definitions[strings.TrimPrefix(value.Ref, "#/$defs/")]
			description += " " + value.Description
		}
		fmt.Fprintf(markdown, "\n**%s** (%s)\n: %s\n", key, value.formatType(), description)
		writeKeys(markdown, key+".", value.Properties, definitions)
		if value.Items != nil {
			writeKeys(markdown, key+"[].", value.Items.Properties, definitions)
		}
	}
}

// formatType lists the permitted values if the schema enumerates them, and otherwise the types.
func (s schema) formatType() string {
	var values []string
	for _, value := range s.Enum {
		values = append(values, string(value))
	}
	if len(values) > 0 {
		return strings.Join(values, ", ")
	}
	if len(s.Type) == 0 {
		return "constant"
	}
	return strings.NewReplacer(`"`, "", "[", "", "]", "").Replace(string(s.Type))
}
