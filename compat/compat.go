// Package compat has what earlier releases of kdumgr looked like. docs/development.md says how the directories are made.
package compat

import _ "embed"

// FirstProtos is the FileDescriptorSet of the first release's API and records.
//
//go:embed 1/protos.binpb
var FirstProtos []byte
