package toolbay

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"toolbay.invalid/toolbay/internal/wire"
)

const (
	patience   = 20 * time.Second
	testFrame  = 16 << 10
	testWindow = 2 << 10
	testInline = 1 << 10
)

type none = struct{}

// A fakeHost is the other end of a server's socket.
type fakeHost struct {
	*testing.T
	socket  *os.File
	reader  *bufio.Reader
	served  chan error
	catalog *wire.Catalog
	last    uint64
}

func dial(t *testing.T, s *Server) *fakeHost {
	t.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	must(t, err)
	var ends [2]*os.File
	for i, fd := range fds {
		must(t, syscall.SetNonblock(fd, true))
		ends[i] = os.NewFile(uintptr(fd), "socket")
		t.Cleanup(func() { ends[i].Close() })
	}
	must(t, ends[0].SetDeadline(time.Now().Add(patience)))
	h := &fakeHost{T: t, socket: ends[0], reader: bufio.NewReader(ends[0]), served: make(chan error, 1)}
	go func() { h.served <- s.serve(ends[1]) }()
	return h
}

func (h *fakeHost) greet(versions ...uint32) *wire.ToolFrame {
	h.Helper()
	h.send(&wire.HostFrame{Body: &wire.HostFrame_Hello{Hello: &wire.HostHello{
		Versions: versions,
		Limits: &wire.Limits{
			MaxFrameBytes: testFrame, StreamWindowBytes: testWindow, InlineBytes: testInline, MaxOpenInputs: 2,
		},
	}}})
	return h.next()
}

func connect(t *testing.T, s *Server) *fakeHost {
	t.Helper()
	h := dial(t, s)
	if h.catalog = h.greet(1).GetHello().GetCatalog(); h.catalog == nil {
		t.Fatal("no hello came")
	}
	return h
}

// hosting connects to a server whose one tool is named "t".
func hosting[In, Out any](t *testing.T, handle func(context.Context, In) (Out, error)) *fakeHost {
	t.Helper()
	s := NewServer(nil)
	AddTool(s, Tool{Name: "t"}, handle)
	return connect(t, s)
}

func giving[T any](value T) func(context.Context, none) (T, error) {
	return func(context.Context, none) (T, error) { return value, nil }
}

func framed(data []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
}

func (h *fakeHost) write(data []byte) {
	h.Helper()
	_, err := h.socket.Write(data)
	must(h.T, err)
}

// send addresses the frame to the latest call.
func (h *fakeHost) send(frame *wire.HostFrame) {
	h.Helper()
	frame.Call = h.last
	data, err := proto.Marshal(frame)
	must(h.T, err)
	h.write(framed(data))
}

func (h *fakeHost) next() *wire.ToolFrame {
	h.Helper()
	var length uint32
	must(h.T, binary.Read(h.reader, binary.BigEndian, &length))
	if length > testFrame {
		h.Fatalf("got a frame of %d bytes", length)
	}
	data, frame := make([]byte, length), new(wire.ToolFrame)
	_, err := io.ReadFull(h.reader, data)
	must(h.T, err)
	must(h.T, proto.Unmarshal(data, frame))
	return frame
}

func (h *fakeHost) open(request *wire.Request) {
	h.Helper()
	h.last++
	h.send(&wire.HostFrame{Body: &wire.HostFrame_Request{Request: request}})
}

func (h *fakeHost) begin() { h.open(&wire.Request{Name: "t"}) }

func (h *fakeHost) cancel(reason string) {
	h.send(&wire.HostFrame{Body: &wire.HostFrame_Cancel{Cancel: &wire.Cancel{Reason: reason}}})
}

func (h *fakeHost) request(method wire.Method, name, arguments string) *wire.ToolFrame {
	h.Helper()
	h.open(&wire.Request{Method: method, Name: name, Arguments: []byte(arguments)})
	return h.next()
}

func (h *fakeHost) call(arguments string) *wire.ToolFrame {
	h.Helper()
	return h.request(wire.Method_METHOD_CALL_TOOL, "t", arguments)
}

// isQuiet checks that nothing comes before the answer to a ping.
func (h *fakeHost) isQuiet() {
	h.Helper()
	h.send(&wire.HostFrame{Body: &wire.HostFrame_Ping{Ping: 7}})
	if frame := h.next(); frame.GetPong() != 7 {
		h.Fatalf("got %v, want a pong", frame)
	}
}

// chunks joins a stream's chunks, granting credit for each, and returns the frame after them.
func (h *fakeHost) chunks() (string, *wire.ToolFrame) {
	h.Helper()
	for joined := ""; ; {
		frame := h.next()
		if frame.GetChunk() == nil {
			return joined, frame
		}
		joined += string(frame.GetChunk())
		h.send(&wire.HostFrame{Body: &wire.HostFrame_Credit{Credit: uint64(len(frame.GetChunk()))}})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func contains(t *testing.T, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("got %v, want it to contain %q", got, want)
	}
}

func sameJSON(t *testing.T, got []byte, want string) {
	t.Helper()
	var gotTree, wantTree any
	must(t, unmarshalExact([]byte(want), &wantTree))
	if unmarshalExact(got, &gotTree) != nil || !reflect.DeepEqual(gotTree, wantTree) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// resultText returns the text of a tool's result.
func resultText(t *testing.T, frame *wire.ToolFrame, isError bool) string {
	t.Helper()
	var members object
	if err := json.Unmarshal(frame.GetResult(), &members); err != nil {
		t.Fatalf("got %v, want a result", frame)
	}
	result := resultFrom(members)
	if result.IsError != isError {
		t.Errorf("got %s, want isError to be %v", frame.GetResult(), isError)
	}
	return result.Text()
}

func isFault(t *testing.T, frame *wire.ToolFrame, code int32) {
	t.Helper()
	if frame.GetFault().GetCode() != code {
		t.Errorf("got %v, want fault %d", frame, code)
	}
}

func panicOf(do func()) (cause any) {
	defer func() { cause = recover() }()
	do()
	return nil
}
