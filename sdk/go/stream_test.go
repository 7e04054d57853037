package toolbay

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"

	"toolbay.invalid/toolbay/internal/wire"
)

func streaming(t *testing.T, mimeType string, produce func(io.Writer) error) *fakeHost {
	s := NewServer(nil)
	AddStreamTool(s, Tool{Name: "t", MIMEType: mimeType}, func(_ context.Context, _ none, w io.Writer) error {
		return produce(w)
	})
	return connect(t, s)
}

func TestStreamKindFollowsTheMIMEType(t *testing.T) {
	for mimeType, isText := range map[string]bool{
		"": true, "text/csv": true, "application/ld+json; charset=utf-8": true, "image/svg+xml": false, "x": false,
		"application/x-ndjson": true, "application/ndjson": true, "application/jsonl": true,
		"application/x-jsonlines": true, "application/json-seq": true, "application/yaml": true,
		"Application/X-YAML; charset=utf-8": true, "application/openapi+yaml": true, "application/x-tar": false,
	} {
		h := streaming(t, mimeType, func(io.Writer) error { return nil })
		equal(t, h.call("{}").GetHeader().GetKind() == wire.StreamKind_STREAM_KIND_TEXT, isText)
		equal(t, h.next().GetEnd() != nil, true)
	}
}

func TestErrorBeforeTheFirstWriteIsAPlainResult(t *testing.T) {
	h := streaming(t, "", func(io.Writer) error { return errors.New("early") })
	equal(t, resultText(t, h.call("{}"), true), "early")
}

func TestPanicEndsTheStream(t *testing.T) {
	h := streaming(t, "", func(w io.Writer) error {
		io.WriteString(w, "so far")
		panic("oops")
	})
	h.call("{}")
	text, last := h.chunks()
	equal(t, text, "so far")
	equal(t, last.GetEnd().GetMessage(), "panic: oops")
}

func TestCancelFailsABlockedWrite(t *testing.T) {
	written := make(chan int, 1)
	h := streaming(t, "", func(w io.Writer) error {
		n, _ := w.Write(make([]byte, 2*testWindow))
		written <- n
		return nil // A stream that was cut short must not pass for whole.
	})
	h.call("{}")
	for range testWindow / testInline {
		equal(t, len(h.next().GetChunk()), testInline)
	}
	h.cancel("")
	isFault(t, h.next(), codeCancelled)
	equal(t, receive(t, written), testWindow)
}

func TestCancelEndsALargeResult(t *testing.T) {
	h := hosting(t, giving(strings.Repeat("x", 2*testWindow)))
	h.call("{}")
	h.cancel("")
	last := h.next()
	for last.GetChunk() != nil {
		last = h.next()
	}
	isFault(t, last, codeCancelled)
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	a, b := strings.Repeat("a", 3*testWindow), strings.Repeat("b", 3*testWindow)
	h := streaming(t, "", func(w io.Writer) error {
		var writers sync.WaitGroup
		for _, text := range []string{a, b} {
			writers.Add(1)
			go func() {
				defer writers.Done()
				io.WriteString(w, text)
			}()
		}
		writers.Wait()
		return nil
	})
	h.call("{}")
	text, _ := h.chunks()
	equal(t, text == a+b || text == b+a, true)
}

func TestFailedUploadRunsNoHandler(t *testing.T) {
	h := hosting(t, giving("ran"))
	h.open(&wire.Request{Name: "t", Streamed: true})
	h.send(&wire.HostFrame{Body: &wire.HostFrame_End{End: &wire.StreamEnd{IsError: true}}})
	isFault(t, h.next(), codeCancelled)
}
