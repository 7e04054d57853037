package toolbay

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
)

// Ask sends an MCP input request as it is, and reads the result into a T. The params may be nil.
func Ask[T any](ctx context.Context, key, method string, params any) *Pending[T] {
	return ask(ctx, key, method, params, decode[T])
}

// A SampleRequest is a conversation for the caller's model to continue.
type SampleRequest struct {
	Messages []Message
	// System is the system prompt.
	System string
	// MaxTokens is the longest reply wanted. The default is 1024.
	MaxTokens int
	// Extra holds other members of MCP's request, such as "temperature".
	Extra map[string]any
}

// A SampleResult is a model's reply.
type SampleResult struct {
	// Text is the text blocks of Content, joined by newlines.
	Text       string
	Content    []Content
	Model      string
	StopReason string
}

// Sample asks the caller's model. [Pending] explains the key.
func Sample(ctx context.Context, key string, request SampleRequest) *Pending[SampleResult] {
	params := present(object{
		"messages":     append([]Message{}, request.Messages...),
		"systemPrompt": request.System,
		"maxTokens":    cmp.Or(request.MaxTokens, 1024),
	}, request.Extra)
	return ask(ctx, key, "sampling/createMessage", params, readSample)
}

func readSample(data []byte) (SampleResult, error) {
	raw, err := decode[struct {
		Content           json.RawMessage
		Model, StopReason string
	}](data)
	if err != nil {
		return SampleResult{}, err
	}
	result := SampleResult{Model: raw.Model, StopReason: raw.StopReason}
	if json.Unmarshal(raw.Content, &result.Content) != nil { // MCP allows a list, or one block.
		result.Content = make([]Content, 1)
		err = json.Unmarshal(raw.Content, &result.Content[0])
	}
	result.Text = joinText(result.Content)
	return result, err
}

// A Root is a folder or file that the caller is working in.
type Root struct {
	URI  string `json:"uri"`
	Name string `json:"name,omitempty"`
}

// Path returns the path that a file: URI names, or "" for any other URI.
func (r Root) Path() string {
	if parsed, err := url.Parse(r.URI); err == nil && parsed.Scheme == "file" {
		return parsed.Path
	}
	return ""
}

// Roots asks which folders the caller is working in. [Pending] explains the key.
func Roots(ctx context.Context, key string) *Pending[[]Root] {
	return ask(ctx, key, "roots/list", nil, func(data []byte) ([]Root, error) {
		result, err := decode[struct{ Roots []Root }](data)
		return result.Roots, err
	})
}
