// Package kdumgrv1 is kdumgr's gRPC API: its messages, clients and service interfaces.
package kdumgrv1

// MaxMessageSize is the size in bytes that a request or response may reach.
// Clients pass it to grpc.MaxCallRecvMsgSize, whose default is lower.
const MaxMessageSize = 32 << 20
