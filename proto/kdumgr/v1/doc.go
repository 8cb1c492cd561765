// Package kdumgrv1 is kdumgr's gRPC API: its messages, clients and service interfaces.
package kdumgrv1

import "strings"

// MaxMessageSize is the maximum size of a request or a response, in bytes.
// Clients should pass it to grpc.MaxCallRecvMsgSize, because gRPC's default limit is lower.
const MaxMessageSize = 32 << 20

// ValidateOnlyRequestID is a request_id for Rollback, Scale, Heal, Uninstall and DeleteStack with validate_only. A server that does
// not know validate_only in those calls would make the change. Such a server refuses this id, which is one byte past its
// limit of 256.
var ValidateOnlyRequestID = strings.Repeat("-", 257)
