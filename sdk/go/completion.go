package toolbay

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// MCP's limit on the values in one completion.
const maxCompletions = 100

// A Completer suggests values for an argument, given what has been typed and the other arguments so far.
// The first 100 are sent.
type Completer func(ctx context.Context, typed string, others map[string]string) ([]string, error)

func completersFor(schema *jsonschema.Schema, given map[string]Completer) (map[string]Completer, error) {
	completers := map[string]Completer{}
	for name, field := range schema.Properties {
		if field.Enum != nil {
			completers[name] = completeChoices(field.Enum)
		}
	}
	for name, completer := range given {
		if !takes(schema, name) {
			return nil, fmt.Errorf("it has a completer for %q, but no such argument", name)
		}
		completers[name] = completer
	}
	return completers, nil
}

// takes reports whether an input has room for a member. A struct's schema refuses others with {"not": {}}.
func takes(schema *jsonschema.Schema, name string) bool {
	others := schema.AdditionalProperties
	return schema.Properties[name] != nil || others == nil || others.Not == nil
}

func completeChoices(choices []any) Completer {
	return func(_ context.Context, typed string, _ map[string]string) (values []string, _ error) {
		for _, choice := range choices {
			text := fmt.Sprint(choice)
			if choice != nil && strings.HasPrefix(strings.ToLower(text), strings.ToLower(typed)) {
				values = append(values, text)
			}
		}
		return values, nil
	}
}

func (c *catalog) complete(call *call) (reply, error) {
	request, err := decode[struct {
		Ref      struct{ Type string }
		Argument struct{ Name, Value string }
		Context  struct{ Arguments map[string]string }
	}](call.request.Arguments)
	if err != nil {
		return reply{}, invalidArguments(err)
	}
	owner := key{promptKind, call.request.Name}
	if request.Ref.Type == "ref/resource" {
		owner.kind = templateKind
	}
	var values []string
	if e := c.find(owner); e != nil && e.completers[request.Argument.Name] != nil {
		values, err = e.completers[request.Argument.Name](call, request.Argument.Value, request.Context.Arguments)
		if err != nil {
			return reply{}, err
		}
	}
	return replyWith(object{"completion": object{
		"values":  append([]string{}, values[:min(len(values), maxCompletions)]...),
		"total":   len(values),
		"hasMore": len(values) > maxCompletions,
	}})
}
