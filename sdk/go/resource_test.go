package toolbay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"toolbay.invalid/toolbay/internal/wire"
)

func (h *fakeHost) read(uri string) *wire.ToolFrame {
	return h.request(wire.Method_METHOD_READ_RESOURCE, uri, "{}")
}

func TestResources(t *testing.T) {
	type page struct {
		Number int    `json:"number"`
		Path   string `json:"path"`
	}
	s := NewServer(nil)
	AddResource(s, Resource{URI: "a://{number}.{+path}"}, func(_ context.Context, in page) (page, error) { return in, nil })
	AddResource(s, Resource{URI: "a://1.fixed"}, giving([]byte(nil)))
	AddResource(s, Resource{URI: "b://parts", MIMEType: "a/b"}, giving([]ResourceContents{{}, {URI: "b://2", Text: "2"}}))
	AddResource(s, Resource{URI: "b://broken"}, func(context.Context, none) (none, error) { return none{}, errors.New("no") })
	AddStreamResource(s, Resource{URI: "c://{name}"}, func(_ context.Context, in map[string]string, w io.Writer) error {
		if in["name"] == "gone" {
			return errorOf(os.Open(filepath.Join(t.TempDir(), "gone")))
		}
		return errorOf(io.WriteString(w, in["name"]))
	})
	h := connect(t, s)
	for uri, want := range map[string]string{
		"a://7.b/c%20d": `{"uri": "a://7.b/c%20d", "mimeType": "application/json", "text": "{\"number\":7,\"path\":\"b/c d\"}"}`,
		"a://1.fixed":   `{"uri": "a://1.fixed", "mimeType": "application/octet-stream", "blob": ""}`,
		"b://parts":     `{"uri": "b://parts", "mimeType": "a/b", "text": ""}, {"uri": "b://2", "mimeType": "a/b", "text": "2"}`,
	} {
		sameJSON(t, h.read(uri).GetResult(), `{"contents": [`+want+`]}`)
	}
	for uri, code := range map[string]int32{
		"a://seven.b": codeInvalidParams, "a://7xb": codeNoSuchResource, "a://7.%zz": codeNoSuchResource,
		"b://broken": codeInternal, "c://gone": codeNoSuchResource,
	} {
		isFault(t, h.read(uri), code)
	}
	equal(t, h.read("c://12").GetHeader().GetMimeType(), "text/plain")
	text, _ := h.chunks()
	equal(t, text, "12")
}

func TestPromptsAndCompletion(t *testing.T) {
	type arguments struct {
		Lines int    `json:"lines" jsonschema:"How many."`
		Tone  string `json:"tone,omitempty" enum:"Kind,blunt"`
	}
	many := func(_ context.Context, typed string, others map[string]string) ([]string, error) {
		return append([]string{typed + others["tone"]}, make([]string, maxCompletions)...), nil
	}
	s := NewServer(nil)
	AddPrompt(s, Prompt{Name: "p", Description: "D.", Complete: map[string]Completer{"lines": many}},
		func(_ context.Context, in arguments) ([]Message, error) {
			return []Message{UserMessage(fmt.Sprint(in))}, nil
		})
	h := connect(t, s)
	sameJSON(t, h.catalog.Prompts[0], `{"name": "p", "description": "D.",
		"arguments": [{"name": "lines", "description": "How many.", "required": true}, {"name": "tone"}]}`)

	sameJSON(t, h.request(wire.Method_METHOD_GET_PROMPT, "p", `{"lines": "3", "tone": "blunt"}`).GetResult(),
		`{"description": "D.", "messages": [{"role": "user", "content": {"type": "text", "text": "{3 blunt}"}}]}`)
	for _, bad := range []string{`{}`, `{"lines": "x"}`, `{"lines": "1", "tone": "x"}`, `{"lines": "1", "x": ""}`, `[]`} {
		isFault(t, h.request(wire.Method_METHOD_GET_PROMPT, "p", bad), codeInvalidParams)
	}

	complete := func(params string) []byte { return h.request(wire.Method_METHOD_COMPLETE, "p", params).GetResult() }
	sameJSON(t, complete(`{"argument": {"name": "tone", "value": "k"}}`),
		`{"completion": {"values": ["Kind"], "total": 1, "hasMore": false}}`)
	got, err := decode[struct {
		Completion struct {
			Values  []string
			Total   int
			HasMore bool
		}
	}](complete(`{"argument": {"name": "lines", "value": "a"}, "context": {"arguments": {"tone": "b"}}}`))
	must(t, err)
	c := got.Completion
	equal(t, []any{c.Values[0], len(c.Values), c.Total, c.HasMore}, []any{"ab", 100, 101, true})
}
