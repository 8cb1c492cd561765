package connector

import (
	"context"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// CheckUnlocked refuses a release whose newest revision another tool has left pending, unless the
// options force it. A pending revision of kdumgr's never locks: only one operation at a time changes
// an instance, so its writer has ended.
func (r *Release) CheckUnlocked() error {
	newest := r.history.Newest()
	if newest == nil || !newest.Status().IsPending() || newest.OperationID() != "" || r.options.GetForceUnlock() {
		return nil
	}
	return kdu.Errorf(kdu.ReleasePending,
		"revision %d of %s has been %s for %s, and another tool such as helm wrote it: wait for that, or if it has died, set options.force_unlock",
		newest.Number, r.target, newest.Status(), newest.Age().Round(time.Second))
}

// failPending marks the newest revision failed if it is pending.
func (r *Release) failPending(ctx context.Context) error {
	newest := r.history.Newest()
	if newest == nil || !newest.Status().IsPending() {
		return nil
	}
	return r.history.Update(ctx, newest, release.StatusFailed, "Left pending by a change that did not finish")
}

// mark writes a revision's new status, with the outcomes of the hooks that the operation ran for it.
func (r *Release) mark(ctx context.Context, revision *storage.Revision, status release.Status, description string) error {
	content, err := revision.Content()
	if err != nil {
		return err
	}
	// The undo of a rollback has none of the runs that the journal has for the same events.
	if !r.pass().GetSkipHooks() {
		apply.NoteHookRuns(content.Hooks, r.journal, verbs[revision.Status()].pre, verbs[revision.Status()].post, release.HookPreDelete, release.HookPostDelete)
	}
	return r.history.Update(ctx, revision, status, description)
}

// Fail marks a failed pass's revision so. It returns ReleaseChanged if another tool has changed the
// release, which must then be left as it is.
func (r *Release) Fail(ctx context.Context, pass *recordv1.Pass) error {
	revision := r.written(pass)
	if revision == nil {
		return errRemoved(pass.GetRevision())
	}
	if v, pending := verbs[revision.Status()]; pending {
		if pass.GetHeals() {
			v.noun = "Heal"
		}
		if pass.GetHeals() || !pass.GetApplied() {
			if err := revision.SetUnapplied(); err != nil {
				return err
			}
		}
		description := fmt.Sprintf("%s %q failed: %s", v.noun, r.target.Name, pass.GetFailure().GetMessage())
		if err := r.mark(ctx, revision, release.StatusFailed, description); err != nil {
			return err
		}
	}
	return r.history.CheckNewest(ctx, revision)
}

// TrimHistory applies max_history. It spares a failed revision that alone knows of an object, which
// would otherwise never be pruned.
func (r *Release) TrimHistory(ctx context.Context) {
	var needed []*storage.Revision
	known := map[kube.ID]bool{}
	for _, revision := range slices.Backward(r.history.SinceLastDeployed()) {
		items, _ := r.recorded([]*storage.Revision{revision})
		for _, item := range items {
			if !known[item.ID()] {
				known[item.ID()], needed = true, append(needed, revision)
			}
		}
	}
	// Heals and undos repeat one content, and must not push out the one before.
	if deployed, limit := r.history.Deployed(), r.options.MaxHistory(); limit > 2 && len(r.history.Revisions) > limit && deployed != nil && r.history.Origin(deployed) != deployed.Number {
		needed = append(needed, r.history.LastGood())
	}
	r.warnUntidy(r.history.Trim(ctx, r.options.MaxHistory(), needed))
}

func (r *Release) warnUntidy(err error) {
	if err != nil {
		r.Warn("the older revisions were not tidied: " + err.Error())
	}
}

// Settle marks as failed a revision that an operation left pending when it ended. If the release's
// newest revision is that operation's, it returns the instance as that now has it.
func (c *Cluster) Settle(ctx context.Context, op *kdumgrv1.Operation) (*kdumgrv1.Instance, error) {
	r, err := c.open(ctx, kdu.TargetOf(op), c.client.CachedAPIs())
	if err != nil || !r.Exists() || r.history.Newest().OperationID() != kdu.OperationID(op.GetId()) {
		return nil, err
	}
	if err := r.failPending(ctx); err != nil {
		return nil, err
	}
	return r.Instance()
}
