package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// undoer takes back a failed plan, and says what that came to.
type undoer func(context.Context, *connector.Plan) (outcome string, err error)

// errNoUndo is an undoer's way to say that there is nothing for it to do.
var errNoUndo = errors.New("nothing to undo")

// deployOrUndo deploys the plan. If that fails, the error also says what became of the release.
func (c *change) deployOrUndo(ctx context.Context, plan *connector.Plan, undo undoer) error {
	cause := c.deploy(ctx, plan, c.chart)
	if cause == nil || !c.touched || kdu.Is(cause, kdu.ReleaseChanged) {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.options.Timeout())
	defer cancel()

	outcome, err := "The failed revision stays, as keep_on_failure asks", errNoUndo
	if !c.options.GetKeepOnFailure() {
		c.saveDiagnosis(ctx, cause)
		outcome, err = undo(ctx, plan)
	}
	op := c.run.Record.GetOperation()
	switch {
	case errors.Is(err, errNoUndo):
		plan.TrimHistory(ctx)
	case err != nil:
		op.Undo, outcome = kdumgrv1.UndoState_UNDO_STATE_FAILED, "The undo failed too: "+timedOut(err, "planning it").Error()
	default:
		op.Undo = kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED
		if left := plan.Leftovers(); len(left) > 0 {
			outcome += "; left in place: " + kdu.Enumerate(left, ", ")
		}
	}
	return fmt.Errorf("%w. %s", cause, outcome)
}

// saveDiagnosis lets callers see the cause while the undo removes its evidence.
func (c *change) saveDiagnosis(ctx context.Context, cause error) {
	c.run.Diagnose(c.release.Mask(cause).Diagnosis)
	// The operation's end writes it again, and the undo must not wait for the store.
	_ = c.run.Save(ctx)
}

// undoInstall uninstalls. A hook that fails does not stop it, because the fault that failed the
// install often fails its hooks too.
func (c *change) undoInstall(ctx context.Context, failed *connector.Plan) (string, error) {
	removal, err := failed.PlanRemoval(ctx)
	if err != nil {
		return "", err
	}
	tolerant := func(hooks action) action {
		return func(ctx context.Context) error {
			// The objects still have to be deleted if a hook never ends.
			ctx, cancel := context.WithTimeout(ctx, c.options.Timeout()/2)
			defer cancel()
			err := hooks(ctx)
			if err == nil || kdu.Is(err, kdu.ReleaseChanged) {
				return err
			}
			c.release.Warn("the undo went on after its " + err.Error())
			return nil
		}
	}
	return "The install was undone", c.remove(ctx, removal, tolerant(removal.RunPreHooks), tolerant(removal.RunPostHooks))
}

// undoUpgrade deploys the last deployed content again, as a new revision.
func (c *change) undoUpgrade(ctx context.Context, failed *connector.Plan) (string, error) {
	switch {
	case !failed.Applied():
		return "No object was changed", errNoUndo
	case !failed.CanUndo():
		return "The failed revision stays, as none was ever deployed", errNoUndo
	}
	undo, err := failed.PlanUndo(ctx)
	if err != nil {
		return "", err
	}
	err = c.deploy(ctx, undo, chartOf(c.record, undo.Restores))
	return fmt.Sprintf("The upgrade was undone: revision %d has the content of revision %d", undo.Revision().Number, undo.Restores.Number), err
}
