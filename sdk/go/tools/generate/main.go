// Generate rewrites internal/wire/wire.pb.go, with protocompile in place of protoc.
// Run it with `go generate` in sdk/go.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

const (
	root   = "../../../proto"
	source = "toolbay/v1/wire.proto"
	target = "../internal/wire/wire.pb.go"
)

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	compiler := protocompile.Compiler{
		Resolver:       &protocompile.SourceResolver{ImportPaths: []string{root}},
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), source)
	if err != nil {
		return err
	}
	code, err := runPlugin(&pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{source},
		Parameter:      proto.String("M" + source + "=toolbay.invalid/toolbay/internal/wire"),
		ProtoFile:      []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(files[0])},
	})
	if err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(root, source))
	if err != nil {
		return err
	}
	// The digest lets a test see that the code is current, without building a compiler.
	return os.WriteFile(target, fmt.Appendf(nil, "%s\n// Source SHA-256: %x\n", code, sha256.Sum256(text)), 0o666)
}

func runPlugin(request *pluginpb.CodeGeneratorRequest) (string, error) {
	input, err := proto.Marshal(request)
	if err != nil {
		return "", err
	}
	plugin := exec.Command("go", "tool", "protoc-gen-go")
	plugin.Stdin, plugin.Stderr = bytes.NewReader(input), os.Stderr
	output, err := plugin.Output()
	if err != nil {
		return "", err
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return "", err
	}
	if len(response.File) != 1 {
		return "", fmt.Errorf("protoc-gen-go: %s", response.GetError())
	}
	return response.File[0].GetContent(), nil
}
