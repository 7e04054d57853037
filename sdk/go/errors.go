package toolbay

import (
	"context"
	"errors"
	"fmt"

	"toolbay.invalid/toolbay/internal/wire"
)

const (
	codeUnknownMethod     = -32601
	codeInvalidParams     = -32602
	codeInternal          = -32603
	codeNoSuchResource    = -32002
	codeMissingCapability = -32021
	codeCancelled         = -32800
)

// A Fault is an error that a handler returns, wrapped or not, to end its call in a JSON-RPC error.
// Any other error from a tool becomes an error result, which the model can read.
type Fault struct {
	Code    int32
	Message string
	// Data is any JSON value. It is left out if it has no JSON form or is very large.
	Data any
}

func (f *Fault) Error() string { return f.Message }

// An InputError says why a question has no answer: the caller refused, failed, or cannot answer (code -32021).
// A handler that returns the last kind ends its call in that fault, which tells the caller what it lacks.
type InputError struct {
	Code    int32
	Message string
	Data    any
}

func (e *InputError) Error() string { return e.Message }

// A cancellation is the [context.Cause] of a call that the host cancelled.
type cancellation string

func (c cancellation) Error() string {
	if c == "" {
		return "cancelled"
	}
	return "cancelled: " + string(c)
}

func (cancellation) Unwrap() error { return context.Canceled }

func faultf(code int32, format string, args ...any) *Fault {
	return &Fault{Code: code, Message: fmt.Sprintf(format, args...)}
}

// faultIn returns the fault that an error stands for, or nil.
func faultIn(err error) *Fault {
	if fault := (*Fault)(nil); errors.As(err, &fault) {
		return fault
	}
	if input := (*InputError)(nil); errors.As(err, &input) && input.Code == codeMissingCapability {
		return (*Fault)(input)
	}
	return nil
}

func (s *session) faultFrame(fault *Fault) *wire.ToolFrame {
	encoded := &wire.Fault{Code: fault.Code, Message: s.line(fault.Message)}
	if fault.Data != nil {
		if data, err := marshal(fault.Data); err == nil && len(encoded.Message)+len(data) <= s.limits.inline {
			encoded.Data = data
		}
	}
	return &wire.ToolFrame{Body: &wire.ToolFrame_Fault{Fault: encoded}}
}
