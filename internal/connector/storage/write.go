package storage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"helm.sh/helm/v3/pkg/release"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func (r *Revision) ref() kube.Ref {
	return kube.Ref{Resource: kube.Secrets, Namespace: r.secret.GetNamespace(), Name: r.secret.GetName()}
}

func errChanged(what string, number int) error {
	return kdu.Errorf(kdu.ReleaseChanged, "another tool %s revision %d of the release meanwhile", what, number)
}

// Encode encodes a draft for Create, or returns ReleaseTooLarge.
func (r *Revision) Encode() error {
	secret, err := r.encode(maxSize - room)
	if err == nil {
		r.secret = secret
	}
	return err
}

// Create writes a sealed draft, which becomes the newest revision.
func (h *History) Create(ctx context.Context, draft *Revision) error {
	created, err := h.client.Create(ctx, draft.ref(), draft.secret, kube.WriteOptions{MetadataOnly: true})
	if apierrors.IsAlreadyExists(err) {
		created, err = h.findOwn(ctx, draft)
	}
	if err != nil {
		return fmt.Errorf("record revision %d: %w", draft.Number, err)
	}
	draft.written(created)
	h.Revisions = append(h.Revisions, draft)
	return nil
}

// written takes the reply to a write of the revision's content, which from then on stands for the Secret's data.
func (r *Revision) written(reply *kube.Object) {
	r.secret = &kube.Object{Object: maps.Clone(r.secret.Object)}
	r.secret.Object["metadata"] = reply.Object["metadata"]
	delete(r.secret.Object, "data")
}

// findOwn returns the Secret that is in a draft's place, if it is the draft itself, whose create lost
// its reply. If an earlier server of the same operation wrote it, that is now the plan, and the
// operation has to be resumed from it.
func (h *History) findOwn(ctx context.Context, draft *Revision) (*kube.Object, error) {
	live, err := h.client.Get(ctx, draft.ref())
	switch {
	case err != nil:
		return nil, err
	case live == nil || (&Revision{Number: draft.Number, secret: live}).OperationID() != draft.OperationID():
		return nil, errChanged("wrote", draft.Number)
	case !reflect.DeepEqual(live.Object["data"], draft.secret.Object["data"]):
		return nil, kdu.ErrSuspended
	}
	return live, nil
}

// Touch rewrites a revision as it is, so that an update of an earlier server's that is still on its
// way finds another resource version.
func (h *History) Touch(ctx context.Context, r *Revision) error {
	if err := r.annotate("kdumgr/resumed", time.Now().Format(time.RFC3339Nano)); err != nil {
		return err
	}
	return h.Update(ctx, r, r.Status(), "")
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
	ours := []release.Status{r.Status(), r.attempted, r.content.Info.Status}
	r.attempted = r.content.Info.Status
	for race := 0; ; race++ {
		secret, err := r.encode(maxSize)
		if err != nil {
			return err
		}
		if err := unstructured.SetNestedField(secret.Object, strconv.FormatInt(time.Now().Unix(), 10), "metadata", "labels", "modifiedAt"); err != nil {
			return err
		}
		updated, err := h.client.Update(ctx, r.ref(), secret, kube.WriteOptions{MetadataOnly: true})
		if err == nil {
			r.written(updated)
			return nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) || race == kube.MaxConflictRetries {
			return err
		}
		// A backup tool's annotation is no change to the release, nor is an update that lost its reply.
		live, err := h.client.Get(ctx, r.ref())
		switch {
		case err != nil:
			return err
		case live == nil || live.GetUID() != r.secret.GetUID():
			return errChanged("removed", r.Number)
		case !slices.Contains(ours, release.Status(live.GetLabels()["status"])):
			return errChanged("changed", r.Number)
		}
		r.secret = live
	}
}

// CheckNewest returns ReleaseChanged unless a revision is still the newest in the cluster, in the
// same status. `helm rollback` and `helm uninstall` do not wait for a pending one.
func (h *History) CheckNewest(ctx context.Context, ours *Revision) error {
	now, err := h.present(ctx)
	if err != nil {
		return err
	}
	live := now.Newest()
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

// Supersede marks as superseded every revision before the given one that is deployed or uninstalled.
func (h *History) Supersede(ctx context.Context, by *Revision) error {
	var errs []error
	for _, r := range h.Revisions {
		if r.Number < by.Number && (r.Status() == release.StatusDeployed || r.Status() == release.StatusUninstalled) {
			errs = append(errs, h.Update(ctx, r, release.StatusSuperseded, ""))
		}
	}
	return errors.Join(errs...)
}

// Trim deletes the oldest revisions until at most limit remain, but never the deployed one, the
// newest or a needed one. A limit of 0 keeps all.
func (h *History) Trim(ctx context.Context, limit int, needed []*Revision) error {
	if limit == 0 || len(h.Revisions) <= limit {
		return nil
	}
	deployed, newest := h.Deployed(), h.Newest()
	old := slices.DeleteFunc(slices.Clone(h.Revisions), func(r *Revision) bool { return r == deployed || r == newest || slices.Contains(needed, r) })
	return h.Delete(ctx, old[:min(len(old), len(h.Revisions)-limit)]...)
}

// Purge deletes revisions, the newest last: while any is left, the uninstall can be repeated.
func (h *History) Purge(ctx context.Context, revisions []*Revision) error {
	last := max(0, len(revisions)-1)
	if err := h.Delete(ctx, revisions[:last]...); err != nil {
		return err
	}
	return h.Delete(ctx, revisions[last:]...)
}

// Delete deletes revisions.
func (h *History) Delete(ctx context.Context, revisions ...*Revision) error {
	var group errgroup.Group
	group.SetLimit(kube.Concurrency)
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
