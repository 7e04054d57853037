package toolbay

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// An output turns what a tool returns into its result.
type output[T any] struct {
	schema any
	// MCP's structured output is an object, so other data goes in one.
	wrapped bool
}

func newOutput[T any](given any) (output[T], error) {
	var zero T
	switch any(zero).(type) {
	case string, struct{}, Content, []Content, Result, *Result:
		return output[T]{schema: given}, nil
	}
	t := pointee(reflect.TypeFor[T]())
	o := output[T]{schema: given, wrapped: !writing.isObject(t) && !writing.isOpaque(t)}
	if given != nil || writing.isOpaque(t) {
		return o, nil
	}
	if o.wrapped {
		t = reflect.TypeFor[wrapper[T]]()
	}
	schema, err := writing.schemaOf(t)
	o.schema = schema
	return o, err
}

type wrapper[T any] struct {
	Result T `json:"result"`
}

func (o output[T]) render(out T) (reply, error) {
	switch value := any(out).(type) {
	case string:
		return textReply(value, nil, false), nil
	case nil, struct{}:
		return Result{}.reply()
	case Content:
		return Result{Content: slices.DeleteFunc([]Content{value}, func(c Content) bool { return c == nil })}.reply()
	case []Content:
		return Result{Content: value}.reply()
	case Result:
		return value.reply()
	case *Result:
		if value == nil {
			return Result{}.reply()
		}
		return value.reply()
	}
	return o.renderData(out)
}

func (o output[T]) renderData(out T) (reply, error) {
	// Through a pointer, encoding/json finds marshalers with either kind of receiver.
	data, err := marshal(&out)
	if err != nil {
		return reply{}, err
	}
	var structured json.RawMessage
	switch {
	case o.wrapped:
		structured = slices.Concat([]byte(`{"result":`), data, []byte("}"))
	case data[0] == '{':
		structured = data
	case reflect.TypeFor[T]().Kind() == reflect.Map && string(data) == "null":
		data, structured = []byte("{}"), []byte("{}")
	case o.schema != nil:
		return reply{}, fmt.Errorf("the tool returned %.80s, and its output schema needs an object", data)
	}
	return textReply(string(data), structured, false), nil
}

// textReply is the usual result, made without the maps of a [Result].
func textReply(text string, structured json.RawMessage, isError bool) reply {
	type block struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	// Strings and marshal's own output always have a JSON form.
	data, _ := marshal(&struct {
		Content    [1]block        `json:"content"`
		Structured json.RawMessage `json:"structuredContent,omitempty"`
		IsError    bool            `json:"isError,omitempty"`
	}{[1]block{{"text", text}}, structured, isError})
	return reply{json: data, isError: isError}
}
