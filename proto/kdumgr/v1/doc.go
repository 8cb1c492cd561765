// Package kdumgrv1 is kdumgr's gRPC API: its messages, clients and service interfaces.
package kdumgrv1

// MaxMessageSize is the maximum size of a request or a response, in bytes.
// Clients should pass it to grpc.MaxCallRecvMsgSize, because gRPC's default limit is lower.
const MaxMessageSize = 32 << 20
