package toolbay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"toolbay.invalid/toolbay/internal/wire"
)

// A Resource describes a resource, or a template for many. Only URI is required.
type Resource struct {
	// URI may hold variables: {name} matches one segment, and {+name} several. Their values are percent-decoded,
	// so either may hold "/" or "..".
	URI string
	// Name defaults to the URI.
	Name        string
	Title       string
	Description string
	MIMEType    string
	// Extra holds other members of the MCP definition, such as "annotations" and "_meta".
	Extra map[string]any
	// Complete has the completers of variables, by name. One with an enum tag completes by itself.
	Complete map[string]Completer
}

// AddResource offers a resource. In has a field for each variable of the URI, and is struct{} if there are none.
//
// Out is a string, a []byte, a [ResourceContents], a []ResourceContents, or else data to send as JSON.
// An error that is [fs.ErrNotExist] means that there is no such resource.
func AddResource[In, Out any](s *Server, resource Resource, read func(context.Context, In) (Out, error)) {
	addResource(s, resource, func(c *call, in In) (reply, error) {
		out, err := read(c, in)
		if err != nil {
			return reply{}, err
		}
		return resourceReply(c.request.Name, resource.MIMEType, out)
	})
}

// AddStreamResource offers a resource whose contents are written bit by bit, as with [AddStreamTool].
func AddStreamResource[In any](s *Server, resource Resource, read func(context.Context, In, io.Writer) error) {
	mimeType := cmp.Or(resource.MIMEType, "text/plain")
	addResource(s, resource, func(c *call, in In) (reply, error) {
		return reply{}, c.serveStream(mimeType, func(w io.Writer) error { return read(c, in, w) })
	})
}

// RemoveResource withdraws a resource or a template, if it is there, from every session.
func (s *Server) RemoveResource(uri string) { s.catalog.remove(resourceKey(uri)) }

func resourceKey(uri string) key {
	if strings.ContainsAny(uri, "{}") {
		return key{templateKind, uri}
	}
	return key{resourceKind, uri}
}

func addResource[In any](s *Server, resource Resource, serve func(*call, In) (reply, error)) {
	s.catalog.add(resourceKey(resource.URI), func(e *entry) error {
		inputs, err := newInputs[In]()
		if err != nil {
			return err
		}
		if e.template, err = parseTemplate(resource.URI); err != nil {
			return err
		}
		if err := checkVariables(e.template.names, inputs); err != nil {
			return err
		}
		if e.completers, err = completersFor(inputs.schema, resource.Complete); err != nil {
			return err
		}
		e.serve = func(c *call) (reply, error) {
			variables, _ := e.template.match(c.request.Name)
			in, err := inputs.fromStrings(variables)
			if err != nil {
				return reply{}, err
			}
			return serve(c, in)
		}
		return resource.define(e)
	})
}

func checkVariables[In any](names []string, in *inputs[In]) error {
	for _, name := range names {
		if !takes(in.schema, name) {
			return fmt.Errorf("its input needs a field named %q in JSON", name)
		}
	}
	for _, name := range in.schema.Required {
		if !slices.Contains(names, name) {
			return fmt.Errorf("its input requires %q, which the URI lacks", name)
		}
	}
	return nil
}

func (r Resource) define(e *entry) error {
	member, list := "uri", func(catalog *wire.Catalog) *[][]byte { return &catalog.Resources }
	if e.kind == templateKind {
		member, list = "uriTemplate", func(catalog *wire.Catalog) *[][]byte { return &catalog.Templates }
	}
	definition, err := marshal(present(object{
		member: r.URI, "name": cmp.Or(r.Name, r.URI), "title": r.Title, "description": r.Description,
		"mimeType": r.MIMEType,
	}, r.Extra))
	e.offer = func(catalog *wire.Catalog) { *list(catalog) = append(*list(catalog), definition) }
	return err
}

// read serves a call from the resource of that URI, or else from the first template that matches.
func (c *catalog) read(call *call) (reply, error) {
	uri := call.request.Name
	e := c.find(key{resourceKind, uri})
	if e == nil {
		for _, candidate := range c.all(templateKind) {
			if _, ok := candidate.template.match(uri); ok {
				e = candidate
				break
			}
		}
	}
	if e != nil {
		if result, err := e.serve(call); !errors.Is(err, fs.ErrNotExist) {
			return result, err
		}
	}
	return reply{}, &Fault{Code: codeNoSuchResource, Message: "no such resource: " + uri, Data: object{"uri": uri}}
}

func resourceReply[T any](uri, mimeType string, out T) (reply, error) {
	var parts []ResourceContents
	usualType := ""
	switch value := any(out).(type) {
	case string:
		parts, usualType = []ResourceContents{{Text: value}}, "text/plain"
	case []byte:
		if value == nil {
			value = []byte{}
		}
		parts, usualType = []ResourceContents{{Blob: value}}, "application/octet-stream"
	case ResourceContents:
		parts = []ResourceContents{value}
	case []ResourceContents:
		parts = value
	default:
		data, err := marshal(&out)
		if err != nil {
			return reply{}, err
		}
		parts, usualType = []ResourceContents{{Text: string(data)}}, "application/json"
	}
	contents := make([]object, len(parts))
	for i, part := range parts {
		part.URI, part.MIMEType = cmp.Or(part.URI, uri), cmp.Or(part.MIMEType, mimeType, usualType)
		contents[i] = part.object()
	}
	return replyWith(object{"contents": contents})
}
