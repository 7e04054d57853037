package toolbay

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"
)

// inputs reads a T from values that the host has not checked: those of a prompt, a URI or a form.
type inputs[T any] struct {
	schema    *jsonschema.Schema
	validator *jsonschema.Resolved
}

// inputSchema returns the schema of the object that a T is read from.
func inputSchema[T any]() (*jsonschema.Schema, error) {
	switch t := pointee(reflect.TypeFor[T]()); {
	case reading.isOpaque(t):
		return &jsonschema.Schema{Type: "object"}, nil
	case reading.isObject(t):
		return reading.schemaOf(t)
	default:
		return nil, fmt.Errorf("its input must be a struct or a map, not %v", t)
	}
}

func newInputs[T any]() (*inputs[T], error) {
	schema, err := inputSchema[T]()
	if err != nil {
		return nil, err
	}
	validator, err := schema.Resolve(nil)
	return &inputs[T]{schema, validator}, err
}

func (in *inputs[T]) fromJSON(data []byte) (value T, err error) {
	tree, err := decode[any](data)
	if err == nil {
		err = in.validator.Validate(tree)
	}
	if err != nil {
		return value, err
	}
	return decode[T](data)
}

// fromStrings converts each string to the type of its field. Its error is a fault.
func (in *inputs[T]) fromStrings(texts map[string]string) (value T, err error) {
	members := make(map[string]json.RawMessage, len(texts))
	for name, text := range texts {
		schema := in.schema.Properties[name]
		if schema == nil {
			schema = in.schema.AdditionalProperties
		}
		members[name] = fromText(schema, text)
	}
	data, err := marshal(members)
	if err == nil {
		value, err = in.fromJSON(data)
	}
	if err != nil {
		return value, invalidArguments(err)
	}
	return value, nil
}

func invalidArguments(err error) *Fault {
	return faultf(codeInvalidParams, "invalid arguments: %v", err)
}
