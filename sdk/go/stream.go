package toolbay

import (
	"io"
	"strings"
	"sync"

	"toolbay.invalid/toolbay/internal/wire"
)

// A stream is a call's result as an io.Writer. It opens at the first write, so that a handler can fail cleanly
// until then.
type stream struct {
	call *call

	mu     sync.Mutex         // Keeps each write in one piece.
	header *wire.StreamHeader // Nil once it is sent.
}

// serveStream ends the call with what produce writes, unless that fails.
func (c *call) serveStream(mimeType string, produce func(io.Writer) error) error {
	header := &wire.StreamHeader{Kind: wire.StreamKind_STREAM_KIND_BINARY, MimeType: c.host.line(mimeType)}
	if isText(mimeType) {
		header.Kind = wire.StreamKind_STREAM_KIND_TEXT
	}
	s := &stream{call: c, header: header}
	if err := produce(s); err != nil {
		return err
	}
	if _, err := s.Write(nil); err != nil { // An empty stream needs its header too.
		return err
	}
	c.endStream(false, "")
	return nil
}

func isText(mimeType string) bool {
	essence, _, _ := strings.Cut(strings.ToLower(mimeType), ";")
	format := strings.TrimSpace(essence[strings.LastIndexAny(essence, "/+")+1:])
	switch strings.TrimPrefix(format, "x-") {
	case "json", "json-seq", "ndjson", "jsonl", "jsonlines", "xml", "yaml":
		if strings.HasPrefix(essence, "application/") {
			return true
		}
	}
	return strings.HasPrefix(essence, "text/")
}

// Write blocks while the caller is behind, and fails once the call is cancelled or over.
func (s *stream) Write(data []byte) (written int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.call
	if err := s.open(); err != nil {
		return 0, err
	}
	for written < len(data) {
		var size int
		err := c.await(c, func() bool {
			size = int(min(c.credit, uint64(min(len(data)-written, c.host.limits.inline))))
			c.credit -= uint64(size)
			return size > 0
		})
		if err == nil {
			err = c.send(&wire.ToolFrame{Body: &wire.ToolFrame_Chunk{Chunk: data[written:][:size]}})
		}
		if err != nil {
			return written, err
		}
		written += size
	}
	return written, nil
}

func (s *stream) open() error {
	c := s.call
	if err := c.Err(); err != nil || s.header == nil {
		return err
	}
	frame := &wire.ToolFrame{Body: &wire.ToolFrame_Header{Header: s.header}}
	s.header = nil
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streaming = true
	return c.put(frame)
}

func (c *call) endStream(isError bool, message string) {
	end := &wire.StreamEnd{IsError: isError, Message: c.host.line(message)}
	c.end(&wire.ToolFrame{Body: &wire.ToolFrame_End{End: end}})
}
