package lifecycle

import (
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// gracePeriod is the least time that a step gets to record an outcome, even after the operation's timeout.
const gracePeriod = 10 * time.Second

// The phases of a deployment or an uninstall, in their order. The journal has the phase that has begun.
const (
	phaseBegin     = recordv1.Phase_PHASE_BEGIN
	phasePreHooks  = recordv1.Phase_PHASE_PRE_HOOKS
	phaseObjects   = recordv1.Phase_PHASE_OBJECTS
	phaseWait      = recordv1.Phase_PHASE_WAIT
	phasePostHooks = recordv1.Phase_PHASE_POST_HOOKS
	phaseEnd       = recordv1.Phase_PHASE_END
)

type stepFunc = func(context.Context) error

// step is one row of the tables in deploy.go and uninstall.go. Every step can be repeated.
type step struct {
	phase      recordv1.Phase
	checkpoint checkpointIf
	// doing is the checkpoint's event, and completes the message "timed out while ...".
	doing string
	do    stepFunc
}

// checkpointIf is whether the journal is saved before a step runs. A server that resumes the operation
// starts at the last checkpoint's phase. Hooks make their own checkpoints.
type checkpointIf bool

const (
	checkpoint   checkpointIf = true
	noCheckpoint checkpointIf = false
)

// plan is a connector.DeployPlan or a connector.UninstallPlan.
type plan interface{ Result() connector.Result }

// runSteps runs a plan's steps in order, and stops at the first that fails. It skips the phases that an
// earlier server has finished, and repeats the whole phase that it was in.
func (c *change) runSteps(ctx context.Context, p progress, plan plan, steps []step) error {
	for _, s := range steps {
		if s.phase < p.GetPhase() {
			continue
		}
		// In the last phase all the work is done, so it runs even after a timeout or a cancellation.
		if ctx.Err() != nil && s.phase != phaseEnd {
			return kdu.FromContextError(ctx, ctx.Err(), s.doing)
		}
		p.Phase = s.phase
		ctx := c.run.EnterPhase(ctx, p.phaseName())
		if s.checkpoint {
			if err := c.checkpoint(s.doing); err != nil {
				return err
			}
		}
		err := s.do(ctx)
		c.saveResult(p, plan.Result())
		if err != nil {
			return kdu.FromContextError(ctx, err, s.doing)
		}
	}
	return nil
}

// withGracePeriod returns a step that a cancellation does not stop, and that gets at least gracePeriod.
// It is for writes that record an outcome. Losing the operation's lease still stops it.
func withGracePeriod(do stepFunc) stepFunc {
	return func(ctx context.Context) error {
		ctx, cancel := gracePeriodContext(ctx)
		defer cancel()
		return kdu.FromContextError(ctx, do(ctx), "recording the outcome")
	}
}

func gracePeriodContext(ctx context.Context) (context.Context, context.CancelFunc) {
	until := time.Now().Add(gracePeriod)
	if deadline, ok := ctx.Deadline(); ok && deadline.After(until) {
		until = deadline
	}
	return lease.Detach(ctx, until)
}
