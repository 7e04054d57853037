package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	snippet = regexp.MustCompile("(?s)```go\n(.*?)```")
	// Such as: // call greet {"name": "Ada"} -> Hello, Ada!
	claim = regexp.MustCompile(`(?m)^// (call|read|prompt) (\S+) (?:(.*) )?-> (.*)$`)

	methods = map[string]string{"call": "tools/call", "read": "resources/read", "prompt": "prompts/get"}
	answers = map[string]string{
		"roots/list":         `{"roots": [{"uri": "file:///a"}, {"uri": "file:///b"}]}`,
		"elicitation/create": `{"action": "accept", "content": {"reason": "done"}}`,
	}
)

// TestDocs puts the later snippets into the first one's main, and checks each claim as an MCP client.
func TestDocs(t *testing.T) {
	t.Parallel()
	page := read(t, "../../../docs/go.md")
	var snippets []string
	for _, match := range snippet.FindAllStringSubmatch(page, -1) {
		if !claim.MatchString(match[1]) {
			t.Errorf("this snippet claims nothing:\n%s", match[1])
		}
		snippets = append(snippets, match[1])
	}
	program := strings.NewReplacer(
		`"context"`, `"context"; "errors"; "fmt"; "io"; "io/fs"; "strings"`,
		"server.Run()", strings.Join(snippets[1:], "")+"server.Run()",
	).Replace(snippets[0])
	request := serve(t, build(t, sdk, write(t, filepath.Join(t.TempDir(), "main.go"), program)))

	for _, match := range claim.FindAllStringSubmatch(page, -1) {
		params := fmt.Sprintf(`{"name": %q, "arguments": %s}`, match[2], match[3])
		if match[1] == "read" {
			params = fmt.Sprintf(`{"uri": %q}`, match[2])
		}
		// The host may put its own words before a hook's.
		contains(t, request(methods[match[1]], params), fmt.Sprintf("%q", match[4])[1:])
	}
}

// serve starts the host, and returns a function that makes an MCP request and returns the whole response.
func serve(t *testing.T, binary string) func(method, params string) string {
	cmd := host(t, "serve", "--quiet", binary)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		stdin.Close()
		must(t, cmd.Wait())
	})
	send := func(format string, args ...any) {
		_, err := fmt.Fprintf(stdin, `{"jsonrpc": "2.0", `+format+"}\n", args...)
		must(t, err)
	}
	messages, id := json.NewDecoder(stdout), 0
	request := func(method, params string) string {
		id++
		send(`"id": %d, "method": %q, "params": %s`, id, method, params)
		for {
			var message struct {
				Method            string
				ID, Result, Error json.RawMessage
			}
			must(t, messages.Decode(&message))
			if message.Method == "" {
				return string(message.Result) + string(message.Error)
			}
			if message.ID != nil {
				send(`"id": %s, "result": %s`, message.ID, answers[message.Method])
			}
		}
	}
	request("initialize", `{"protocolVersion": "2025-06-18", "clientInfo": {"name": "docs", "version": "1"}, `+
		`"capabilities": {"roots": {}, "elicitation": {}}}`)
	send(`"method": "notifications/initialized"`)
	return request
}
