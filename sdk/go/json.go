package toolbay

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math/big"
	"reflect"
	"strings"
)

type object = map[string]any

// marshal is json.Marshal without the HTML escapes, which a model would have to read.
func marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return text.Bytes()[:text.Len()-1], nil
}

func replyWith(value any) (reply, error) {
	data, err := marshal(value)
	return reply{json: data}, err
}

// unmarshalExact keeps each number in an interface as a json.Number, with all its digits.
func unmarshalExact(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// decode is json.Unmarshal, but lets 2.0 and 2e3 be integers, as JSON Schema does.
func decode[T any](data []byte) (value T, err error) {
	if len(data) == 0 {
		data = []byte("{}")
	}
	if err = json.Unmarshal(data, &value); err == nil {
		return value, nil
	}
	var tree any
	if mismatch := (*json.UnmarshalTypeError)(nil); !errors.As(err, &mismatch) || unmarshalExact(data, &tree) != nil {
		return value, err
	}
	if data, err = marshal(mapLeaves(tree, plainInteger)); err != nil {
		return value, err
	}
	var again T
	err = json.Unmarshal(data, &again)
	return again, err
}

func plainInteger(number json.Number) json.Number {
	// The bounds keep a number such as 1e999999 from being written out.
	if float, err := number.Float64(); err != nil || float < -1e20 || float > 1e20 || len(number) > 64 {
		return number
	}
	// A float64 would lose digits above 2^53.
	if exact, _, err := big.ParseFloat(string(number), 10, 256, big.ToNearestEven); err == nil && exact.IsInt() {
		return json.Number(exact.Text('f', 0))
	}
	return number
}

// mapLeaves rewrites, in place, each value of type T in decoded JSON.
func mapLeaves[T any](tree any, change func(T) T) any {
	switch node := tree.(type) {
	case T:
		return change(node)
	case []any:
		for i, item := range node {
			node[i] = mapLeaves(item, change)
		}
	case object:
		for name, member := range node {
			node[name] = mapLeaves(member, change)
		}
	}
	return tree
}

// present drops the members that are unset, and adds the extra ones.
func present(members, extra object) object {
	maps.DeleteFunc(members, func(_ string, value any) bool { return value == nil || reflect.ValueOf(value).IsZero() })
	maps.Copy(members, extra)
	return members
}

// validText makes text fit for a protobuf string.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func validTexts(texts []string) []string {
	valid := make([]string, len(texts))
	for i, text := range texts {
		valid[i] = validText(text)
	}
	return valid
}

// line makes text fit for a protobuf string, and cuts it so that its frame is not too long.
func (s *session) line(text string) string {
	if text = validText(text); len(text) > s.limits.inline {
		return strings.ToValidUTF8(text[:s.limits.inline], "")
	}
	return text
}
