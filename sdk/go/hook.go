package toolbay

import (
	"bytes"
	"cmp"
	"context"

	"toolbay.invalid/toolbay/internal/wire"
)

// A Hook describes middleware around tool calls. Only Name is required.
type Hook struct {
	Name string
	// Priority orders hooks: the lowest runs first before a call, and last after it.
	Priority int32
	// Tools are globs over tool names, bare or as SERVER__TOOL. None means every tool.
	Tools []string
}

// A ToolCall is the call that a hook is looking at.
type ToolCall struct {
	// Server is the name of the server that has the tool, and Tool the tool's name without that prefix.
	Server, Tool string
	// Arguments are decoded JSON, with each number as a json.Number.
	Arguments map[string]any
}

// Before adds a hook that sees each call before it runs, and may change its Arguments.
// An error refuses the call with that text. A panic refuses it too.
func (s *Server) Before(hook Hook, check func(context.Context, *ToolCall) error) {
	s.addHook(hook, wire.Method_METHOD_BEFORE, func(c *call, seen *hookRequest) (reply, error) {
		return verdict(
			func() error { return check(c, &seen.ToolCall) },
			func() (reply, error) {
				if seen.Arguments == nil {
					seen.Arguments = object{}
				}
				return replyWith(object{"arguments": seen.Arguments})
			})
	})
}

// After adds a hook that sees each result before anyone else, and may change it.
// An error withholds the result with that text. A panic withholds it too.
func (s *Server) After(hook Hook, check func(context.Context, *ToolCall, *Result) error) {
	s.addHook(hook, wire.Method_METHOD_AFTER, func(c *call, seen *hookRequest) (reply, error) {
		result := resultFrom(seen.Result)
		return verdict(
			func() error { return check(c, &seen.ToolCall, result) },
			func() (reply, error) {
				members, err := result.object()
				if err != nil {
					return reply{}, err
				}
				return replyWith(object{"result": members})
			})
	})
}

type hookRequest struct {
	ToolCall
	Result object
}

func (s *Server) addHook(hook Hook, method wire.Method, serve func(*call, *hookRequest) (reply, error)) {
	s.catalog.add(key{hookKind, hook.Name}, func(e *entry) error {
		offered := &wire.Middleware{
			Name: validText(hook.Name), Priority: hook.Priority, Tools: validTexts(hook.Tools),
			Before: method == wire.Method_METHOD_BEFORE, After: method == wire.Method_METHOD_AFTER,
		}
		e.offer = func(catalog *wire.Catalog) { catalog.Middleware = append(catalog.Middleware, offered) }
		e.serve = func(c *call) (reply, error) {
			if c.request.Method != method {
				return reply{}, faultf(codeInvalidParams, "the hook %q does not take %v", hook.Name, c.request.Method)
			}
			var seen hookRequest
			if err := unmarshalExact(c.request.Arguments, &seen); err != nil {
				return reply{}, invalidArguments(err)
			}
			return serve(c, &seen)
		}
		return nil
	})
}

// verdict runs a hook between two snapshots of its subject. What has not changed is not sent back, so that the
// host keeps the original, byte for byte.
func verdict(check func() error, snapshot func() (reply, error)) (reply, error) {
	before, err := snapshot()
	if err != nil {
		return reply{}, err
	}
	if err := check(); err != nil {
		return replyWith(object{"reject": cmp.Or(err.Error(), "rejected")})
	}
	after, err := snapshot()
	if err == nil && bytes.Equal(before.json, after.json) {
		return reply{json: []byte("{}")}, nil
	}
	return after, err
}
