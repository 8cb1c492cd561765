package lifecycle

import (
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// planOrResume returns the deployment of a revision. Normally it calls plan. If an earlier server has
// already written the pending revision, that revision is the plan, and the chart is not rendered again.
// If the journal says that the deployment has failed, it returns that failure, so that the undo goes on.
func (c *change) planOrResume(ctx context.Context, p progress, plan func() (*connector.DeployPlan, error)) (*connector.DeployPlan, error) {
	if p.GetFailure() != nil {
		return nil, kdu.FromProto(p.GetFailure())
	}
	if c.findOwnRevision(p) {
		return c.resume(ctx, p)
	}
	var deployment *connector.DeployPlan
	// A render reads its chart from the file store.
	err := c.retryStore(ctx, func(context.Context) (err error) {
		deployment, err = plan()
		return err
	})
	if err != nil {
		return nil, kdu.FromContextError(ctx, err, "planning")
	}
	c.saveResult(p, deployment.Result())
	return deployment, nil
}

// resume returns the deployment of a revision that an earlier server wrote.
func (c *change) resume(ctx context.Context, p progress) (*connector.DeployPlan, error) {
	lastEvent := c.run.LastEvent()
	deployment, err := c.release.Planner().Resume(ctx, c.spec(p))
	if err != nil {
		// The earlier server may have written objects without saving that it had.
		if p.GetPhase() == phaseObjects {
			p.Applied = true
		}
		if ctx.Err() != nil {
			// There is no time left to look at the objects, so report what the earlier server saw.
			stopped := kdu.AsError(kdu.FromContextError(ctx, ctx.Err(), ""))
			stopped.Message += "; its last event was: " + lastEvent.GetMessage()
			stopped.Diagnosis = lastEvent.GetAwaited()
			return nil, stopped
		}
		return nil, err
	}
	c.saveResult(p, deployment.Result())
	if deployment.Committed() {
		p.Phase = phaseEnd
	}
	return deployment, nil
}

// deploy is the one path by which a revision reaches the cluster, for every verb and for an undo. It
// starts at the phase that the journal has.
func (c *change) deploy(ctx context.Context, p progress, d *connector.DeployPlan) error {
	var steps []step
	if !p.revisionWritten() {
		steps = []step{
			{phaseBegin, checkpoint, fmt.Sprintf("beginning revision %d", p.GetRevision()), d.Prepare},
			{phaseBegin, noCheckpoint, "recording the revision", withGracePeriod(d.CreateRevision)},
		}
	}
	steps = append(steps, []step{
		{phasePreHooks, noCheckpoint, "recording the instance", c.saveInstance},
		{phasePreHooks, noCheckpoint, "writing the pull secrets", d.WritePullSecrets},
		{phasePreHooks, noCheckpoint, "running the hooks before the objects", d.RunPreHooks},
		{phaseObjects, checkpoint, fmt.Sprintf("applying the objects of revision %d", p.GetRevision()), d.Apply},
		{phaseWait, checkpointIf(!c.options.GetSkipWait()), "waiting for the objects to be ready", d.Wait},
		{phasePostHooks, noCheckpoint, "running the hooks after the objects", d.RunPostHooks},
		{phaseEnd, noCheckpoint, "pruning the objects that hold data", withGracePeriod(d.FinishPruning)},
		{phaseEnd, noCheckpoint, "dropping unused pull secrets", c.dropPullSecrets(p.GetRecipe())},
		{phaseEnd, noCheckpoint, "marking the revision deployed", withGracePeriod(d.Commit)},
	}...)

	resumedWhileApplying := p.GetPhase() == phaseObjects
	err := c.runSteps(ctx, p, d, steps)
	if resumedWhileApplying && ctx.Err() != nil {
		// Only applying every object again shows whether the earlier server wrote any, and that may
		// have been cut short.
		p.Applied = true
	}
	return err
}
