package apply

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// DryRun has the API server judge an applier's writes in dry runs.
type DryRun struct {
	*Applier
	// Served is what the cluster serves now, without the CRDs that a chart would bring.
	Served *kube.APIs
	// OutdatedCRDs are the CRDs that would be updated first.
	OutdatedCRDs []*Item
	// IgnoreForbidden is whether being forbidden to write only leaves an object unchecked.
	IgnoreForbidden bool
	// IgnoreAllocatedPorts is whether a node port that is in use may be that of a Service which goes or changes.
	IgnoreAllocatedPorts bool
}

// DryRunResult is what a write would come to.
type DryRunResult struct {
	*Item
	// Before is nil for a create. Both are nil if there would be no write.
	Before, After *kube.Object
	Recreate      bool
	// Unchecked says why the server could not judge it in full.
	Unchecked string
}

// Create checks that each item is a valid new object, whether or not one of its name exists.
func (r DryRun) Create(ctx context.Context, items []*Item) ([]DryRunResult, error) {
	return r.each(ctx, items, r.create)
}

// Apply rehearses Applier.Put.
func (r DryRun) Apply(ctx context.Context, items []*Item) ([]DryRunResult, error) {
	return r.each(ctx, items, func(ctx context.Context, out *DryRunResult) error {
		return r.outrace(ctx, out.Item, func(ctx context.Context, item *Item) error {
			if item.Live == nil || item.Live.GetDeletionTimestamp() != nil {
				return r.create(ctx, out)
			}
			return r.update(ctx, out)
		})
	})
}

// UpdateCRDs rehearses Applier.UpdateCRDs.
func (r DryRun) UpdateCRDs(ctx context.Context) ([]DryRunResult, error) {
	return r.each(ctx, r.OutdatedCRDs, func(ctx context.Context, out *DryRunResult) (err error) {
		out.Before = out.Live
		if out.After, err = r.Client.Update(ctx, out.Ref, crdUpdate(out.Item), kube.WriteOptions{DryRun: true}); err != nil {
			return fmt.Errorf("update %s (%s): %w", out.Item, out.Source, err)
		}
		return nil
	})
}

func (r DryRun) each(ctx context.Context, items []*Item, try func(context.Context, *DryRunResult) error) ([]DryRunResult, error) {
	outcomes, errs := make([]DryRunResult, len(items)), make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(kube.Concurrency)
	for i, item := range items {
		group.Go(func() error {
			out := &outcomes[i]
			out.Item = item
			errs[i] = try(r.warning(ctx, item), out)
			if out.Unchecked != "" {
				r.Warn(item.String() + " was not checked in full: " + out.Unchecked)
			}
			return nil
		})
	}
	_ = group.Wait()
	return outcomes, JoinErrors(errs)
}

// unjudgeable says why the server does not know an item's kind as the chart has it, if it does not.
func (r DryRun) unjudgeable(item *Item) string {
	if slices.ContainsFunc(r.OutdatedCRDs, func(crd *Item) bool { return crd.Defines(item) }) {
		return "its CRD is not updated yet"
	}
	if _, served := r.Served.Find(item.Resource.GroupVersionKind); !served {
		return "its CRD is not installed yet"
	}
	return ""
}

// isAllocated reports whether a Service was refused for a node port or an address that is in use.
func isAllocated(err error) bool { return strings.Contains(err.Error(), "already allocated") }

// lacking is how admission refuses an object for want of another, such as a pod's service account.
var lacking = regexp.MustCompile(`not found|no PriorityClass`)

func (r DryRun) create(ctx context.Context, out *DryRunResult) error {
	if out.After, out.Unchecked = out.Body, r.unjudgeable(out.Item); out.Unchecked != "" {
		return nil
	}
	ref, body := out.Ref, out.Body.DeepCopy()
	body.SetResourceVersion("")
	_, err := r.Client.Create(ctx, ref, body, kube.WriteOptions{Validation: r.Validation, DryRun: true})
	elsewhere := kdu.Is(err, kdu.NamespaceNotFound)
	if elsewhere {
		// The object itself is judged alike in any namespace.
		ref.Namespace = r.Client.Config().Namespace
		body.SetNamespace(ref.Namespace)
		_, err = r.Client.Create(ctx, ref, body, kube.WriteOptions{Validation: r.Validation, DryRun: true})
		r.Warn(fmt.Sprintf("the namespace %s does not exist yet, so its objects were checked in %s: its own quotas and policies were not", out.Namespace, ref.Namespace))
	}
	switch {
	case err == nil, apierrors.IsAlreadyExists(err):
	case apierrors.IsInvalid(err) && isAllocated(err) && r.IgnoreAllocatedPorts,
		apierrors.IsNotFound(err),
		apierrors.IsForbidden(err) && (r.IgnoreForbidden || elsewhere || lacking.MatchString(err.Error())):
		out.Unchecked = err.Error()
	default:
		return fmt.Errorf("create %s (%s): %w", out.Item, out.Source, err)
	}
	return nil
}

func (r DryRun) update(ctx context.Context, out *DryRunResult) error {
	change, err := r.patchFor(out.Item)
	if change == nil || err != nil {
		return err
	}
	if out.Unchecked = r.unjudgeable(out.Item); out.Unchecked == "" {
		if out.After, err = r.Client.Patch(ctx, out.Ref, change.kind, change.body, kube.WriteOptions{Validation: r.Validation, DryRun: true}); err == nil {
			out.Before = out.Live
			return nil
		}
		if err := r.checkRecreatable(ctx, out.Item, fmt.Errorf("update %s (%s): %w", out.Item, out.Source, err)); err != nil {
			return err
		}
	}
	unchecked := out.Unchecked
	*out = out.UncheckedUpdate(unchecked == "")
	out.Unchecked = unchecked
	return nil
}

// UncheckedUpdate returns the outcome of an update that the server has not judged: what the chart wrote is
// compared with what it wrote before.
func (i *Item) UncheckedUpdate(recreate bool) DryRunResult {
	out := DryRunResult{Item: i, Before: i.Live, After: i.Body, Recreate: recreate}
	if len(i.Originals) > 0 {
		out.Before = i.Originals[len(i.Originals)-1]
	}
	return out
}
