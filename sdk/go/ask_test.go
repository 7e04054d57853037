package toolbay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"toolbay.invalid/toolbay/internal/wire"
)

func answerOf(key, result string) *wire.Answer {
	return &wire.Answer{Key: key, Outcome: &wire.Answer_Result{Result: []byte(result)}}
}

func (h *fakeHost) answer(answers ...*wire.Answer) {
	h.send(&wire.HostFrame{Body: &wire.HostFrame_Answers{Answers: &wire.Answers{Answers: answers}}})
}

func (h *fakeHost) askedKeys() (keys []string) {
	for _, request := range h.next().GetAsk().GetRequests() {
		keys = append(keys, request.Key)
	}
	return keys
}

// asks checks a question's params, and returns what Wait makes of the result.
func asks[T any](t *testing.T, question func(context.Context) *Pending[T], params, result string) (T, error) {
	t.Helper()
	values, errs := make(chan T, 1), make(chan error, 1)
	h := hosting(t, func(ctx context.Context, _ none) (none, error) {
		value, err := question(ctx).Wait(ctx)
		values <- value
		errs <- err
		return none{}, err
	})
	frame := h.call("{}")
	if frame.GetAsk() == nil {
		t.Fatalf("got %v, want an ask", frame)
	}
	request := frame.GetAsk().Requests[0]
	sameJSON(t, request.Params, params)
	h.answer(answerOf(request.Key, result))
	return receive(t, values), receive(t, errs)
}

func TestSample(t *testing.T) {
	got, err := asks(t, func(ctx context.Context) *Pending[SampleResult] {
		return Sample(ctx, "", SampleRequest{System: "s", Extra: object{"temperature": 0}})
	}, `{"messages": [], "systemPrompt": "s", "maxTokens": 1024, "temperature": 0}`,
		`{"model": "m", "content": [{"type": "text", "text": "a"}, {"type": "image"}, {"type": "text", "text": "b"}]}`)
	must(t, err)
	equal(t, []any{got.Text, got.Model, len(got.Content)}, []any{"a\nb", "m", 3})
}

func TestElicit(t *testing.T) {
	type form struct {
		Age  int     `json:"age" minimum:"0"`
		Tone *string `json:"tone,omitempty" enum:"kind"`
	}
	const params = `{"message": "?", "requestedSchema": {"type": "object", "required": ["age"], "properties": {
		"age": {"type": "integer", "minimum": 0}, "tone": {"type": "string", "enum": ["kind"]}}}}`
	question := func(ctx context.Context) *Pending[Elicitation[form]] { return Elicit[form](ctx, "", "?") }
	for result, want := range map[string]Elicitation[form]{
		`{"action": "accept", "content": {"age": 3.0, "tone": null}}`: {Action: "accept", Value: form{Age: 3}},
		`{"action": "decline", "content": {"age": 3}}`:                {Action: "decline"},
		`{}`: {Action: "cancel"},
	} {
		got, err := asks(t, question, params, result)
		must(t, err)
		equal(t, got, want)
	}
	for _, result := range []string{`{"action": "accept"}`, `{"action": "accept", "content": {"age": -1}}`, `[`} {
		got, err := asks(t, question, params, result)
		equal(t, errors.As(err, new(*InputError)), true)
		equal(t, got.Accepted(), false)
	}
}

func TestElicitURLIsTheSameWhenACallRunsAgain(t *testing.T) {
	h := hosting(t, func(ctx context.Context, _ none) (string, error) {
		answer, err := ElicitURL(ctx, "k", "Sign in.", "https://example.invalid").Wait(ctx)
		return answer.Action, err
	})
	known := answerOf("k", `{"action": "accept"}`)
	known.Params = h.call("{}").GetAsk().GetRequests()[0].Params
	contains(t, string(known.Params), `"mode":"url"`)
	known.Params = append([]byte(" "), known.Params...) // Params match as JSON, not as bytes.
	h.open(&wire.Request{Name: "t", Caller: &wire.Caller{Answers: []*wire.Answer{known}}})
	equal(t, resultText(t, h.next(), false), "accept")
}

func TestQuestionsThatCannotBeAsked(t *testing.T) {
	for want, question := range map[string]func(context.Context) error{
		"used twice": func(ctx context.Context) error {
			Roots(ctx, "k")
			return errorOf(Roots(ctx, "k").Wait(ctx))
		},
		"over the host's limit": func(ctx context.Context) error {
			return errorOf(Ask[any](ctx, "", "m", strings.Repeat("x", testFrame)).Wait(ctx))
		},
		"must be a struct": func(ctx context.Context) error { return errorOf(Elicit[int](ctx, "", "").Wait(ctx)) },
		`the field "P"`: func(ctx context.Context) error {
			return errorOf(Elicit[struct{ P point }](ctx, "", "").Wait(ctx))
		},
	} {
		h := hosting(t, func(ctx context.Context, _ none) (none, error) { return none{}, question(ctx) })
		contains(t, resultText(t, h.call("{}"), true), want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestQuestionsKeepToTheHostsLimits(t *testing.T) {
	h := hosting(t, func(ctx context.Context, _ none) (string, error) {
		large := object{"text": strings.Repeat("x", testFrame/2)}
		Ask[any](ctx, "", "a/b", large)
		Ask[any](ctx, "", "a/b", large)
		last, err := Ask[point](ctx, "", "a/b", nil).Wait(ctx)
		return fmt.Sprint(last), err
	})
	h.begin()
	equal(t, h.askedKeys(), []string{"a-1"})
	equal(t, h.askedKeys(), []string{"a-2"})
	h.answer(answerOf("a-3", `{"x": 1}`)) // It has not been asked yet.
	h.isQuiet()
	h.answer(answerOf("a-1", "{}"))
	equal(t, h.askedKeys(), []string{"a-3"})
	h.answer(answerOf("a-3", `{"x": 2}`))
	equal(t, resultText(t, h.next(), false), "{2}")
}

func TestWaitCanBeAbandonedAndResumed(t *testing.T) {
	h := hosting(t, func(ctx context.Context, _ none) (string, error) {
		pending := Roots(ctx, "k")
		impatient, cancel := context.WithCancel(ctx)
		cancel()
		Detach(ctx, fmt.Sprint(errorOf(pending.Wait(impatient))))
		roots, err := pending.Wait(ctx)
		return roots[0].Path() + "|" + roots[1].Path(), err
	})
	h.begin()
	equal(t, h.askedKeys(), []string{"k"})
	equal(t, h.next().GetDetach().GetMessage(), "context canceled")
	h.answer(answerOf("k", `{"roots": [{"uri": "file:///a%20b"}, {"uri": "other:///c"}]}`))
	equal(t, resultText(t, h.next(), false), "/a b|")
}
