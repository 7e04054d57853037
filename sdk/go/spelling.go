package toolbay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// A spelling holds the exact keys of the structs in a type. encoding/json also fills the field "path" from the key
// "PATH", whose value neither a schema nor a hook has checked. A nil spelling allows anything.
type spelling struct {
	fields  map[string]*spelling // Of a struct.
	element *spelling            // Of a map, a slice or an array.
}

func spellingOf(t reflect.Type, known map[reflect.Type]*spelling) *spelling {
	if t = pointee(t); known[t] != nil || reading.isOpaque(t) || reading.isText(t) {
		return known[t]
	}
	switch t.Kind() {
	case reflect.Struct:
		known[t] = &spelling{fields: map[string]*spelling{}}
		for name, field := range jsonFields(t) {
			known[t].fields[name] = spellingOf(field.Type, known)
		}
	case reflect.Map, reflect.Slice, reflect.Array:
		s := &spelling{}
		known[t] = s
		s.element = spellingOf(t.Elem(), known)
	}
	return known[t]
}

// check refuses a key that matches a field only by case folding. The data must have been decoded without error,
// which bounds its depth.
func (s *spelling) check(data []byte) error {
	if s == nil || len(data) == 0 {
		return nil
	}
	return s.checkNext(json.NewDecoder(bytes.NewReader(data)))
}

// checkNext goes by tokens, since a map would keep only the last value of a repeated key, and a struct gets them all.
func (s *spelling) checkNext(decoder *json.Decoder) error {
	if s == nil || s.fields == nil && s.element == nil {
		return decoder.Decode(new(json.RawMessage))
	}
	opening, err := decoder.Token()
	if _, isNested := opening.(json.Delim); !isNested {
		return err
	}
	for decoder.More() {
		inner := s.element
		if opening == json.Delim('{') {
			if inner, err = s.nextMember(decoder); err != nil {
				return err
			}
		}
		if err := inner.checkNext(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// nextMember reads a key, and returns the spelling of its value.
func (s *spelling) nextMember(decoder *json.Decoder) (*spelling, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	key, _ := token.(string)
	if inner, isExact := s.fields[key]; isExact {
		return inner, nil
	}
	for name := range s.fields {
		if strings.EqualFold(key, name) {
			return nil, fmt.Errorf("the key %q must be spelled %q", key, name)
		}
	}
	return s.element, nil
}
