package toolbay

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"toolbay.invalid/toolbay/internal/wire"
)

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func TestGeneratedCodeIsCurrent(t *testing.T) {
	digest := sha256.Sum256(readFile(t, "../../proto/toolbay/v1/wire.proto"))
	if !bytes.Contains(readFile(t, "internal/wire/wire.pb.go"), fmt.Appendf(nil, "SHA-256: %x", digest)) {
		t.Error("wire.proto has changed; run `go generate` in sdk/go")
	}
}

func TestGoldenFrames(t *testing.T) {
	var frames []struct {
		Name, From, Hex string
		Message         json.RawMessage
	}
	must(t, json.Unmarshal(readFile(t, "../../proto/golden.json"), &frames))
	if len(frames) == 0 {
		t.Fatal("there are no golden frames")
	}
	for _, golden := range frames {
		t.Run(golden.From+" "+golden.Name, func(t *testing.T) {
			encoded, err := hex.DecodeString(golden.Hex)
			must(t, err)
			if golden.From == "tool" {
				frame, out := new(wire.ToolFrame), newOutbox(testFrame)
				must(t, protojson.Unmarshal(golden.Message, frame))
				must(t, out.send(frame))
				equal(t, out.backlog, framed(encoded))
				return
			}
			want := new(wire.HostFrame)
			must(t, protojson.Unmarshal(golden.Message, want))
			got, err := readFrame(bufio.NewReader(bytes.NewReader(framed(encoded))), testFrame)
			if err != nil || !proto.Equal(got, want) {
				t.Errorf("got %v, %v; want %v", got, err, want)
			}
		})
	}
}
