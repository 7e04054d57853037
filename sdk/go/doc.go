// Package toolbay turns functions into the tools, resources, prompts and middleware of a toolbay server.
//
//	type greeting struct {
//		Name string `json:"name" jsonschema:"Who to greet."`
//	}
//
//	func greet(_ context.Context, in greeting) (string, error) {
//		return "Hello, " + in.Name + "!", nil
//	}
//
//	func main() {
//		server := toolbay.NewServer(nil)
//		toolbay.AddTool(server, toolbay.Tool{Name: "greet"}, greet)
//		server.Run()
//	}
//
// Each call runs on a goroutine of its own. Its context ends when the caller cancels or the handler returns,
// and carries the call to functions such as [Progress], [Log] and [Elicit]. A panic fails that call only.
//
// Structs may gain fields in later releases, so write their literals with field names.
package toolbay

//go:generate go -C tools run ./generate
