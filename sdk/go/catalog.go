package toolbay

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"toolbay.invalid/toolbay/internal/wire"
)

// A kind is a namespace of the catalog.
type kind string

const (
	toolKind     kind = "tool"
	resourceKind kind = "resource"
	templateKind kind = "resource template"
	promptKind   kind = "prompt"
	hookKind     kind = "hook"
)

type key struct {
	kind kind
	name string
}

// A handler serves a call. One that has streamed its result returns an empty reply.
type handler func(*call) (reply, error)

// An entry is one thing that a server offers. It does not change once it is added.
type entry struct {
	key
	offer      func(*wire.Catalog)
	serve      handler
	required   []string             // A tool's required arguments.
	completers map[string]Completer // Of a prompt or a template.
	template   *template
}

// A catalog is all that a server offers. It keeps the host's copy current.
type catalog struct {
	instructions string
	host         atomic.Pointer[session] // Set once the host has the catalog.

	mu      sync.RWMutex // Held while sending too, so that the host gets changes in order.
	entries map[key]*entry
	order   []*entry
}

// add builds an entry and offers it. A failure is a mistake in the program, and so panics.
func (c *catalog) add(k key, build func(*entry) error) {
	e := &entry{key: k}
	err := errors.New("it needs a name")
	if k.name != "" {
		err = build(e)
	}
	if err == nil {
		err = c.put(e)
	}
	if err != nil {
		panic(fmt.Errorf("toolbay: %s %q: %w", k.kind, k.name, err))
	}
}

func (c *catalog) put(e *entry) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	order := c.order
	switch old := c.entries[e.key]; {
	case old == nil:
		order = append(order, e)
	case c.host.Load() == nil:
		return errors.New("it is added twice")
	default:
		order = slices.Clone(order)
		order[slices.Index(order, old)] = e
	}
	if err := c.publish(order); err != nil {
		return err
	}
	c.entries[e.key], c.order = e, order
	return nil
}

func (c *catalog) remove(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.entries[k]; old != nil {
		delete(c.entries, k)
		c.order = slices.DeleteFunc(c.order, func(e *entry) bool { return e == old })
		_ = c.publish(c.order) // It is smaller than the last one, so it fits.
	}
}

// announce sends the tool's hello. Each later change is sent as it is made.
func (c *catalog) announce(host *session, hello *wire.ToolHello) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	hello.Catalog = c.encode(c.order)
	if err := host.out.send(&wire.ToolFrame{Body: &wire.ToolFrame_Hello{Hello: hello}}); err != nil {
		return fmt.Errorf("cannot send the catalog: %w", err)
	}
	c.host.Store(host)
	return nil
}

func (c *catalog) publish(order []*entry) error {
	host := c.host.Load()
	if host == nil {
		return nil
	}
	err := host.out.send(&wire.ToolFrame{Body: &wire.ToolFrame_Catalog{Catalog: c.encode(order)}})
	if err != nil && !errors.Is(err, errClosed) {
		return fmt.Errorf("cannot send the catalog: %w", err)
	}
	return nil
}

func (c *catalog) encode(order []*entry) *wire.Catalog {
	encoded := &wire.Catalog{Instructions: c.instructions}
	for _, e := range order {
		e.offer(encoded)
	}
	return encoded
}

func (c *catalog) find(k key) *entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[k]
}

func (c *catalog) all(of kind) []*entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(c.order), func(e *entry) bool { return e.kind != of })
}

// serve hands a call to the entry that it names.
func (c *catalog) serve(call *call) (reply, error) {
	k := key{name: call.request.Name}
	switch method := call.request.Method; method {
	case wire.Method_METHOD_CALL_TOOL:
		k.kind = toolKind
	case wire.Method_METHOD_GET_PROMPT:
		k.kind = promptKind
	case wire.Method_METHOD_BEFORE, wire.Method_METHOD_AFTER:
		k.kind = hookKind
	case wire.Method_METHOD_READ_RESOURCE:
		return c.read(call)
	case wire.Method_METHOD_COMPLETE:
		return c.complete(call)
	default:
		return reply{}, faultf(codeUnknownMethod, "unknown method %d", method)
	}
	if e := c.find(k); e != nil {
		return e.serve(call)
	}
	return reply{}, faultf(codeInvalidParams, "unknown %s %q", k.kind, k.name)
}
