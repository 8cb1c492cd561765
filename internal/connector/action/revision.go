package action

import (
	"context"
	"fmt"
	"slices"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/hooks"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file change the status of stored revisions, and delete old ones.

// hookRuns returns the runs that belong into a revision. A revision whose spec skips hooks has none,
// although the log may have runs for its events: the undo of a rollback has the same events as the rollback.
func (r *Release) hookRuns(skipHooks bool) []hooks.Run {
	if skipHooks {
		return nil
	}
	return r.hookLog.Runs()
}

// setStatus writes a revision's new status and description, with the outcomes of its hooks.
func (r *Release) setStatus(ctx context.Context, revision *storage.Revision, status helmrelease.Status, description string,
	runs []hooks.Run,
) error {
	content, err := revision.Content()
	if err != nil {
		return err
	}
	v := verbByStatus[revision.Status()]
	hooks.SetLastRuns(content.Hooks, runs, v.pre, v.post, helmrelease.HookPreDelete, helmrelease.HookPostDelete)
	return r.state.Storage.Update(ctx, revision, status, description)
}

// setFailed is setStatus for a deployment that has failed. The description begins as Helm's does.
func (r *Release) setFailed(ctx context.Context, revision *storage.Revision, v verb, cause string, runs []hooks.Run) error {
	description := fmt.Sprintf("%s %q failed: %s", v.noun, r.state.Target.Name, cause)
	return r.setStatus(ctx, revision, helmrelease.StatusFailed, description, runs)
}

// MarkFailed marks the revision of a failed deployment, spec.Earlier.Revision, as failed. It returns
// ReleaseChanged if another tool has changed the release, which must then be left as it is.
func (r *Release) MarkFailed(ctx context.Context, spec Spec, cause string) error {
	revision := r.findOwnRevision(spec.Earlier.Revision.Number)
	if revision == nil {
		return errRevisionRemoved(spec.Earlier.Revision.Number)
	}
	if v, pending := verbByStatus[revision.Status()]; pending {
		if spec.Heal {
			v.noun = "Heal"
		}
		if spec.Heal || !spec.Earlier.Wrote {
			if err := revision.SetUnapplied(); err != nil {
				return err
			}
		}
		if err := r.setFailed(ctx, revision, v, cause, r.hookRuns(spec.SkipHooks)); err != nil {
			return err
		}
	}
	return r.state.Storage.CheckNewest(ctx, revision)
}

// failPending marks the newest revision as failed if it is pending.
func failPending(ctx context.Context, history *storage.History) error {
	newest := history.Newest()
	if newest == nil || !newest.Status().IsPending() {
		return nil
	}
	return history.Update(ctx, newest, helmrelease.StatusFailed, "Left pending by a change that did not finish")
}

// RecoverPending marks as failed a revision that an ended operation has left pending. If the release's
// newest revision is that operation's, it returns the instance as of that revision, and else nil.
func RecoverPending(ctx context.Context, c release.Cluster, target kdu.Target, op kdu.OperationID) (*kdumgrv1.Instance, error) {
	s, err := c.Load(ctx, target, c.Client.CachedAPIs())
	if err != nil {
		return nil, err
	}
	if !s.Exists() || s.Storage.Newest().OperationID() != op {
		return nil, nil
	}
	if err := failPending(ctx, s.Storage); err != nil {
		return nil, err
	}
	return s.History().Instance()
}

// TrimHistory deletes the oldest revisions, as max_history asks. Its failure is only a warning.
func (r *Release) TrimHistory(ctx context.Context) {
	limit := r.options.MaxHistory()
	if err := r.state.Storage.Trim(ctx, limit, neededRevisions(r.state, limit)); err != nil {
		r.Reporter.Warn("the revisions beyond max_history could not be deleted: " + err.Error())
	}
}

// neededRevisions returns the revisions that stay even if they are beyond the limit.
func neededRevisions(s *release.State, limit int) []*storage.Revision {
	var needed []*storage.Revision
	// If a failed revision is the only one that lists an object, deleting the revision would leave the
	// object in the cluster for ever.
	listed := map[kube.ID]bool{}
	for _, revision := range slices.Backward(s.Storage.SinceLastDeployed()) {
		// A revision that cannot be decoded lists nothing that could be pruned.
		objects, _, _ := s.Objects(revision)
		for _, object := range objects {
			if !listed[object.ID()] {
				listed[object.ID()] = true
				needed = append(needed, revision)
			}
		}
	}
	// Heals and undos repeat the deployed content. They must not push out the last different content,
	// which a rollback would go to.
	deployed := s.Storage.Deployed()
	if limit > 2 && len(s.Storage.Revisions) > limit && deployed != nil && s.Storage.Origin(deployed) != deployed.Number {
		needed = append(needed, s.Storage.LastGood())
	}
	return needed
}
