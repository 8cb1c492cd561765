package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// undoer takes back the failed change, and says what that came to.
type undoer func(context.Context) (outcome string, err error)

// errNoUndo is an undoer's way to say that there is nothing for it to do.
var errNoUndo = errors.New("nothing to undo")

// deployOrUndo deploys the change. If that fails, the error also says what became of the release.
func (c *change) deployOrUndo(ctx context.Context, plan planner, undo undoer) error {
	pass, op := c.journal.GetChange(), c.run.Record.GetOperation()
	var cause error = kdu.FromProto(pass.GetFailure())
	if c.journal.GetUndo() == nil {
		cause = c.deploy(ctx, pass, plan)
	}
	keep := c.options.GetKeepOnFailure() || c.journal.GetSkipUndo()
	if c.run.Record.GetUnsettled() && !keep {
		op.Undo = kdumgrv1.UndoState_UNDO_STATE_FAILED
	}
	if pass.GetFailure() == nil || kdu.Is(cause, kdu.ReleaseChanged) || c.run.Record.GetUnsettled() {
		return cause
	}
	ctx, cancel := lease.Detach(ctx, c.journal.GetUndoDeadline().AsTime())
	defer cancel()

	outcome, err := "The failed revision stays", errNoUndo
	if c.options.GetKeepOnFailure() {
		outcome += ", as keep_on_failure asks"
	} else if !keep {
		outcome, err = undo(ctx)
	}
	switch {
	case errors.Is(err, errNoUndo):
		c.release.TrimHistory(ctx)
	case errors.Is(err, kdu.ErrSuspended):
		return err
	case err != nil:
		op.Undo, outcome = kdumgrv1.UndoState_UNDO_STATE_FAILED, "The undo failed too: "+err.Error()
	default:
		op.Undo = kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED
		if left := c.journal.GetLeftovers(); len(left) > 0 {
			outcome += "; left in place: " + kdu.Enumerate(left, ", ")
		}
	}
	return fmt.Errorf("%w. %s", cause, outcome)
}

// beginUndo returns the undo's pass, which is fresh unless it has begun.
func (c *change) beginUndo(fresh *recordv1.Pass) (*recordv1.Pass, error) {
	if c.journal.GetUndo() != nil {
		return c.journal.GetUndo(), nil
	}
	c.journal.Undo = fresh
	return c.journal.GetUndo(), c.release.Say("undoing the change")
}

// undoInstall uninstalls. A hook that fails does not stop it, because the fault that failed the
// install often fails its hooks too.
func (c *change) undoInstall(ctx context.Context) (string, error) {
	pass, err := c.beginUndo(&recordv1.Pass{})
	if err != nil {
		return "", err
	}
	return "The install was undone", c.remove(ctx, pass, removing{around: func(hooks action) action {
		return func(ctx context.Context) error {
			// The objects still have to be deleted if a hook never ends.
			ctx, cancel := context.WithTimeout(ctx, c.options.Timeout()/2)
			defer cancel()
			err := kdu.FromContextError(ctx, hooks(ctx), "")
			if err == nil || kdu.Is(err, kdu.ReleaseChanged) || kdu.Is(err, kdu.Interrupted) {
				return err
			}
			c.release.Warn("the undo went on after its " + err.Error())
			return nil
		}
	}})
}

// undoAs returns the undoer that deploys the last deployed content again, as a new revision, in a pass like fresh.
func (c *change) undoAs(noun string, fresh *recordv1.Pass) undoer {
	return func(ctx context.Context) (string, error) { return c.restoreDeployed(ctx, noun, fresh) }
}

func (c *change) restoreDeployed(ctx context.Context, noun string, fresh *recordv1.Pass) (string, error) {
	deployed := c.release.Deployed()
	switch {
	case !c.journal.GetChange().GetApplied() && sameLogins(c.journal.GetChange().GetRecipe(), recipeOf(c.record, deployed)):
		return "No object was changed", errNoUndo
	case deployed == connector.RevisionID{}:
		return "The failed revision stays, as none was ever deployed", errNoUndo
	}
	pass, err := c.beginUndo(fresh)
	if err != nil {
		return "", err
	}
	err = c.deploy(ctx, pass, func(ctx context.Context) (*connector.Plan, error) {
		pass.Restores, pass.Recipe = deployed.Number, recipeOf(c.record, deployed)
		return c.release.PlanRestore(ctx, pass)
	})
	return fmt.Sprintf("The %s was undone: revision %d has the content of revision %d", noun, pass.GetRevision(), pass.GetRestores()), err
}
