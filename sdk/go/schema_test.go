package toolbay

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

type tree struct {
	Kids []tree `json:"kids,omitempty"`
	Next *tree  `json:"next,omitempty"`
}

func schemaJSON(t *testing.T, d direction, of reflect.Type) []byte {
	t.Helper()
	schema, err := d.schemaOf(of)
	must(t, err)
	data, err := marshal(schema)
	must(t, err)
	return data
}

func TestFieldSchemas(t *testing.T) {
	for _, test := range []struct {
		direction direction
		value     any
		tag, want string
	}{
		{reading, "", `jsonschema:"Why." pattern:"^a" maxLength:"3"`,
			`{"type": "string", "description": "Why.", "pattern": "^a", "maxLength": 3}`},
		{reading, 0, `minimum:"0" maximum:"9"`, `{"type": "integer", "minimum": 0, "maximum": 9}`},
		{reading, 0, `enum:"1, 2"`, `{"type": "integer", "enum": [1, 2]}`},
		{reading, new(string), `enum:"a,1"`, `{"type": ["string", "null"], "enum": ["a", "1", null]}`},
		{reading, []string{}, `enum:"a" minItems:"1"`,
			`{"type": "array", "minItems": 1, "items": {"type": "string", "enum": ["a"]}}`},
		{writing, []bool{}, "", `{"type": ["array", "null"], "items": {"type": "boolean"}}`},
		{writing, object{}, "", `{"type": ["object", "null"], "additionalProperties": true}`},
		{reading, []byte{}, "", `{"type": "string", "contentEncoding": "base64"}`},
		{reading, time.Time{}, "", `{"type": "string", "format": "date-time"}`},
		{reading, new(time.Time), "", `{"type": ["string", "null"], "format": "date-time"}`},
		{reading, netip.Addr{}, "", `{"type": "string"}`},
		{reading, json.Number(""), "", `{"type": "number"}`},
		{reading, json.RawMessage{}, "", `true`},
		{writing, new(big.Int), `jsonschema:"Large."`, `{"description": "Large."}`},
		{reading, int64(0), `json:",string"`, `{"type": "string"}`},
	} {
		holder := reflect.StructOf([]reflect.StructField{
			{Name: "F", Type: reflect.TypeOf(test.value), Tag: reflect.StructTag(test.tag)},
		})
		var schema struct{ Properties struct{ F json.RawMessage } }
		must(t, json.Unmarshal(schemaJSON(t, test.direction, holder), &schema))
		sameJSON(t, schema.Properties.F, test.want)
	}
}

func TestWhichFieldsAreRequired(t *testing.T) {
	type Base struct{ A bool }
	type whole struct {
		*Base
		B       bool `json:"b"`
		C       bool `json:"c,omitempty"`
		Skipped bool `json:"-"`
		_       bool
	}
	const rest = `"type": "object", "additionalProperties": false,
		"properties": {"A": {"type": "boolean"}, "b": {"type": "boolean"}, "c": {"type": "boolean"}}}`
	sameJSON(t, schemaJSON(t, reading, reflect.TypeFor[*whole]()), `{"required": ["A", "b"], `+rest)
	sameJSON(t, schemaJSON(t, writing, reflect.TypeFor[whole]()), `{"required": ["b"], `+rest)
}

func TestRecursiveTypes(t *testing.T) {
	const node = `"type": "object", "additionalProperties": false, "properties": {
		"kids": {"type": "array", "items": {"$ref": "#/$defs/type1"}},
		"next": {"anyOf": [{"$ref": "#/$defs/type1"}, {"type": "null"}]}}`
	sameJSON(t, schemaJSON(t, reading, reflect.TypeFor[tree]()), `{`+node+`, "$defs": {"type1": {`+node+`}}}`)

	forest, err := newInputs[map[string][]tree]()
	must(t, err)
	_, err = forest.fromJSON([]byte(`{"a": [{"kids": [{"next": null}]}]}`))
	must(t, err)
	_, err = forest.fromJSON([]byte(`{"a": [{"kids": [{"next": 1}]}]}`))
	contains(t, err, "anyOf")
}

func TestFieldsHiddenOnlyInGoAreRefused(t *testing.T) {
	type Base struct {
		ID int `json:"id"`
	}
	type Other struct {
		ID int `json:"other"`
	}
	type renamed struct {
		Base
		ID int `json:"num"`
	}
	type siblings struct {
		Base
		*Other
	}
	type replaced struct {
		Base
		ID string `json:"id"`
	}
	contains(t, panicOf(func() { hosting(t, giving(renamed{})) }), `hides the field ID, which JSON has as "id"`)
	for _, of := range []reflect.Type{reflect.TypeFor[[]renamed](), reflect.TypeFor[siblings]()} {
		_, err := reading.schemaOf(of)
		contains(t, err, `hides the field ID, which JSON has as "id"`)
	}
	type Rival struct {
		Key int `json:"id"`
	}
	tied := reflect.StructOf([]reflect.StructField{ // As a literal, vet would refuse it.
		{Name: "Base", Type: reflect.TypeFor[Base](), Anonymous: true},
		{Name: "Rival", Type: reflect.TypeFor[Rival](), Anonymous: true},
		{Name: "ID", Type: reflect.TypeFor[int]()},
	})
	_, err := writing.schemaOf(tied)
	contains(t, err, `two fields named "id"`)
	sameJSON(t, schemaJSON(t, writing, reflect.TypeFor[replaced]()),
		`{"type": "object", "additionalProperties": false, "required": ["id"], "properties": {"id": {"type": "string"}}}`)
}

func TestTypesThatNeedASchemaOfTheirOwn(t *testing.T) {
	contains(t, panicOf(func() { hosting(t, giving(map[int]string{})) }), "unsupported map key")
	contains(t, panicOf(func() { hosting(t, giving(mapTree{})) }), "cycle")
	contains(t, panicOf(func() { hosting(t, giving(struct{ C chan int }{})) }), "unsupported")

	h := overriding(t, func(in map[int]string) string { return in[7] })
	equal(t, resultText(t, h.call(`{"7": "seven"}`), false), "seven")
	s := NewServer(nil)
	AddTool(s, Tool{Name: "t", OutputSchema: object{"type": "object"}}, giving(mapTree{"a": {}}))
	equal(t, resultText(t, connect(t, s).call("{}"), false), `{"a":{}}`)
}
