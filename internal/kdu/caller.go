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
