module toolbay.invalid/toolbay

go 1.23.0

require (
	github.com/google/jsonschema-go v0.4.3
	google.golang.org/protobuf v1.36.12
)
