package lifecycle

import (
	"context"
	"strings"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// settleTime is the least that writing down an outcome gets, even once the timeout has passed.
const settleTime = 10 * time.Second

// The phases of a pass.
const (
	phaseBegin     = recordv1.Phase_PHASE_BEGIN
	phasePreHooks  = recordv1.Phase_PHASE_PRE_HOOKS
	phaseObjects   = recordv1.Phase_PHASE_OBJECTS
	phaseWait      = recordv1.Phase_PHASE_WAIT
	phasePostHooks = recordv1.Phase_PHASE_POST_HOOKS
	phaseEnd       = recordv1.Phase_PHASE_END
)

type action func(context.Context) error

// step is an action of a pass.
type step struct {
	phase recordv1.Phase
	// doing is what a person would say that the operation is doing meanwhile.
	doing string
	do    action
	// saved is whether the journal is saved, with doing as an event, before the step acts. Hooks
	// save it themselves, if there are any; a step that does not is repeated after a resume.
	saved bool
}

const (
	saved   = true
	unsaved = false
)

// runSteps runs the steps from the pass's phase on, and stops at the first that fails.
func (c *change) runSteps(ctx context.Context, pass *recordv1.Pass, steps ...step) error {
	for _, s := range steps {
		if s.phase < pass.GetPhase() {
			continue
		}
		// The last phase is not worth giving up: all the work is done.
		err := ctx.Err()
		if s.phase == phaseEnd {
			err = nil
		}
		if err == nil {
			pass.Phase, ctx = s.phase, c.run.EnterPhase(ctx, c.phaseName(pass, s.phase))
			if s.saved {
				err = c.release.Say(s.doing)
			}
		}
		if err == nil {
			err = s.do(ctx)
		}
		if err != nil {
			return kdu.FromContextError(ctx, err, s.doing)
		}
	}
	return nil
}

func (c *change) phaseName(pass *recordv1.Pass, phase recordv1.Phase) operation.Phase {
	if pass == c.journal.GetUndo() {
		return "undo"
	}
	return operation.Phase(strings.ToLower(strings.TrimPrefix(phase.String(), "PHASE_")))
}

// settling lets an action that records something outlive a cancellation, and gives it at least settleTime.
func settling(do action) action {
	return func(ctx context.Context) error {
		until := time.Now().Add(settleTime)
		if deadline, ok := ctx.Deadline(); ok && deadline.After(until) {
			until = deadline
		}
		ctx, cancel := lease.Detach(ctx, until)
		defer cancel()
		return kdu.FromContextError(ctx, do(ctx), "recording the outcome")
	}
}
