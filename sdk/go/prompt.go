package toolbay

import (
	"context"
	"slices"

	"toolbay.invalid/toolbay/internal/wire"
)

// A Prompt describes a prompt. Only Name is required.
type Prompt struct {
	Name        string
	Title       string
	Description string
	// Extra holds other members of the MCP definition, such as "icons" and "_meta".
	Extra map[string]any
	// Complete has the completers of arguments, by name. One with an enum tag completes by itself.
	Complete map[string]Completer
}

// AddPrompt offers a prompt. Its arguments are the fields of In, converted from strings.
func AddPrompt[In any](s *Server, prompt Prompt, fill func(context.Context, In) ([]Message, error)) {
	s.catalog.add(key{promptKind, prompt.Name}, func(e *entry) error {
		inputs, err := newInputs[In]()
		if err != nil {
			return err
		}
		if e.completers, err = completersFor(inputs.schema, prompt.Complete); err != nil {
			return err
		}
		var arguments []object
		for _, name := range inputs.schema.PropertyOrder {
			field := inputs.schema.Properties[name]
			arguments = append(arguments, present(object{
				"name": name, "title": field.Title, "description": field.Description,
				"required": slices.Contains(inputs.schema.Required, name),
			}, nil))
		}
		definition, err := marshal(present(object{
			"name": prompt.Name, "title": prompt.Title, "description": prompt.Description, "arguments": arguments,
		}, prompt.Extra))
		e.offer = func(catalog *wire.Catalog) { catalog.Prompts = append(catalog.Prompts, definition) }
		e.serve = func(c *call) (reply, error) {
			texts, err := decode[map[string]string](c.request.Arguments)
			if err != nil {
				return reply{}, invalidArguments(err)
			}
			in, err := inputs.fromStrings(texts)
			if err != nil {
				return reply{}, err
			}
			messages, err := fill(c, in)
			if err != nil {
				return reply{}, err
			}
			return replyWith(present(object{
				"description": prompt.Description, "messages": append([]Message{}, messages...),
			}, nil))
		}
		return err
	})
}

// RemovePrompt withdraws a prompt, if it is there, from every session.
func (s *Server) RemovePrompt(name string) { s.catalog.remove(key{promptKind, name}) }
