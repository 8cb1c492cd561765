package kube

import "context"

type warnKey struct{}

// WithWarnings passes the API server's warnings about requests made under ctx to warn.
func WithWarnings(ctx context.Context, warn func(string)) context.Context {
	return context.WithValue(ctx, warnKey{}, warn)
}

type warningRouter struct{}

func (warningRouter) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if warn, ok := ctx.Value(warnKey{}).(func(string)); ok {
		warn(text)
	}
}
