package kdu

import (
	"cmp"
	"context"
)

// Anonymous is the name of every caller on a server that has no access policy.
const Anonymous = "anonymous"

type callerKey struct{}

// WithCaller returns a context for work that is done on behalf of the named caller.
func WithCaller(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, callerKey{}, name)
}

// CallerOf returns the name that WithCaller put into ctx, or Anonymous.
func CallerOf(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return cmp.Or(name, Anonymous)
}

// OnAccepted is called once a call's operation has been stored, so that the audit log does not have to wait for the
// operation to end. repeated is whether an earlier call with the same request id started the operation.
type OnAccepted func(id OperationID, repeated bool)

type onAcceptedKey struct{}

// WithOnAccepted returns a context that carries the callback, besides any that ctx carries.
func WithOnAccepted(ctx context.Context, callback OnAccepted) context.Context {
	return context.WithValue(ctx, onAcceptedKey{}, OnAccepted(func(id OperationID, repeated bool) {
		callback(id, repeated)
		NotifyAccepted(ctx, id, repeated)
	}))
}

// NotifyAccepted calls the OnAccepted callback that ctx carries, if there is one.
func NotifyAccepted(ctx context.Context, id OperationID, repeated bool) {
	if callback, ok := ctx.Value(onAcceptedKey{}).(OnAccepted); ok {
		callback(id, repeated)
	}
}
