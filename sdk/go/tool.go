package toolbay

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"reflect"

	"toolbay.invalid/toolbay/internal/wire"
)

// A Tool describes a tool. Only Name is required.
type Tool struct {
	Name        string
	Title       string
	Description string
	// Annotations are MCP's hints, such as "readOnlyHint".
	Annotations map[string]any
	// Extra holds other members of the MCP definition, such as "icons" and "_meta".
	Extra map[string]any

	// InputSchema and OutputSchema replace the schemas of the handler's types. Each may be any value that
	// marshals to a schema, such as a json.RawMessage. A key that matches a field of the input only when case is
	// ignored fails the call, except within a type that has its own UnmarshalJSON.
	InputSchema, OutputSchema any

	// Hidden keeps the tool from a session until [Enable] names it.
	Hidden bool
	// Resumable lets the host run a call again from the start, with the same [Caller.IdempotencyKey] and the
	// answers so far.
	Resumable bool
	// Task says whether a call may go on as a task.
	Task TaskSupport
	// MIMEType is the type of what a tool of [AddStreamTool] writes. The default is text/plain.
	MIMEType string
}

// TaskSupport says whether a call may go on as a task, which its caller collects later.
type TaskSupport int

// The values of [Tool.Task].
const (
	TaskNever TaskSupport = iota
	TaskOptional
	TaskRequired
)

// AddTool offers a tool. The host checks each call against the schema of In, which is a struct or a map.
// As in encoding/json, a number in an interface is a float64; a json.Number keeps all its digits.
//
// Out decides the result:
//   - A string is one text block, and struct{} is no content.
//   - A [Content], a []Content or a [Result] is sent as it is.
//   - Any other struct or map is structured output, with a schema.
//   - Any other type is structured output too, as {"result": value}.
//   - An interface goes by its value, and has no schema.
//
// An error becomes an error result with its text, unless it is a [Fault].
func AddTool[In, Out any](s *Server, tool Tool, handle func(context.Context, In) (Out, error)) {
	s.catalog.add(key{toolKind, tool.Name}, func(e *entry) error {
		output, err := newOutput[Out](tool.OutputSchema)
		if err != nil {
			return err
		}
		tool.OutputSchema = output.schema
		return defineTool(e, tool, func(c *call, in In) (reply, error) {
			out, err := handle(c, in)
			if err != nil {
				return reply{}, err
			}
			return output.render(out)
		})
	})
}

// AddStreamTool offers a tool that writes its result bit by bit. A write blocks while the caller is behind, and
// fails once the call is cancelled. An error after the first write ends the stream as an error.
//
// The stream is text if [Tool.MIMEType] is a text, JSON, NDJSON, JSONL, XML or YAML type, and binary otherwise.
func AddStreamTool[In any](s *Server, tool Tool, handle func(context.Context, In, io.Writer) error) {
	mimeType := cmp.Or(tool.MIMEType, "text/plain")
	s.catalog.add(key{toolKind, tool.Name}, func(e *entry) error {
		return defineTool(e, tool, func(c *call, in In) (reply, error) {
			return reply{}, c.serveStream(mimeType, func(w io.Writer) error { return handle(c, in, w) })
		})
	})
}

// RemoveTool withdraws a tool, if it is there, from every session. Its running calls go on.
func (s *Server) RemoveTool(name string) { s.catalog.remove(key{toolKind, name}) }

func defineTool[In any](e *entry, tool Tool, serve func(*call, In) (reply, error)) error {
	if tool.Task < TaskNever || tool.Task > TaskRequired {
		return fmt.Errorf("%d is not a TaskSupport", tool.Task)
	}
	var keys *spelling // An inferred schema allows no other keys, so its calls need no check.
	if tool.InputSchema != nil {
		keys = spellingOf(reflect.TypeFor[In](), map[reflect.Type]*spelling{})
	} else {
		schema, err := inputSchema[In]()
		if err != nil {
			return err
		}
		tool.InputSchema, e.required = schema, schema.Required
	}
	definition, err := marshal(present(object{
		"name": tool.Name, "title": tool.Title, "description": tool.Description, "annotations": tool.Annotations,
		"inputSchema": tool.InputSchema, "outputSchema": tool.OutputSchema,
	}, tool.Extra))
	offered := &wire.Tool{
		Definition: definition, Hidden: tool.Hidden, Resumable: tool.Resumable, Task: wire.TaskSupport(tool.Task),
	}
	e.offer = func(catalog *wire.Catalog) { catalog.Tools = append(catalog.Tools, offered) }
	e.serve = func(c *call) (reply, error) {
		in, err := decode[In](c.request.Arguments)
		if err == nil {
			err = keys.check(c.request.Arguments)
		}
		if err != nil {
			return reply{}, fmt.Errorf("invalid arguments: %w", err)
		}
		return serve(c, in)
	}
	return err
}
