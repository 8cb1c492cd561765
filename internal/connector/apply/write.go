package apply

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// Apply makes each item's live object what its body says. One that already is gets no write.
func (a *Applier) Apply(ctx context.Context, items []*Item) error {
	return a.byKind(ctx, items, func(ctx context.Context, item *Item) error { return a.outrace(ctx, item, a.put) })
}

// outrace calls write again, with the item read anew, while others get to its object first.
func (a *Applier) outrace(ctx context.Context, item *Item, write func(context.Context, *Item) error) error {
	for race := 0; ; race++ {
		existed := item.Live != nil
		err := write(ctx, item)
		raced := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || existed && apierrors.IsNotFound(err)
		if !raced || race == kube.MaxConflictRetries {
			return err
		}
		if race > 0 {
			retry.Sleep(ctx, retry.Backoff(race))
		}
		if item.Live, err = a.Client.Get(ctx, item.Ref); err != nil {
			return err
		}
	}
}

func (a *Applier) put(ctx context.Context, item *Item) error {
	if err := a.CheckOwnership(item); err != nil {
		return err
	}
	if item.Live != nil && item.Live.GetDeletionTimestamp() != nil {
		if err := a.Wait(ctx, health.Deleted, item); err != nil {
			return err
		}
		item.Live = nil
	}
	if item.Live == nil {
		return a.create(ctx, item, a.Owner.WithOwnership(item.Body))
	}
	change, err := a.patchFor(item)
	if err != nil {
		return err
	}
	if change == nil {
		// What is new and already in place was written before a resume, or lost its reply.
		item.Written = item.Written || len(item.Originals) == 0 || !reflect.DeepEqual(item.Originals[len(item.Originals)-1], item.Body)
		return nil
	}
	patched, err := a.Client.Patch(ctx, item.Ref, change.kind, change.body, kube.WriteOptions{Validation: a.Validation})
	if a.ReplaceIfInvalid && kdu.Is(err, kdu.InvalidObject) {
		// An edit may rule out what the chart has, as a renumbered port keeps its name.
		a.Warn(item.String() + " is replaced as a whole, as its edit does not go with what the release has")
		patched, err = a.Client.Update(ctx, item.Ref, a.replacement(item), kube.WriteOptions{})
	}
	if err := item.wrote("update", patched, err); err != nil {
		return a.recreate(ctx, item, err)
	}
	return nil
}

// replacement returns an item's body with what others own in its live object: their metadata, and a count that the body leaves open.
func (a *Applier) replacement(item *Item) *kube.Object {
	whole, live := a.Owner.WithOwnership(item.Body), item.Live.DeepCopy()
	live.SetLabels(labels.Merge(live.GetLabels(), whole.GetLabels()))
	live.SetAnnotations(labels.Merge(live.GetAnnotations(), whole.GetAnnotations()))
	whole.Object["metadata"] = live.Object["metadata"]
	spec, _ := whole.Object["spec"].(fields)
	if count, found, _ := unstructured.NestedInt64(live.Object, "spec", "replicas"); found && spec != nil && spec["replicas"] == nil {
		spec["replicas"] = count
	}
	return whole
}

// patchFor returns the patch for an item that exists, or nil if it needs none.
func (a *Applier) patchFor(item *Item) (*patch, error) {
	earlier := make([]*kube.Object, len(item.Originals))
	for i, object := range item.Originals {
		earlier[i] = a.Owner.WithOwnership(object)
	}
	change, err := newPatch(earlier, a.Owner.WithOwnership(item.Body), item.Live)
	if err != nil {
		return nil, fmt.Errorf("update %s (%s): %w", item, item.Source, err)
	}
	return change, nil
}

func (a *Applier) create(ctx context.Context, item *Item, body *kube.Object) error {
	body = body.DeepCopy()
	// Charts that were made from `kubectl get` carry one, and Helm drops it too.
	body.SetResourceVersion("")
	created, err := a.Client.Create(ctx, item.Ref, body, kube.WriteOptions{Validation: a.Validation})
	return item.wrote("create", created, err)
}

func (i *Item) wrote(verb string, live *kube.Object, err error) error {
	i.Written = i.Written || !kube.IsRefusal(err)
	if err != nil {
		return fmt.Errorf("%s %s (%s): %w", verb, i, i.Source, err)
	}
	i.Live = live
	return nil
}

// CreateIfAbsent creates the items as no release's. One that exists, perhaps by a create whose reply was
// lost, is read instead.
func (a *Applier) CreateIfAbsent(ctx context.Context, items []*Item) error {
	return a.byKind(ctx, items, func(ctx context.Context, item *Item) error {
		err := a.create(ctx, item, item.Body)
		if apierrors.IsAlreadyExists(err) {
			item.Live, err = a.Client.Get(ctx, item.Ref)
		}
		return err
	})
}

// CreateMissing creates the items that the cluster lacks, and waits until the CRDs among them are established.
func (a *Applier) CreateMissing(ctx context.Context, items []*Item) error {
	if err := a.CreateIfAbsent(ctx, items); err != nil {
		return err
	}
	crds := slices.DeleteFunc(slices.Clone(items), func(item *Item) bool { return !item.Is(kube.CRDs) })
	return a.Wait(ctx, health.Ready, crds...)
}
