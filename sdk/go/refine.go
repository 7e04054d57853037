package toolbay

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
)

// A direction says whether a schema is for JSON that encoding/json reads, or that it writes.
type direction bool

const (
	reading direction = false
	writing direction = true
)

var timeType = reflect.TypeFor[time.Time]()

// refine corrects an inferred schema where encoding/json does otherwise, and adds the keywords of field tags.
func (d direction) refine(schema *jsonschema.Schema, declared reflect.Type) (err error) {
	t := pointee(declared)
	switch kind := t.Kind(); {
	case schema.Ref != "":
		if schema.Types = nil; declared != t {
			schema.Ref, schema.AnyOf = "", []*jsonschema.Schema{{Ref: schema.Ref}, {Type: "null"}}
		}
		return nil
	case t == timeType:
		schema.Format = "date-time"
	case d.isOpaque(t):
		*schema = jsonschema.Schema{Description: schema.Description}
	case d.isText(t):
		*schema = jsonschema.Schema{Description: schema.Description, Type: "string"}
	case t == reflect.TypeFor[json.Number]():
		*schema = jsonschema.Schema{Description: schema.Description, Type: "number"}
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !d.isOpaque(t.Elem()) && !d.isText(t.Elem()):
		*schema = jsonschema.Schema{Description: schema.Description, Type: "string", ContentEncoding: "base64"}
	case kind == reflect.Slice || kind == reflect.Array:
		err = d.refine(schema.Items, t.Elem())
	case kind == reflect.Map:
		err = d.refine(schema.AdditionalProperties, t.Elem())
	case kind == reflect.Struct:
		err = d.refineFields(schema, t)
	}
	// A nil slice or map is written as null, but there is no reason to offer that to a model.
	isNilable := t.Kind() == reflect.Slice || t.Kind() == reflect.Map
	setNullable(schema, declared != t || d == writing && isNilable)
	return err
}

func (d direction) refineFields(schema *jsonschema.Schema, t reflect.Type) error {
	seen := map[string]bool{}
	for _, field := range reflect.VisibleFields(t) {
		tag := field.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		if field.Anonymous && (name != "" || pointee(field.Type).Kind() != reflect.Struct) {
			return fmt.Errorf("%v embeds %s, which JSON does not flatten; give the field a name", t, field.Name)
		}
		name = cmp.Or(name, field.Name)
		property := schema.Properties[name]
		if field.Anonymous || !field.IsExported() || tag == "-" || property == nil {
			continue
		}
		if seen[name] {
			return fmt.Errorf("%v has two fields named %q in JSON", t, name)
		}
		seen[name] = true
		if err := d.refine(property, field.Type); err != nil {
			return err
		}
		if slices.Contains(strings.Split(options, ","), "string") && isScalar(property) {
			*property = jsonschema.Schema{Description: property.Description, Type: "string"}
			setNullable(property, field.Type.Kind() == reflect.Pointer)
		}
		if d == writing && isBehindPointer(t, field) {
			schema.Required = slices.DeleteFunc(schema.Required, func(other string) bool { return other == name })
		}
		if err := applyTags(property, field.Tag); err != nil {
			return fmt.Errorf("%v.%s: %w", t, field.Name, err)
		}
	}
	return refuseHiddenFields(t)
}

// refuseHiddenFields fails if JSON is affected by a field that package jsonschema misses, as another has its Go name.
func refuseHiddenFields(t reflect.Type) error {
	fields := jsonFields(t)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		field := fields[name]
		if visible, _ := t.FieldByName(field.Name); !slices.Equal(visible.Index, field.Index) {
			return fmt.Errorf("%v hides the field %s, which JSON has as %q; rename it in Go", t, field.Name, name)
		}
	}
	for _, field := range flatFields(t) {
		if name := cmp.Or(tagName(field), field.Name); fields[name].Index == nil { // It ties with a hidden one.
			return fmt.Errorf("%v has two fields named %q in JSON", t, name)
		}
	}
	return nil
}

// isOpaque reports whether a type's JSON could be anything.
func (d direction) isOpaque(t reflect.Type) bool {
	return t.Kind() == reflect.Interface || t != timeType && implements[json.Unmarshaler, json.Marshaler](t, d)
}

func (d direction) isText(t reflect.Type) bool {
	return implements[encoding.TextUnmarshaler, encoding.TextMarshaler](t, d)
}

// isObject reports whether a type's JSON is always an object.
func (d direction) isObject(t reflect.Type) bool {
	return (t.Kind() == reflect.Struct || t.Kind() == reflect.Map) && !d.isOpaque(t) && !d.isText(t)
}

func implements[Reader, Writer any](t reflect.Type, d direction) bool {
	if d == writing {
		return reflect.PointerTo(t).Implements(reflect.TypeFor[Writer]())
	}
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Reader]())
}

// isBehindPointer reports whether a field is promoted from an embedded pointer, and so vanishes if that is nil.
func isBehindPointer(t reflect.Type, field reflect.StructField) bool {
	for depth := 1; depth < len(field.Index); depth++ {
		if t.FieldByIndex(field.Index[:depth]).Type.Kind() == reflect.Pointer {
			return true
		}
	}
	return false
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// typeOf returns a schema's type other than null, or "" if it allows any.
func typeOf(schema *jsonschema.Schema) string {
	for _, name := range schema.Types {
		if name != "null" {
			return name
		}
	}
	return schema.Type
}

func isScalar(schema *jsonschema.Schema) bool {
	return slices.Contains([]string{"string", "number", "integer", "boolean"}, typeOf(schema))
}

func setNullable(schema *jsonschema.Schema, nullable bool) {
	schema.Type, schema.Types = typeOf(schema), nil
	schema.Enum = slices.DeleteFunc(schema.Enum, func(value any) bool { return value == nil })
	if nullable && schema.Type != "" {
		schema.Type, schema.Types = "", []string{schema.Type, "null"}
	}
}
