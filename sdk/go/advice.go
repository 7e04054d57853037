package toolbay

import (
	"fmt"
	"os"
	"strings"

	"toolbay.invalid/toolbay/internal/socket"
)

const lostSocket = `TOOLBAY_FD is set, but standard input is not a socket: it was lost between the host and this program.
A shell does that to a background job (tool &), as do pipes, redirections and some file watchers.
Start the program in the foreground, or with exec.
`

// advice says what to do when there is no socket.
func (s *Server) advice() string {
	if socket.Given {
		return lostSocket
	}
	program := os.Args[0]
	if strings.Contains(program, "/go-build") { // The temporary binary of `go run`.
		program = "main.go"
	} else if strings.ContainsAny(program, " \t\"'$&;()") {
		program = "'" + strings.ReplaceAll(program, "'", `'\''`) + "'"
	}
	var text strings.Builder
	text.WriteString("This is a toolbay server. Run it under the host:\n\n")
	for _, tool := range s.catalog.all(toolKind) {
		fmt.Fprintf(&text, "    toolbay call %s %s", program, tool.name)
		for _, argument := range tool.required {
			fmt.Fprintf(&text, " %s=...", argument)
		}
		text.WriteByte('\n')
	}
	fmt.Fprintf(&text, "    toolbay list %[1]s\n    toolbay serve %[1]s\n", program)
	return text.String()
}
