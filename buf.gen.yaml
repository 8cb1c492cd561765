version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=github.com/kdumgr/kdumgr
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: module=github.com/kdumgr/kdumgr
  - local: [go, run, ./cmd/protoc-gen-reference]
    out: .
    strategy: all
  - local: [go, run, ./cmd/protoc-gen-openapi]
    out: .
    strategy: all
