package lifecycle

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// planner makes the plan of a pass that has not written its revision. It writes nothing.
type planner func(context.Context) (*connector.Plan, error)

// deploy is the one path by which a revision reaches the cluster, from wherever its pass has come.
// If it fails once the revision is written, that is marked failed.
func (c *change) deploy(ctx context.Context, pass *recordv1.Pass, plan planner) error {
	if pass.GetFailure() == nil {
		err := c.advance(ctx, pass, plan)
		if err == nil {
			return nil
		}
		if !c.release.Begun(pass) {
			// The revision's create may have landed unseen.
			c.noteUnsettled(pass, err)
			return err
		}
		if err := c.noteFailure(ctx, pass, err); err != nil {
			return err
		}
	}
	return c.fail(ctx, pass, c.release.Fail)
}

func (c *change) advance(ctx context.Context, pass *recordv1.Pass, plan planner) error {
	// An earlier server may have written objects without noting it. Only applying them all again tells.
	unknown := pass.GetPhase() == phaseObjects
	p, err := c.begin(ctx, pass, plan)
	if err != nil {
		pass.Applied = pass.GetApplied() || unknown
		return err
	}
	defer func() { pass.Applied = pass.GetApplied() || unknown && ctx.Err() != nil }()
	return c.runSteps(ctx, pass,
		step{phasePreHooks, "recording the instance", c.saveInstance, unsaved},
		step{phasePreHooks, "writing the pull secrets", p.WritePullSecrets, unsaved},
		step{phasePreHooks, "running the hooks before the objects", p.RunPreHooks, unsaved},
		step{phaseObjects, fmt.Sprintf("applying the objects of revision %d", pass.GetRevision()), p.Apply, saved},
		step{phaseWait, "waiting for the objects to be ready", p.Wait, !c.options.GetSkipWait()},
		step{phasePostHooks, "running the hooks after the objects", p.RunPostHooks, unsaved},
		step{phaseEnd, "pruning what holds data", settling(p.PruneData), unsaved},
		step{phaseEnd, "dropping unused pull secrets", c.dropPullSecrets(pass.GetRecipe()), unsaved},
		step{phaseEnd, "marking the revision deployed", settling(p.Commit), unsaved},
	)
}

// begin returns the plan once its pending revision is in the cluster.
func (c *change) begin(ctx context.Context, pass *recordv1.Pass, plan planner) (*connector.Plan, error) {
	if c.release.Begun(pass) {
		last := c.run.LastEvent()
		p, err := c.release.Resume(ctx, pass)
		if err != nil && ctx.Err() != nil {
			// There is no time to look again, so what the earlier server saw is the cause.
			stopped := kdu.AsError(kdu.FromContextError(ctx, ctx.Err(), ""))
			stopped.Message, stopped.Diagnosis = stopped.Message+"; its last event was: "+last.GetMessage(), last.GetAwaited()
			return nil, stopped
		}
		return p, err
	}
	p, err := plan(ctx)
	if err != nil {
		return nil, kdu.FromContextError(ctx, err, "planning")
	}
	return p, c.runSteps(ctx, pass,
		step{phaseBegin, fmt.Sprintf("beginning revision %d", pass.GetRevision()), p.Prepare, saved},
		step{phaseBegin, "recording the revision", settling(p.Begin), unsaved},
	)
}

// noteFailure saves why a pass failed, before anything removes the evidence. The first failure
// starts the undo's time.
func (c *change) noteFailure(ctx context.Context, pass *recordv1.Pass, cause error) error {
	if kdu.Is(cause, kdu.Interrupted) && !c.run.SkipUndo() {
		return kdu.ErrSuspended
	}
	pass.Failure = c.release.Explain(ctx, cause)
	if c.journal.UndoDeadline == nil {
		c.journal.UndoDeadline = timestamppb.New(time.Now().Add(c.options.Timeout()))
		c.journal.SkipUndo = c.run.SkipUndo() && kdu.Is(context.Cause(ctx), kdu.AsError(cause).Reason)
	}
	return c.release.Say(pass.GetFailure().GetMessage())
}

// fail tells the release's record of a pass's failure, and returns the error to report.
func (c *change) fail(ctx context.Context, pass *recordv1.Pass, record func(context.Context, *recordv1.Pass) error) error {
	ctx, cancel := lease.Detach(ctx, c.journal.GetUndoDeadline().AsTime())
	defer cancel()
	cause := kdu.FromProto(pass.GetFailure())
	err := settling(func(ctx context.Context) error { return record(ctx, pass) })(ctx)
	switch {
	case err == nil, kdu.Is(err, kdu.ReleaseChanged) && cause.Reason == kdu.ReleaseChanged:
		return cause
	case kdu.Is(err, kdu.ReleaseChanged):
		return fmt.Errorf("%w, so nothing was undone after this failure: %s", err, cause.Message)
	}
	c.run.Record.Unsettled = true
	return fmt.Errorf("%w. The release's record could not be updated: %s", cause, err.Error())
}

// noteUnsettled has the operation's revision looked after later, if err leaves open what became of it.
func (c *change) noteUnsettled(pass *recordv1.Pass, err error) {
	if pass.GetPhase() >= phaseBegin && (kdu.AsError(err).Reason.Code() == codes.Unavailable || kdu.Is(err, kdu.Timeout)) {
		c.run.Record.Unsettled = true
	}
}
