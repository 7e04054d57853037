package toolbay

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"google.golang.org/protobuf/proto"

	"toolbay.invalid/toolbay/internal/wire"
)

// More than the tags, lengths and call number that go around a request in its frame.
const askOverhead = 32

// A Pending is an answer to come. Nothing is sent until the first [Pending.Wait], which sends all of the call's
// unsent questions together.
//
// Each question has a key, which is unique within its call. When a resumable call runs again, a question with the
// same key and parameters gets its earlier answer at once. An empty key stands for the question's place in the
// call, so name the keys if the order can vary.
type Pending[T any] struct {
	call *call
	key  string
	read func([]byte) (T, error)
	err  error // Why the question could not be asked.
}

// Wait blocks until the answer is here, or ctx or the call is cancelled. If the caller gives no fitting answer, the
// error is an [*InputError]. Wait may be called again, and from any goroutine.
func (p *Pending[T]) Wait(ctx context.Context) (T, error) {
	var zero T
	if p.err != nil {
		return zero, p.err
	}
	var answer *wire.Answer
	err := p.call.await(ctx, func() bool {
		if answer = p.call.questions.answers[p.key]; answer == nil && p.call.Err() == nil {
			p.call.sendQuestions()
		}
		return answer != nil
	})
	if err != nil {
		return zero, err
	}
	if fault := answer.GetFault(); fault != nil {
		refusal := &InputError{Code: fault.Code, Message: fault.Message}
		_ = unmarshalExact(fault.Data, &refusal.Data) // Most have none.
		return zero, refusal
	}
	value, err := p.read(answer.GetResult())
	if err != nil {
		return zero, &InputError{Code: codeInvalidParams, Message: "the answer does not fit: " + err.Error()}
	}
	return value, nil
}

// questions are one call's input requests. The call's lock guards them.
type questions struct {
	answers map[string]*wire.Answer // Has every key in use, with nil until it is answered.
	unsent  []*wire.InputRequest
	open    map[string]bool // Sent, and not yet answered.
}

func ask[T any](ctx context.Context, key, method string, params any, read func([]byte) (T, error)) *Pending[T] {
	c := callOf(ctx)
	if c == nil {
		return &Pending[T]{err: errNoCall}
	}
	request := &wire.InputRequest{Key: validText(key), Method: validText(method)}
	var err error
	if params != nil {
		request.Params, err = marshal(params)
	}
	if err == nil {
		err = c.addQuestion(request)
	}
	return &Pending[T]{call: c, key: request.Key, read: read, err: err}
}

func (c *call) addQuestion(request *wire.InputRequest) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.questions == nil {
		c.questions = &questions{answers: map[string]*wire.Answer{}, open: map[string]bool{}}
	}
	q := c.questions
	if request.Key == "" {
		family, _, _ := strings.Cut(request.Method, "/")
		request.Key = fmt.Sprintf("%s-%d", family, len(q.answers)+1)
	}
	if _, taken := q.answers[request.Key]; taken {
		return fmt.Errorf("toolbay: the key %q is used twice in one call", request.Key)
	}
	known := c.recall(request)
	if known == nil {
		if limit := c.host.limits.frame; proto.Size(request)+askOverhead > limit {
			return fmt.Errorf("toolbay: the question is over the host's limit of %d bytes", limit)
		}
		q.unsent = append(q.unsent, request)
	}
	q.answers[request.Key] = known
	return nil
}

// recall returns the answer that an earlier run of the call got, or nil.
func (c *call) recall(request *wire.InputRequest) *wire.Answer {
	for _, known := range c.request.Caller.GetAnswers() {
		if known.Key == request.Key && (len(known.Params) == 0 || isSameJSON(known.Params, request.Params)) {
			return known
		}
	}
	return nil
}

func isSameJSON(one, other []byte) bool {
	first, firstErr := decode[any](one)
	second, secondErr := decode[any](other)
	return firstErr == nil && secondErr == nil && reflect.DeepEqual(first, second)
}

// sendQuestions sends as many as the host's limits allow. Its caller holds c.mu.
func (c *call) sendQuestions() {
	q, limits := c.questions, c.host.limits
	for {
		batch, size := &wire.Ask{}, 0
		for len(q.unsent) > 0 && len(q.open) < limits.openInputs {
			next := q.unsent[0]
			if size += proto.Size(next) + askOverhead; size > limits.frame {
				break
			}
			batch.Requests, q.unsent, q.open[next.Key] = append(batch.Requests, next), q.unsent[1:], true
		}
		if batch.Requests == nil || c.put(&wire.ToolFrame{Body: &wire.ToolFrame_Ask{Ask: batch}}) != nil {
			return
		}
	}
}

func (q *questions) receive(answers []*wire.Answer) {
	for _, answer := range answers {
		if q.open[answer.Key] {
			delete(q.open, answer.Key)
			q.answers[answer.Key] = answer
		}
	}
}
