package lifecycle

import (
	"context"
	"errors"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// settleTime is what writing down an outcome gets, even once the operation's timeout has passed.
const settleTime = 30 * time.Second

type action func(context.Context) error

// step is an action, and what a person would say that the operation is doing meanwhile.
type step struct {
	doing string
	do    action
}

// runSteps stops at the first step that fails.
func runSteps(ctx context.Context, steps ...step) error {
	for _, s := range steps {
		if err := s.do(ctx); err != nil {
			return timedOut(err, s.doing)
		}
	}
	return nil
}

// timedOut says what was going on when a deadline passed. Other errors stay as they are.
func timedOut(err error, doing string) error {
	if errors.Is(err, context.DeadlineExceeded) && kdu.AsError(err).Reason == kdu.Internal {
		return kdu.Errorf(kdu.Timeout, "timed out while %s: %v", doing, err)
	}
	return err
}

// settling gives an action its own time.
func settling(do action) action {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTime)
		defer cancel()
		return timedOut(do(ctx), "recording the outcome")
	}
}
