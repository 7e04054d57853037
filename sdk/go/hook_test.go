package toolbay

import (
	"context"
	"errors"
	"strings"
	"testing"

	"toolbay.invalid/toolbay/internal/wire"
)

func TestBefore(t *testing.T) {
	for want, check := range map[string]func(*ToolCall) error{
		`{}`:                     func(*ToolCall) error { return nil },
		`{"reject": "rejected"}`: func(*ToolCall) error { return errors.New("") },
		`{"arguments": {}}`:      func(call *ToolCall) error { call.Arguments = nil; return nil },
		`{"arguments": {"n": 1.10, "by": "s/t"}}`: func(call *ToolCall) error {
			call.Arguments["by"] = call.Server + "/" + call.Tool
			return nil
		},
	} {
		s := NewServer(nil)
		s.Before(Hook{Name: "h"}, func(_ context.Context, call *ToolCall) error { return check(call) })
		h := connect(t, s)
		const request = `{"server": "s", "tool": "t", "arguments": {"n": 1.10}}`
		sameJSON(t, h.request(wire.Method_METHOD_BEFORE, "h", request).GetResult(), want)
		isFault(t, h.request(wire.Method_METHOD_AFTER, "h", request), codeInvalidParams)
	}
}

func TestAfter(t *testing.T) {
	const request = `{"result": {"content": [{"type": "resource", "resource": {"uri": "a", "text": "a"}}],
		"structuredContent": {"a": ["a", 1.10]}, "isError": false, "later": 1}}`
	for want, check := range map[string]func(*Result) error{
		`{}`:               func(r *Result) error { return r.MapText(strings.ToLower) },
		`{"reject": "no"}`: func(*Result) error { return errors.New("no") },
		`{"result": {"content": [{"type": "resource", "resource": {"uri": "a", "text": "A"}}],
			"structuredContent": {"a": ["A", 1.10]}, "later": 1}}`: func(r *Result) error { return r.MapText(strings.ToUpper) },
		`{"result": {"content": [], "structuredContent": {"a": ["a", 1.10]}, "later": 1}}`: func(r *Result) error {
			r.Content = nil
			return nil
		},
		`{"result": {"content": [], "isError": true}}`: func(r *Result) error { *r = Result{IsError: true}; return nil },
	} {
		s := NewServer(nil)
		s.After(Hook{Name: "h"}, func(_ context.Context, _ *ToolCall, result *Result) error { return check(result) })
		sameJSON(t, connect(t, s).request(wire.Method_METHOD_AFTER, "h", request).GetResult(), want)
	}
}
