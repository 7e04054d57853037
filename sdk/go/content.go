package toolbay

import (
	"encoding/base64"
	"maps"
	"strings"
)

// Content is an MCP content block. It is a map so that a block of any kind, with any members, can be written out
// or pass through a hook. [Text], [Image], [Audio] and [Embed] make the usual ones.
type Content map[string]any

// Text returns a text block.
func Text(text string) Content { return Content{"type": "text", "text": text} }

// Image returns an image block.
func Image(data []byte, mimeType string) Content { return media("image", data, mimeType) }

// Audio returns an audio block.
func Audio(data []byte, mimeType string) Content { return media("audio", data, mimeType) }

// Embed returns a block that holds a resource's contents.
func Embed(contents ResourceContents) Content {
	return Content{"type": "resource", "resource": contents.object()}
}

func media(kind string, data []byte, mimeType string) Content {
	return Content{"type": kind, "data": base64.StdEncoding.EncodeToString(data), "mimeType": mimeType}
}

func joinText(blocks []Content) string {
	var texts []string
	for _, block := range blocks {
		if text, ok := block["text"].(string); ok && block["type"] == "text" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

// ResourceContents are the text of a resource or, if Blob is not nil, its bytes.
type ResourceContents struct {
	URI      string
	MIMEType string
	Text     string
	Blob     []byte
}

func (c ResourceContents) object() object {
	body := object{"text": c.Text}
	if c.Blob != nil {
		body = object{"blob": base64.StdEncoding.EncodeToString(c.Blob)}
	}
	return present(object{"uri": c.URI, "mimeType": c.MIMEType}, body)
}

// A Message is one turn of a prompt, or of a conversation to sample from.
type Message struct {
	// Role is "user" or "assistant".
	Role    string  `json:"role"`
	Content Content `json:"content"`
}

// UserMessage returns a user's turn that holds text.
func UserMessage(text string) Message { return Message{Role: "user", Content: Text(text)} }

// A Result is a tool's whole result.
type Result struct {
	// Content defaults to the JSON of Structured, if there is any.
	Content []Content
	// Structured is MCP's structuredContent: a value that marshals to an object, or nil.
	Structured any
	IsError    bool
	Meta       map[string]any

	original object // What a hook was shown, for the members that have no field.
}

// Text returns the text blocks, joined by newlines.
func (r *Result) Text() string { return joinText(r.Content) }

// MapText rewrites text blocks, the text of embedded resources, and the string values in Structured.
// It leaves keys, blobs and Meta alone, and fails if Structured has no JSON form.
func (r *Result) MapText(change func(string) string) error {
	for _, block := range r.Content {
		resource, _ := block["resource"].(object)
		for _, holder := range []object{block, resource} {
			if text, ok := holder["text"].(string); ok {
				holder["text"] = change(text)
			}
		}
	}
	data, err := marshal(r.Structured)
	if err != nil {
		return err
	}
	var tree any
	if err := unmarshalExact(data, &tree); err != nil {
		return err
	}
	r.Structured = mapLeaves(tree, change)
	return nil
}

func resultFrom(members object) *Result {
	r := &Result{Content: []Content{}, Structured: members["structuredContent"], original: members}
	blocks, _ := members["content"].([]any)
	for _, item := range blocks {
		if block, ok := item.(object); ok {
			r.Content = append(r.Content, block)
		}
	}
	r.IsError, _ = members["isError"].(bool)
	r.Meta, _ = members["_meta"].(object)
	return r
}

func (r Result) object() (object, error) {
	if r.Content == nil {
		r.Content = []Content{}
		// A hook that clears the content does not mean to have it filled again.
		if r.Structured != nil && r.original == nil {
			data, err := marshal(r.Structured)
			if err != nil {
				return nil, err
			}
			r.Content = append(r.Content, Text(string(data)))
		}
	}
	members := object{}
	maps.Copy(members, r.original)
	set := func(name string, value any, isSet bool) {
		if delete(members, name); isSet {
			members[name] = value
		}
	}
	set("content", r.Content, true)
	set("structuredContent", r.Structured, r.Structured != nil)
	set("isError", true, r.IsError)
	set("_meta", r.Meta, r.Meta != nil)
	return members, nil
}

func (r Result) reply() (reply, error) {
	members, err := r.object()
	if err != nil {
		return reply{}, err
	}
	data, err := marshal(members)
	return reply{json: data, isError: r.IsError}, err
}
