package toolbay

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"
)

// An Elicitation is what a user did when asked.
type Elicitation[T any] struct {
	// Action is "accept", "decline" or "cancel".
	Action string `json:"action"`
	// Value is what they entered, if they accepted.
	Value T `json:"content"`
}

// Accepted reports whether the user accepted.
func (e Elicitation[T]) Accepted() bool { return e.Action == "accept" }

// Elicit asks the user to fill in a form. T is a struct whose fields are strings, numbers, booleans, or slices with
// an enum tag. [Pending] explains the key.
func Elicit[T any](ctx context.Context, key, message string) *Pending[Elicitation[T]] {
	form, err := newForm[T]()
	if err != nil {
		return &Pending[Elicitation[T]]{err: fmt.Errorf("toolbay: form %v: %w", reflect.TypeFor[T](), err)}
	}
	params := object{"message": message, "requestedSchema": requestedSchema(form.schema)}
	return ask(ctx, key, "elicitation/create", params, readElicitation(form.fromJSON))
}

// ElicitURL asks the user to open a page, for what must not pass through the client, such as a sign-in.
// [Pending] explains the key.
func ElicitURL(ctx context.Context, key, message, url string) *Pending[Elicitation[struct{}]] {
	// The same when the call runs again, or the known answer would not match.
	id := fmt.Sprintf("%s-%08x", CallerFrom(ctx).IdempotencyKey, crc32.ChecksumIEEE([]byte(key+" "+url)))
	params := object{"mode": "url", "message": message, "url": url, "elicitationId": id}
	return ask(ctx, key, "elicitation/create", params, readElicitation(decode[struct{}]))
}

func readElicitation[T any](readValue func([]byte) (T, error)) func([]byte) (Elicitation[T], error) {
	return func(data []byte) (Elicitation[T], error) {
		raw, err := decode[Elicitation[json.RawMessage]](data)
		answer := Elicitation[T]{Action: cmp.Or(raw.Action, "cancel")}
		if err == nil && answer.Accepted() {
			if string(raw.Value) == "null" {
				raw.Value = nil
			}
			answer.Value, err = readValue(raw.Value)
		}
		return answer, err
	}
}

func newForm[T any]() (*inputs[T], error) {
	if t := pointee(reflect.TypeFor[T]()); t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("it must be a struct, not a %v", t.Kind())
	}
	form, err := newInputs[T]()
	if err != nil {
		return nil, err
	}
	for name, field := range form.schema.Properties {
		if !isScalar(field) && (field.Items == nil || field.Items.Enum == nil) {
			return nil, fmt.Errorf("the field %q must be a string, a number, a bool or a list of choices", name)
		}
	}
	return form, nil
}

// requestedSchema keeps to what MCP's forms may say: they have no null, and no additionalProperties.
func requestedSchema(whole *jsonschema.Schema) *jsonschema.Schema {
	form := &jsonschema.Schema{
		Type: "object", Properties: map[string]*jsonschema.Schema{},
		Required: whole.Required, PropertyOrder: whole.PropertyOrder,
	}
	for name, field := range whole.Properties {
		plain := *field
		plain.Enum = append([]any(nil), field.Enum...)
		setNullable(&plain, false)
		form.Properties[name] = &plain
	}
	return form
}
