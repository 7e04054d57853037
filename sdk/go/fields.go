package toolbay

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// jsonFields returns a struct's fields by the names that encoding/json gives them. Unlike in
// reflect.VisibleFields, a field hides another by its JSON name, and not by its Go name.
func jsonFields(t reflect.Type) map[string]reflect.StructField {
	rivals := map[string][]reflect.StructField{}
	collectFields(rivals, []reflect.Type{t}, nil)
	fields := map[string]reflect.StructField{}
	for name, all := range rivals {
		// The shallowest wins, and then the tagged. In a tie, none does.
		slices.SortFunc(all, compareFields)
		if len(all) == 1 || compareFields(all[0], all[1]) < 0 {
			fields[name] = all[0]
		}
	}
	return fields
}

// collectFields adds the fields of the last struct in a chain of embeddings, which is at index in the first.
func collectFields(into map[string][]reflect.StructField, chain []reflect.Type, index []int) {
	t := chain[len(chain)-1]
	for i := range t.NumField() {
		field := t.Field(i)
		field.Index = append(slices.Clone(index), i)
		inner := pointee(field.Type)
		isEmbeddedStruct := field.Anonymous && inner.Kind() == reflect.Struct
		switch {
		case field.Tag.Get("json") == "-" || !field.IsExported() && !isEmbeddedStruct:
		case !isEmbeddedStruct || tagName(field) != "":
			name := cmp.Or(tagName(field), field.Name)
			into[name] = append(into[name], field)
		case !slices.Contains(chain, inner):
			collectFields(into, append(chain, inner), field.Index)
		}
	}
}

func compareFields(a, b reflect.StructField) int {
	// Rivals share a name, so their tags differ only if one has none.
	return cmp.Or(cmp.Compare(len(a.Index), len(b.Index)), cmp.Compare(tagName(b), tagName(a)))
}

// tagName returns the name in a field's tag, or "" if there is none that encoding/json accepts.
func tagName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	for _, r := range name {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r) {
			return ""
		}
	}
	return name
}
