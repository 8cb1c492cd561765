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

// Witness is told of a call's operation once that is recorded, and whether an earlier call began it.
type Witness func(id OperationID, earlier bool)

type witnessKey struct{}

// WithWitness returns the context of a call that has a witness.
func WithWitness(ctx context.Context, w Witness) context.Context {
	return context.WithValue(ctx, witnessKey{}, w)
}

// Accepted tells the call's witness, if it has one.
func Accepted(ctx context.Context, id OperationID, earlier bool) {
	if w, ok := ctx.Value(witnessKey{}).(Witness); ok {
		w(id, earlier)
	}
}
