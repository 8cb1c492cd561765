package action

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

// DeleteAddedObjects deletes the objects that only a failed deployment's revision has. As in an undo, objects that hold
// data or existed before stay. It can be repeated.
func (r *Release) DeleteAddedObjects(ctx context.Context, failed Spec) error {
	s := r.state
	revision := r.findOwnRevision(failed.Earlier.Revision.Number)
	if revision == nil {
		return errRevisionRemoved(failed.Earlier.Revision.Number)
	}
	objects, _, err := s.Objects(revision)
	if err != nil {
		return err
	}
	earlierRevisions := s.Storage.SinceLastDeployed()
	earlier, err := s.Items(earlierRevisions[:max(0, slices.Index(earlierRevisions, revision))])
	if err != nil {
		return err
	}
	items := apply.Items(objects)
	mergeEarlier(items, earlier)
	added := only(items, func(item *apply.Item) bool { return len(item.Originals) == 0 })
	manifest.SortForUninstall(added, func(item *apply.Item) string { return item.Resource.Kind })

	e := r.newExecutor(failed.Earlier, true)
	if err := e.read(ctx, added); err != nil {
		return err
	}
	if err := e.keepSecretsWithVolumes(ctx, added); err != nil {
		return err
	}
	added = e.deletable(added, true, keptWhenPruning)
	if err := e.applier.DeleteInOrder(ctx, added, apply.DoNotWait); err != nil {
		return err
	}
	return e.applier.PostponedError(added, "deleted")
}
