package storage

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// Trim deletes the oldest revisions until at most limit remain. It never deletes the deployed revision, the newest revision or
// a revision in needed, so more may remain. A limit of 0 keeps all revisions.
func (h *History) Trim(ctx context.Context, limit int, needed []*Revision) error {
	excess := len(h.Revisions) - limit
	if limit == 0 || excess <= 0 {
		return nil
	}
	deletable := without(h.Revisions, append([]*Revision{h.Deployed(), h.Newest()}, needed...))
	return h.Delete(ctx, deletable[:min(len(deletable), excess)]...)
}

// Purge deletes revisions, which must be given oldest first. It deletes the newest last, so that an interrupted uninstall can
// be repeated.
func (h *History) Purge(ctx context.Context, revisions []*Revision) error {
	last := max(0, len(revisions)-1)
	if err := h.Delete(ctx, revisions[:last]...); err != nil {
		return err
	}
	return h.Delete(ctx, revisions[last:]...)
}

// Delete deletes the revisions' Secrets concurrently, and removes the revisions from the history.
func (h *History) Delete(ctx context.Context, revisions ...*Revision) error {
	var group errgroup.Group
	group.SetLimit(kube.Concurrency)
	for _, r := range revisions {
		group.Go(func() error {
			_, err := h.client.Delete(ctx, r.Ref(), r.secret.GetUID())
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	h.Revisions = without(h.Revisions, revisions)
	return nil
}

func without(revisions, excluded []*Revision) []*Revision {
	return slices.DeleteFunc(slices.Clone(revisions), func(r *Revision) bool { return slices.Contains(excluded, r) })
}
