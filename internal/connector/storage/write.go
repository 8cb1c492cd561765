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

	"github.com/cenkalti/backoff/v5"
	"helm.sh/helm/v3/pkg/release"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// errChanged reports that another tool "wrote", "changed" or "removed" a revision.
func errChanged(verb string, number int) error {
	return kdu.Errorf(kdu.ReleaseChanged,
		"another tool %s revision %d of the release during this operation: check the release's history before you try again", verb, number)
}

// Encode prepares a new revision for Create. It returns ReleaseTooLarge if the revision does not fit in a Secret.
func (r *Revision) Encode() error {
	secret, err := r.toSecret(maxSecretBytes - reservedBytes)
	if err != nil {
		return err
	}
	r.secret = secret
	return nil
}

// Create writes a new revision, on which Encode must have been called, and appends it to the history.
func (h *History) Create(ctx context.Context, r *Revision) error {
	created, err := h.client.Create(ctx, r.Ref(), r.secret, kube.WriteOptions{MetadataOnly: true})
	if apierrors.IsAlreadyExists(err) {
		created, err = h.getIfIdentical(ctx, r)
	}
	if err != nil {
		return fmt.Errorf("create revision %d: %w", r.Number, err)
	}
	r.recordWrite(created)
	h.Revisions = append(h.Revisions, r)
	return nil
}

// recordWrite takes the metadata from the reply to a write. It drops the Secret's encoded data, which r.content duplicates.
func (r *Revision) recordWrite(reply *kube.Object) {
	r.secret = &kube.Object{Object: maps.Clone(r.secret.Object)}
	r.secret.Object["metadata"] = reply.Object["metadata"]
	delete(r.secret.Object, "data")
}

// getIfIdentical returns the Secret that already has a new revision's name, provided that it is that very revision. That happens
// when the reply to a create is lost.
func (h *History) getIfIdentical(ctx context.Context, r *Revision) (*kube.Object, error) {
	live, err := h.client.Get(ctx, r.Ref())
	if err != nil {
		return nil, err
	}
	existing := &Revision{Number: r.Number, secret: live}
	if live == nil || existing.OperationID() != r.OperationID() {
		return nil, errChanged("wrote", r.Number)
	}
	if !reflect.DeepEqual(live.Object["data"], r.secret.Object["data"]) {
		// A server that ran this operation earlier wrote the revision from its own render. The stored revision is now the plan, so
		// the operation has to be resumed from it.
		return nil, kdu.ErrSuspended
	}
	return live, nil
}

// Touch rewrites a revision only to change its resource version. A server that resumes an operation calls Touch, so that an
// update which the previous server still has in flight fails with a conflict.
func (h *History) Touch(ctx context.Context, r *Revision) error {
	if err := r.annotate("kdumgr/resumed", time.Now().Format(time.RFC3339Nano)); err != nil {
		return err
	}
	return h.Update(ctx, r, r.Status(), "")
}

// Update writes a revision's content with a new status, and with a new description unless description is empty.
// It returns ReleaseChanged if another tool has changed the revision's status or removed the revision.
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
	if err := h.updateWithRetry(ctx, r); err != nil {
		content.Info = before
		return fmt.Errorf("mark revision %d %s: %w", r.Number, status, err)
	}
	return nil
}

// updateWithRetry repeats the update at once after a conflict that is not a change to the release. Such a conflict comes from
// a backup tool's annotation, for example, or from an update of ours whose reply was lost.
func (h *History) updateWithRetry(ctx context.Context, r *Revision) error {
	expectedStatuses := []release.Status{r.Status(), r.attemptedStatus, r.content.Info.Status}
	r.attemptedStatus = r.content.Info.Status
	if err := h.updateSecret(ctx, r); !isStale(err) {
		return err
	}
	readAndUpdate := func(ctx context.Context) error {
		if err := h.readAgain(ctx, r, expectedStatuses); err != nil {
			return err
		}
		return h.updateSecret(ctx, r)
	}
	err := retry.While(ctx, isStale, readAndUpdate,
		backoff.WithBackOff(&backoff.ZeroBackOff{}), backoff.WithMaxTries(kube.MaxConflictRetries))
	if isStale(err) && ctx.Err() != nil {
		// The operation has timed out or was cancelled. The conflict is not its cause.
		return ctx.Err()
	}
	return err
}

// isStale reports whether an update failed because the Secret was changed or deleted after it was read.
func isStale(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }

func (h *History) updateSecret(ctx context.Context, r *Revision) error {
	secret, err := r.toSecret(maxSecretBytes)
	if err != nil {
		return err
	}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	if err := unstructured.SetNestedField(secret.Object, now, "metadata", "labels", "modifiedAt"); err != nil {
		return err
	}
	updated, err := h.client.Update(ctx, r.Ref(), secret, kube.WriteOptions{MetadataOnly: true})
	if err != nil {
		return err
	}
	r.recordWrite(updated)
	return nil
}

// readAgain reads a revision's Secret. It returns ReleaseChanged if the Secret is gone or its status is not an expected one.
func (h *History) readAgain(ctx context.Context, r *Revision, expectedStatuses []release.Status) error {
	live, err := h.client.Get(ctx, r.Ref())
	if err != nil {
		return err
	}
	if live == nil || live.GetUID() != r.secret.GetUID() {
		return errChanged("removed", r.Number)
	}
	if !slices.Contains(expectedStatuses, release.Status(live.GetLabels()["status"])) {
		return errChanged("changed", r.Number)
	}
	r.secret = live
	return nil
}

// CheckNewest returns ReleaseChanged unless a revision is still the newest in the cluster, with the same status. The check is
// needed because `helm rollback` and `helm uninstall` ignore a pending revision.
func (h *History) CheckNewest(ctx context.Context, r *Revision) error {
	current, err := h.readMetadata(ctx)
	if err != nil {
		return err
	}
	newest := current.Newest()
	switch {
	case newest != nil && newest.Number > r.Number:
		return errChanged("wrote", newest.Number)
	case newest == nil || newest.UID() != r.UID():
		return errChanged("removed", r.Number)
	case newest.Status() != r.Status():
		return errChanged("changed", r.Number)
	}
	return nil
}

// Supersede marks as superseded every deployed or uninstalled revision that is older than by.
func (h *History) Supersede(ctx context.Context, by *Revision) error {
	var errs []error
	for _, r := range h.Revisions {
		if r.Number < by.Number && (r.Status() == release.StatusDeployed || r.Status() == release.StatusUninstalled) {
			errs = append(errs, h.Update(ctx, r, release.StatusSuperseded, ""))
		}
	}
	return errors.Join(errs...)
}
