package kdumgrv1

import _ "embed" // for OpenAPI

// OpenAPI is the OpenAPI document of the API over HTTP, which `make generate` writes from the protos.
//
//go:embed openapi.json
var OpenAPI string
