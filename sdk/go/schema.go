package toolbay

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

// schemaOf returns the schema of a type, without regard to the pointers around it.
func (d direction) schemaOf(t reflect.Type) (*jsonschema.Schema, error) {
	t = pointee(t)
	found := survey{direction: d, standIns: map[reflect.Type]*jsonschema.Schema{}}
	found.visit(t, nil)
	schema, err := found.infer(t)
	if err != nil {
		return nil, err
	}
	setNullable(schema, false)
	for i, recursive := range found.recursive {
		if schema.Defs == nil {
			schema.Defs = map[string]*jsonschema.Schema{}
		}
		if schema.Defs[definitionName(i)], err = found.infer(recursive); err != nil {
			return nil, err
		}
	}
	return schema, nil
}

// A survey finds the types that package jsonschema must not look into: those that marshal themselves, and structs
// that contain themselves, which it would refuse.
type survey struct {
	direction
	standIns  map[reflect.Type]*jsonschema.Schema
	recursive []reflect.Type
}

func (s *survey) visit(t reflect.Type, path []reflect.Type) {
	t = pointee(t)
	if start := slices.Index(path, t); start >= 0 {
		s.breakCycle(path[start:])
		return
	}
	if s.standIns[t] != nil || t == timeType {
		return
	}
	path = append(path, t)
	switch kind := t.Kind(); {
	case s.isOpaque(t) || s.isText(t):
		s.standIns[t] = &jsonschema.Schema{}
	case kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map:
		s.visit(t.Elem(), path)
	case kind == reflect.Struct:
		for _, field := range flatFields(t) {
			s.visit(field.Type, path)
		}
	}
}

// breakCycle has the first struct of a cycle referred to by name.
func (s *survey) breakCycle(cycle []reflect.Type) {
	i := slices.IndexFunc(cycle, func(t reflect.Type) bool { return t.Kind() == reflect.Struct })
	if i >= 0 && s.standIns[cycle[i]] == nil {
		s.standIns[cycle[i]] = &jsonschema.Schema{Ref: "#/$defs/" + definitionName(len(s.recursive))}
		s.recursive = append(s.recursive, cycle[i])
	}
}

func (s *survey) infer(t reflect.Type) (*jsonschema.Schema, error) {
	shape := t
	if slices.Contains(s.recursive, t) {
		shape = reflect.StructOf(flatFields(t)) // The same fields, in a type that has no stand-in.
	}
	schema, err := jsonschema.ForType(shape, &jsonschema.ForOptions{TypeSchemas: s.standIns})
	if err != nil {
		return nil, err
	}
	return schema, s.refine(schema, t)
}

// Go's own names may clash across packages, and need escapes when generic.
func definitionName(index int) string { return fmt.Sprint("type", index+1) }

// flatFields returns the fields of a struct that JSON sees, those of embedded structs included.
func flatFields(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(t), func(field reflect.StructField) bool {
		return field.Anonymous || !field.IsExported() || field.Tag.Get("json") == "-"
	})
}
