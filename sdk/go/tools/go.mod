// A module of its own, so that the SDK's users do not depend on these.
module toolbay.invalid/toolbay/tools

go 1.25.0

tool google.golang.org/protobuf/cmd/protoc-gen-go

require (
	github.com/bufbuild/protocompile v0.14.1
	golang.org/x/mod v0.36.0
	google.golang.org/protobuf v1.36.12
)

require golang.org/x/sync v0.8.0 // indirect
