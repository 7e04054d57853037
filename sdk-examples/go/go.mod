module hello

go 1.23.0

require toolbay.invalid/toolbay v0.0.0

require (
	github.com/google/jsonschema-go v0.4.3 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace toolbay.invalid/toolbay => ../../sdk/go
