package toolbay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"toolbay.invalid/toolbay/internal/wire"
)

func TestRefusesAnotherWireVersion(t *testing.T) {
	h := dial(t, NewServer(nil))
	contains(t, h.greet(2).GetFault().GetMessage(), "the host offers [2]")
	contains(t, receive(t, h.served), "wire version 1")
}

func TestHelloThatIsTooLargeIsAFault(t *testing.T) {
	h := dial(t, NewServer(&Options{Instructions: strings.Repeat("x", testFrame)}))
	contains(t, h.greet(1).GetFault().GetMessage(), "cannot send the catalog")
}

func TestBadFramesEndTheSessionInAnError(t *testing.T) {
	for want, data := range map[string][]byte{"garbled": framed([]byte{0xff}), "over the limit": {0xff, 0, 0, 0}} {
		h := connect(t, NewServer(nil))
		h.write(data)
		contains(t, receive(t, h.served), want)
	}
}

func TestClosingCancelsCallsAndOutwaitsNoHandler(t *testing.T) {
	causes, release := make(chan error), make(chan none)
	defer close(release)
	h := hosting(t, func(ctx context.Context, _ none) (none, error) {
		<-ctx.Done()
		causes <- context.Cause(ctx)
		<-release
		return none{}, nil
	})
	h.begin()
	h.write([]byte{0, 0}) // Even inside a frame, this is no error.
	must(t, h.socket.Close())
	equal(t, receive(t, causes), errClosed)
	must(t, receive(t, h.served))
}

func TestCancelGivesItsReason(t *testing.T) {
	causes := make(chan error, 1)
	h := hosting(t, func(ctx context.Context, _ none) (none, error) {
		derived, stop := context.WithCancel(ctx)
		defer stop()
		<-derived.Done()
		causes <- context.Cause(derived)
		return none{}, errors.New("any error will do")
	})
	h.begin()
	h.cancel("too slow")
	isFault(t, h.next(), codeCancelled)
	cause := receive(t, causes)
	equal(t, cause.Error(), "cancelled: too slow")
	equal(t, errors.Is(cause, context.Canceled), true)
}

func TestNothingFollowsACallsEnd(t *testing.T) {
	leaked := make(chan context.Context, 1)
	h := hosting(t, func(ctx context.Context, _ none) (none, error) {
		leaked <- ctx
		return none{}, nil
	})
	h.call("{}")
	ctx := receive(t, leaked)
	receive(t, ctx.Done())
	Progress(ctx, 1, 0, "")
	Detach(ctx, "")
	Log(ctx, slog.LevelInfo, "", "this goes to stderr")
	equal(t, Enable(ctx, "t"), errOver)
	_, err := Roots(ctx, "").Wait(context.Background())
	equal(t, err, context.Canceled)
	h.isQuiet()
}

func TestHandlersRunWithoutAHost(t *testing.T) {
	ctx := context.Background()
	Progress(ctx, 1, 0, "")
	Detach(ctx, "")
	equal(t, CallerFrom(ctx), Caller{})
	equal(t, Block(ctx), errNoCall)
	_, err := Roots(ctx, "").Wait(ctx)
	equal(t, err, errNoCall)
}

func TestReports(t *testing.T) {
	h := hosting(t, func(ctx context.Context, _ none) (none, error) {
		Progress(ctx, 1, 0, "\xff"+strings.Repeat("世", testFrame))
		Log(ctx, slog.LevelDebug, "", errors.New("an error"))
		Log(ctx, LevelNotice+1, "", math.NaN())
		Log(ctx, LevelEmergency+1, "", nil)
		return none{}, Allow(ctx, strings.Repeat("x", testFrame))
	})
	progress := h.call("{}").GetProgress()
	equal(t, progress.Message, "\uFFFD"+strings.Repeat("世", testInline/3-1))
	equal(t, progress.Total, (*float64)(nil))
	for _, want := range []*wire.Log{
		{Level: wire.LogLevel_LOG_LEVEL_DEBUG, Data: []byte(`"an error"`)},
		{Level: wire.LogLevel_LOG_LEVEL_NOTICE, Data: []byte(`"NaN"`)},
		{Level: wire.LogLevel_LOG_LEVEL_EMERGENCY, Data: []byte(`null`)},
	} {
		if got := h.next().GetLog(); !proto.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	contains(t, resultText(t, h.next(), true), "the host accepts")
}

func TestSendersWaitForAHostThatDoesNotRead(t *testing.T) {
	out, sent := newOutbox(2*maxBacklog), make(chan error)
	frame := &wire.ToolFrame{Body: &wire.ToolFrame_Chunk{Chunk: make([]byte, maxBacklog)}}
	go func() {
		var err error
		for err == nil {
			err = out.send(frame)
		}
		sent <- err
	}()
	for range 20 {
		runtime.Gosched() // A sender that is not held back would run on.
		equal(t, len(out.take(nil))/maxBacklog, 1)
	}
	out.close()
	equal(t, receive(t, sent), errClosed)
}

// FuzzFrames checks that the session survives any two well-formed frames.
func FuzzFrames(f *testing.F) {
	encode := func(frame *wire.HostFrame) []byte {
		data, _ := proto.Marshal(frame)
		return data
	}
	for method := range wire.Method(7) {
		request := &wire.Request{Method: method, Name: "t", Arguments: []byte("[null"), Streamed: method%2 == 0}
		first := encode(&wire.HostFrame{Call: 1, Body: &wire.HostFrame_Request{Request: request}})
		f.Add(first, first)
		f.Add(first, encode(&wire.HostFrame{Call: 1, Body: &wire.HostFrame_End{}}))
		f.Add(first, encode(&wire.HostFrame{Call: 1, Body: &wire.HostFrame_Credit{Credit: math.MaxUint64}}))
	}
	hello := encode(&wire.HostFrame{Body: &wire.HostFrame_Hello{Hello: &wire.HostHello{Versions: []uint32{1}}}})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		s := NewServer(nil)
		AddTool(s, Tool{Name: "t"}, func(ctx context.Context, _ none) ([]Root, error) { return Roots(ctx, "").Wait(ctx) })
		input := bytes.NewReader(bytes.Join([][]byte{framed(hello), framed(first), framed(second)}, nil))
		err := s.serve(struct {
			io.Reader
			io.Writer
		}{input, io.Discard})
		if err != nil {
			contains(t, err, "garbled")
		}
	})
}
