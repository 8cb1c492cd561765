package kdu

import (
	"cmp"
	"context"
)

// Anonymous is the caller of a server that has no policy.
const Anonymous = "anonymous"

type callerKey struct{}

// WithCaller returns the context of work on a caller's behalf.
func WithCaller(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, callerKey{}, name)
}

// CallerOf returns on whose behalf work under ctx is done.
func CallerOf(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return cmp.Or(name, Anonymous)
}

// OnAccepted is told of a call's operation once that is recorded, and whether an earlier call began it.
type OnAccepted func(id OperationID, earlier bool)

type witnessKey struct{}

// WithOnAccepted returns the context of a call that has a witness.
func WithOnAccepted(ctx context.Context, w OnAccepted) context.Context {
	return context.WithValue(ctx, witnessKey{}, w)
}

// NotifyAccepted tells the call's witness, if it has one.
func NotifyAccepted(ctx context.Context, id OperationID, earlier bool) {
	if w, ok := ctx.Value(witnessKey{}).(OnAccepted); ok {
		w(id, earlier)
	}
}
