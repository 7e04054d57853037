package toolbay

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// applyTags adds the schema keywords that a field's tags name.
func applyTags(schema *jsonschema.Schema, tags reflect.StructTag) error {
	for name, keyword := range map[string]any{
		"title": &schema.Title, "format": &schema.Format, "pattern": &schema.Pattern,
		"minimum": &schema.Minimum, "maximum": &schema.Maximum,
		"minLength": &schema.MinLength, "maxLength": &schema.MaxLength,
		"minItems": &schema.MinItems, "maxItems": &schema.MaxItems,
	} {
		tag, ok := tags.Lookup(name)
		if !ok {
			continue
		}
		if text, ok := keyword.(*string); ok {
			*text = tag
		} else if err := json.Unmarshal([]byte(tag), keyword); err != nil {
			return fmt.Errorf("the tag %s:%q is not a fitting number", name, tag)
		}
	}
	if tag, ok := tags.Lookup("enum"); ok {
		return applyEnum(schema, tag)
	}
	return nil
}

func applyEnum(schema *jsonschema.Schema, tag string) error {
	if schema.Items != nil {
		schema = schema.Items
	}
	for _, text := range strings.Split(tag, ",") {
		var choice any
		if err := json.Unmarshal(fromText(schema, strings.TrimSpace(text)), &choice); err != nil {
			return err
		}
		if _, isText := choice.(string); isText && typeOf(schema) != "string" && typeOf(schema) != "" {
			return fmt.Errorf("the choice %q is not of type %s", text, typeOf(schema))
		}
		schema.Enum = append(schema.Enum, choice)
	}
	if schema.Types != nil {
		schema.Enum = append(schema.Enum, nil)
	}
	return nil
}

// fromText returns the JSON that text stands for: itself where the schema wants no string, or else a string.
func fromText(schema *jsonschema.Schema, text string) json.RawMessage {
	if schema != nil && typeOf(schema) != "string" && typeOf(schema) != "" && json.Valid([]byte(text)) {
		return []byte(text)
	}
	quoted, _ := marshal(text)
	return quoted
}
