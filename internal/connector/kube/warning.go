package kube

import "context"

type warnKey struct{}

// WithWarnings returns a context whose requests pass the API server's warnings to warn.
func WithWarnings(ctx context.Context, warn func(string)) context.Context {
	return context.WithValue(ctx, warnKey{}, warn)
}

// warningHandler is the rest.WarningHandlerWithContext of all clients.
type warningHandler struct{}

func (warningHandler) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if warn, ok := ctx.Value(warnKey{}).(func(string)); ok {
		warn(text)
	}
}
