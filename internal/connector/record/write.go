package record

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"helm.sh/helm/v3/pkg/release"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func (r *Revision) ref() cluster.Ref {
	return cluster.Ref{Resource: cluster.Secrets, Namespace: r.secret.GetNamespace(), Name: r.secret.GetName()}
}

func errChanged(what string, number int) error {
	return kdu.Errorf(kdu.ReleaseChanged, "another tool %s revision %d of the release meanwhile", what, number)
}

// Seal encodes a draft for Create, or returns ReleaseTooLarge.
func (r *Revision) Seal() error {
	secret, err := r.encode(maxSize - room)
	if err == nil {
		r.secret = secret
	}
	return err
}

// Create writes a sealed draft, which becomes the newest revision.
func (h *History) Create(ctx context.Context, draft *Revision) error {
	created, err := h.client.Create(ctx, draft.ref(), draft.secret, cluster.Warn)
	if apierrors.IsAlreadyExists(err) {
		return errChanged("wrote", draft.Number)
	}
	if err != nil {
		return fmt.Errorf("record revision %d: %w", draft.Number, err)
	}
	draft.secret = created
	h.Revisions = append(h.Revisions, draft)
	return nil
}

// Update writes a revision's content with a new status, and a new description unless that is empty.
// It returns ReleaseChanged if another tool has changed the revision's status or removed it.
func (h *History) Update(ctx context.Context, r *Revision, status release.Status, description string) error {
	content, err := r.Content()
	if err != nil {
		return err
	}
	before := content.Info
	content.Info.Status = status
	if description != "" {
		content.Info.Description = description
	}
	if err := h.put(ctx, r); err != nil {
		content.Info = before
		return fmt.Errorf("mark revision %d %s: %w", r.Number, status, err)
	}
	return nil
}

func (h *History) put(ctx context.Context, r *Revision) error {
	for {
		secret, err := r.encode(maxSize)
		if err != nil {
			return err
		}
		if err := unstructured.SetNestedField(secret.Object, strconv.FormatInt(time.Now().Unix(), 10), "metadata", "labels", "modifiedAt"); err != nil {
			return err
		}
		updated, err := h.client.Update(ctx, r.ref(), secret)
		if err == nil {
			r.secret = updated
			return nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return err
		}
		// A backup tool's annotation is no change to the release.
		live, err := h.client.Get(ctx, r.ref())
		switch {
		case err != nil:
			return err
		case live == nil || live.GetUID() != r.secret.GetUID():
			return errChanged("removed", r.Number)
		case live.GetLabels()["status"] != r.Status().String() || live.GetResourceVersion() == r.secret.GetResourceVersion():
			return errChanged("changed", r.Number)
		}
		r.secret = live
	}
}

// CheckNewest returns ReleaseChanged unless the newest revision is still the newest in the cluster,
// in the same status. `helm rollback` and `helm uninstall` do not wait for a pending one.
func (h *History) CheckNewest(ctx context.Context) error {
	list, err := h.client.ListMetadata(ctx, query(h.namespace, h.name))
	if err != nil {
		return fmt.Errorf("read the release's history: %w", err)
	}
	ours, live := h.Newest(), (&History{Revisions: revisionsIn(list)}).Newest()
	switch {
	case live != nil && live.Number > ours.Number:
		return errChanged("wrote", live.Number)
	case live == nil || live.UID() != ours.UID():
		return errChanged("removed", ours.Number)
	case live.Status() != ours.Status():
		return errChanged("changed", ours.Number)
	}
	return nil
}

// Supersede marks as superseded every revision before the newest that is deployed or uninstalled.
func (h *History) Supersede(ctx context.Context) error {
	var errs []error
	for _, r := range h.Revisions[:len(h.Revisions)-1] {
		if r.Status() == release.StatusDeployed || r.Status() == release.StatusUninstalled {
			errs = append(errs, h.Update(ctx, r, release.StatusSuperseded, ""))
		}
	}
	return errors.Join(errs...)
}

// Trim deletes the oldest revisions until at most limit remain, but never the deployed one or the
// newest. A limit of 0 keeps all.
func (h *History) Trim(ctx context.Context, limit int) error {
	if limit == 0 || len(h.Revisions) <= limit {
		return nil
	}
	deployed, newest := h.Deployed(), h.Newest()
	old := slices.DeleteFunc(slices.Clone(h.Revisions), func(r *Revision) bool { return r == deployed || r == newest })
	return h.Delete(ctx, old[:min(len(old), len(h.Revisions)-limit)]...)
}

// Purge deletes all revisions, the newest last: while any is left, the uninstall can be repeated.
func (h *History) Purge(ctx context.Context) error {
	if len(h.Revisions) == 0 {
		return nil
	}
	if err := h.Delete(ctx, slices.Clone(h.Revisions[:len(h.Revisions)-1])...); err != nil {
		return err
	}
	return h.Delete(ctx, h.Newest())
}

// Delete deletes revisions.
func (h *History) Delete(ctx context.Context, revisions ...*Revision) error {
	var group errgroup.Group
	group.SetLimit(cluster.Concurrency)
	for _, r := range revisions {
		group.Go(func() error {
			_, err := h.client.Delete(ctx, r.ref(), r.secret.GetUID())
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	h.Revisions = slices.DeleteFunc(slices.Clone(h.Revisions), func(r *Revision) bool { return slices.Contains(revisions, r) })
	return nil
}
