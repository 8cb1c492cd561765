package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// undoFunc takes back one verb's failed change. It returns a sentence that says what became of the release.
type undoFunc func(context.Context) (outcome string, err error)

// errNothingToUndo is how an undoFunc says that it has left the release as it is.
var errNothingToUndo = errors.New("nothing to undo")

// undo handles a change that stopped with an error. It marks the revision as failed and, unless the
// caller asked to keep the failed state, calls the verb's undoFunc. The error that it returns has the
// cause, and says what became of the release.
func (c *change) undo(ctx context.Context, cause error, undoVerb undoFunc) error {
	op := c.run.Record.GetOperation()
	if resumingUndo := c.journal.GetUndo() != nil; !resumingUndo {
		cause = c.failDeployment(ctx, c.forward(), cause)
	}
	keep := c.options.GetKeepOnFailure() || c.journal.GetSkipUndo()
	if c.needsRecovery() {
		// The revision could not be marked as failed, so no undo is possible.
		if !keep {
			op.Undo = kdumgrv1.UndoState_UNDO_STATE_FAILED
		}
		return cause
	}
	if c.forward().GetFailure() == nil || kdu.Is(cause, kdu.ReleaseChanged) {
		// No revision was written, or another server or tool is in charge of the release now.
		return cause
	}

	ctx, cancel := c.undoContext(ctx)
	defer cancel()
	if keep {
		undoVerb = c.keepFailedRevision
	}
	outcome, err := undoVerb(ctx)
	switch {
	case errors.Is(err, errNothingToUndo):
		c.release.TrimHistory(ctx)
	case errors.Is(err, kdu.ErrSuspended):
		return err
	case err != nil:
		op.Undo = kdumgrv1.UndoState_UNDO_STATE_FAILED
		outcome = "The undo failed too: " + err.Error()
	default:
		op.Undo = kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED
		if left := c.journal.GetLeftovers(); len(left) > 0 {
			outcome += "; left in place: " + kdu.Enumerate(left, ", ")
		}
	}
	return fmt.Errorf("%w. %s", cause, outcome)
}

// startUndo returns the undo's progress. If the undo is new, it saves initial as that.
func (c *change) startUndo(initial *recordv1.Pass) (progress, error) {
	if c.journal.GetUndo() != nil {
		return progress{Pass: c.journal.GetUndo(), isUndo: true}, nil
	}
	c.journal.Undo = initial
	return progress{Pass: initial, isUndo: true}, c.checkpoint("undoing the change")
}

func (c *change) keepFailedRevision(ctx context.Context) (string, error) {
	if c.options.GetCleanupOnFailure() && c.forward().GetApplied() && c.release.Deployed() != (connector.RevisionID{}) {
		if err := c.release.DeleteAddedObjects(ctx, c.spec(c.forward())); err != nil {
			return "", err
		}
		return "The failed revision stays, without the objects that it added", errNothingToUndo
	}
	if c.options.GetKeepOnFailure() {
		return "The failed revision stays, as keep_on_failure asks", errNothingToUndo
	}
	return "The failed revision stays", errNothingToUndo
}

// undoInstall uninstalls the release.
func (c *change) undoInstall(ctx context.Context) (string, error) {
	p, err := c.startUndo(&recordv1.Pass{})
	if err != nil {
		return "", err
	}
	return "The install was undone", c.removeRelease(ctx, p, false)
}

// bestEffortHooks returns a step that turns the failure of delete hooks into a warning. Whatever failed
// an install often fails its delete hooks too, and that must not stop the undo.
func (c *change) bestEffortHooks(runHooks stepFunc) stepFunc {
	return func(ctx context.Context) error {
		// If a hook never ends, there must be time left to delete the objects.
		ctx, cancel := context.WithTimeout(ctx, c.options.Timeout()/2)
		defer cancel()
		err := kdu.FromContextError(ctx, runHooks(ctx), "")
		if err == nil || kdu.Is(err, kdu.ReleaseChanged) || kdu.Is(err, kdu.Interrupted) {
			return err
		}
		c.release.Reporter.Warn("the undo went on after this failure: " + err.Error())
		return nil
	}
}

func (c *change) undoUpgrade(ctx context.Context) (string, error) {
	return c.rollBackToDeployed(ctx, "upgrade", &recordv1.Pass{})
}

// undoRollback runs no hooks. They would be the rollback hooks, which have just run.
func (c *change) undoRollback(ctx context.Context) (string, error) {
	return c.rollBackToDeployed(ctx, "rollback", &recordv1.Pass{SkipHooks: true})
}

// undoScale, like the scale itself, waits only for the objects that it changes.
func (c *change) undoScale(ctx context.Context) (string, error) {
	return c.rollBackToDeployed(ctx, "scaling", &recordv1.Pass{Narrow: true})
}

// undoHeal does nothing: a heal only brings objects closer to the deployed revision.
func undoHeal(context.Context) (string, error) {
	return "The objects that were restored stay", errNothingToUndo
}

// rollBackToDeployed deploys the content of the last deployed revision again, as a new revision.
func (c *change) rollBackToDeployed(ctx context.Context, noun string, initial *recordv1.Pass) (string, error) {
	failed, deployed := c.forward(), c.release.Deployed()
	changedNothing := !failed.GetApplied() && sameRegistryCredentials(failed.GetRecipe(), inputsOf(c.instanceRecord, deployed))
	if changedNothing && !c.options.GetAlwaysRollBack() {
		return "No object was changed", errNothingToUndo
	}
	if deployed == (connector.RevisionID{}) {
		return "The failed revision stays, because no revision was ever deployed", errNothingToUndo
	}
	p, err := c.startUndo(initial)
	if err != nil {
		return "", err
	}
	plan, err := c.planOrResume(ctx, p, func() (*connector.DeployPlan, error) {
		p.Restores = deployed.Number
		p.Recipe = inputsOf(c.instanceRecord, deployed)
		return c.release.Planner().Rollback(ctx, deployed.Number, c.spec(p))
	})
	if err != nil {
		return "", c.failDeployment(ctx, p, err)
	}
	if err := c.deploy(ctx, p, plan); err != nil {
		return "", c.failDeployment(ctx, p, err)
	}
	return fmt.Sprintf("The %s was undone: revision %d has the content of revision %d", noun, p.GetRevision(), p.GetRestores()), nil
}
