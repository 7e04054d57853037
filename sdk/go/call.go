package toolbay

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"sync"

	"toolbay.invalid/toolbay/internal/wire"
)

var errOver = errors.New("toolbay: the call is over")

// A call is one open request, and its handler's context.
type call struct {
	context.Context
	cancel    context.CancelCauseFunc
	host      *session
	number    uint64
	request   *wire.Request
	uploading bool // Only the socket's reader uses this.

	mu        sync.Mutex
	ended     bool
	streaming bool
	credit    uint64
	questions *questions    // Made by the first question.
	changed   chan struct{} // Made by a waiter, and closed when the host next speaks.
}

// A reply is a call's whole result.
type reply struct {
	json    []byte
	isError bool
}

type callKey struct{}

func newCall(host *session, number uint64, request *wire.Request) *call {
	c := &call{host: host, number: number, request: request, uploading: request.Streamed}
	c.credit = uint64(host.limits.window)
	c.Context, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// callOf returns nil for a context that does not come from a handler's.
func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// String keeps fmt from reading fields that other goroutines write.
func (c *call) String() string { return fmt.Sprintf("toolbay call %d", c.number) }

// run serves the call and ends it, whatever the handler does.
func (c *call) run() {
	defer c.host.handlers.Done()
	returned := false
	defer func() {
		if cause := recover(); cause != nil {
			fmt.Fprintf(os.Stderr, "%s panicked: %v\n%s", c.request.Name, cause, debug.Stack())
			c.fail(fmt.Errorf("panic: %v", cause))
		} else if !returned {
			c.fail(errors.New("the handler called runtime.Goexit"))
		}
	}()
	if result, err := c.host.catalog.serve(c); err != nil {
		c.fail(err)
	} else if result.json != nil {
		c.succeed(result)
	}
	returned = true
}

func (c *call) succeed(result reply) {
	if len(result.json) <= c.host.limits.inline {
		c.end(&wire.ToolFrame{Body: &wire.ToolFrame_Result{Result: result.json}})
		return
	}
	s := &stream{call: c, header: &wire.StreamHeader{Kind: wire.StreamKind_STREAM_KIND_JSON}}
	if _, err := s.Write(result.json); err != nil {
		c.fail(err)
		return
	}
	c.endStream(result.isError, "")
}

func (c *call) fail(err error) {
	c.mu.Lock()
	streaming := c.streaming
	c.mu.Unlock()
	switch fault := faultIn(err); {
	case c.Err() != nil || errors.Is(err, errClosed):
		c.endInFault(faultf(codeCancelled, "cancelled"))
	case fault != nil:
		c.endInFault(fault)
	case streaming:
		c.endStream(true, err.Error())
	case c.request.Method == wire.Method_METHOD_CALL_TOOL:
		c.succeed(textReply(err.Error(), nil, true))
	default:
		c.endInFault(&Fault{Code: codeInternal, Message: err.Error()})
	}
}

// send sends a frame for the call, unless the call is over.
func (c *call) send(frame *wire.ToolFrame) error {
	c.host.out.awaitRoom()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.put(frame)
}

// put is send for one who holds c.mu.
func (c *call) put(frame *wire.ToolFrame) error {
	if c.ended {
		return errOver
	}
	frame.Call = c.number
	return c.host.out.put(frame)
}

// end sends the call's last frame.
func (c *call) end(frame *wire.ToolFrame) {
	c.host.out.awaitRoom()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	c.host.forget(c)
	_ = c.put(frame) // Last frames are cut to size, so this fails only if the host is gone.
	c.ended = true
	c.cancel(errOver)
}

func (c *call) endInFault(fault *Fault) { c.end(c.host.faultFrame(fault)) }

func (c *call) receive(frame *wire.HostFrame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch body := frame.Body.(type) {
	case *wire.HostFrame_Cancel:
		c.cancel(cancellation(body.Cancel.GetReason()))
	case *wire.HostFrame_Credit:
		c.credit += min(body.Credit, math.MaxUint64-c.credit)
	case *wire.HostFrame_Answers:
		if c.questions != nil {
			c.questions.receive(body.Answers.GetAnswers())
		}
	}
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// await blocks until ready, which runs under c.mu, or until ctx or the call is cancelled.
func (c *call) await(ctx context.Context, ready func() bool) error {
	for {
		c.mu.Lock()
		if ready() {
			c.mu.Unlock()
			return nil
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.Done():
			return c.Err()
		}
	}
}
