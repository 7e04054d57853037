package toolbay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
)

type point struct {
	X int `json:"x"`
}

// returns checks the result that a value makes, and whether its tool has an output schema.
func returns[T any](t *testing.T, value T, hasSchema bool, want string) {
	t.Helper()
	h := hosting(t, giving(value))
	equal(t, strings.Contains(string(h.catalog.Tools[0].Definition), "outputSchema"), hasSchema)
	sameJSON(t, h.call("{}").GetResult(), want)
}

func TestResultShapes(t *testing.T) {
	const empty = `{"content": []}`
	data := func(text, structured string) string {
		return fmt.Sprintf(`{"content": [{"type": "text", "text": %q}], "structuredContent": %s}`, text, structured)
	}
	returns(t, "a\xff", false, `{"content": [{"type": "text", "text": "a\ufffd"}]}`)
	returns(t, none{}, false, empty)
	returns(t, any(nil), false, empty)
	returns(t, Content(nil), false, empty)
	returns(t, (*Result)(nil), false, empty)
	returns(t, point{1}, true, data(`{"x":1}`, `{"x": 1}`))
	returns(t, &point{1}, true, data(`{"x":1}`, `{"x": 1}`))
	returns(t, any(point{1}), false, data(`{"x":1}`, `{"x": 1}`))
	returns(t, json.RawMessage(`{"x": 1.10}`), false, data(`{"x":1.10}`, `{"x": 1.10}`))
	returns(t, map[string]int(nil), true, data(`{}`, `{}`))
	returns(t, 7, true, data(`7`, `{"result": 7}`))
	returns(t, []string{"<"}, true, data(`["<"]`, `{"result": ["<"]}`))
	returns(t, Result{Structured: point{1}}, false, data(`{"x":1}`, `{"x": 1}`))
	returns(t, Result{IsError: true, Meta: object{"a": 1}}, false, `{"content": [], "isError": true, "_meta": {"a": 1}}`)
	returns(t, Image([]byte{0xff}, "image/png"), false,
		`{"content": [{"type": "image", "data": "/w==", "mimeType": "image/png"}]}`)
	returns(t, []Content{Audio(nil, "audio/wav"), Embed(ResourceContents{URI: "a://b"})}, false, `{"content": [
		{"type": "audio", "data": "", "mimeType": "audio/wav"},
		{"type": "resource", "resource": {"uri": "a://b", "text": ""}}]}`)
}

func TestResultsWithNoFormFailTheCall(t *testing.T) {
	contains(t, resultText(t, hosting(t, giving(math.NaN())).call("{}"), true), "NaN")
	contains(t, resultText(t, hosting(t, giving((*point)(nil))).call("{}"), true), "needs an object")
}

func TestIntegersMayBeWrittenAsFloats(t *testing.T) {
	h := hosting(t, func(_ context.Context, in struct{ N []int64 }) (string, error) { return fmt.Sprint(in.N), nil })
	equal(t, resultText(t, h.call(`{"N": [2.0, 1e-999999999, 1e3, 9007199254740993.0]}`), false), "[2 0 1000 9007199254740993]")
	for _, arguments := range []string{`{"N": [1.5]}`, `{"N": [1e19]}`, `{"N": [1e999999999]}`, `{`} {
		contains(t, resultText(t, h.call(arguments), true), "invalid arguments")
	}
}

func TestUntypedNumbersAreFloatsAsInEncodingJSON(t *testing.T) {
	const arguments = `{"n": 9007199254740993}`
	h := hosting(t, func(_ context.Context, in object) (string, error) { return fmt.Sprintf("%T", in["n"]), nil })
	equal(t, resultText(t, h.call(arguments), false), "float64")
	h = hosting(t, func(_ context.Context, in map[string]json.Number) (string, error) { return in["n"].String(), nil })
	equal(t, resultText(t, h.call(arguments), false), "9007199254740993")
}

func TestMapTextLeavesKeysBlobsAndMeta(t *testing.T) {
	blob := func() Content { return Embed(ResourceContents{URI: "a://b", Blob: []byte("a")}) }
	result := Result{Content: []Content{Text("a"), blob()}, Structured: object{"a": "a"}, Meta: object{"a": "a"}}
	must(t, result.MapText(strings.ToUpper))
	equal(t, result, Result{Content: []Content{Text("A"), blob()}, Structured: object{"a": "A"}, Meta: object{"a": "a"}})
}

func failing(t *testing.T, fail func() error) *fakeHost {
	return hosting(t, func(context.Context, none) (none, error) { return none{}, fail() })
}

func TestFailuresThatAreErrorResults(t *testing.T) {
	for want, fail := range map[string]func() error{
		"panic: oops":      func() error { panic("oops") },
		"runtime.Goexit":   func() error { runtime.Goexit(); return nil },
		"nil pointer":      func() error { return (*InputError)(nil) },
		"context canceled": func() error { return context.Canceled },
		"refused":          func() error { return &InputError{Code: -1, Message: "refused"} },
	} {
		h := failing(t, fail)
		contains(t, resultText(t, h.call("{}"), true), want)
		h.isQuiet()
	}
}

func TestFailuresThatAreFaults(t *testing.T) {
	for code, err := range map[int32]error{
		codeMissingCapability: fmt.Errorf("asking: %w", &InputError{Code: codeMissingCapability}),
		7:                     fmt.Errorf("wrapped: %w", &Fault{Code: 7, Data: math.NaN()}),
		8:                     &Fault{Code: 8, Message: strings.Repeat("x", testFrame), Data: make([]int, testFrame)},
	} {
		isFault(t, failing(t, func() error { return err }).call("{}"), code)
	}
}

func TestLargeErrorGoesAsAStream(t *testing.T) {
	text := strings.Repeat("x", testFrame)
	h := failing(t, func() error { return errors.New(text) })
	equal(t, h.call("{}").GetHeader() != nil, true)
	result, last := h.chunks()
	sameJSON(t, []byte(result), `{"content": [{"type": "text", "text": "`+text+`"}], "isError": true}`)
	equal(t, last.GetEnd().GetIsError(), true)
}
