package apply

import (
	"context"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Apply creates or patches each item's object. An object that is up to date gets no write.
func (a *Applier) Apply(ctx context.Context, items []*Item) error {
	return a.forEachByKind(ctx, items, func(ctx context.Context, item *Item) error {
		return a.retryOnConflict(ctx, item, a.createOrUpdate)
	})
}

func (a *Applier) createOrUpdate(ctx context.Context, item *Item) error {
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
	return a.update(ctx, item)
}

func (a *Applier) update(ctx context.Context, item *Item) error {
	change, err := a.patchFor(item)
	if err != nil {
		return err
	}
	if change == nil {
		// If the chart has changed the object and the cluster already has the change, then this operation wrote it: either before
		// it was resumed, or with a request whose reply was lost.
		item.Written = item.Written || !reflect.DeepEqual(item.lastOriginal(), item.Body)
		return nil
	}
	updated, err := a.Client.Patch(ctx, item.Ref, change.patchType, change.body, kube.WriteOptions{Validation: a.Validation})
	if a.ReplaceIfInvalid && kdu.Is(err, kdu.InvalidObject) {
		// A manual edit can make the patched object invalid. For example, the patch would add the chart's port beside a port that
		// was renumbered, and both would have the same name.
		a.Warn(item.String() + " is replaced instead of patched, because an edit of the live object conflicts with the release's manifest")
		updated, err = a.Client.Update(ctx, item.Ref, a.replacement(item), kube.WriteOptions{})
	}
	if err := item.recordWrite("update", updated, err); err != nil {
		return a.recreate(ctx, item, err)
	}
	return nil
}

// replacement returns the desired object with the parts of the live object that others own: the metadata, and the replica count
// if the chart sets none.
func (a *Applier) replacement(item *Item) *kube.Object {
	desired, live := a.Owner.WithOwnership(item.Body), item.Live.DeepCopy()
	live.SetLabels(labels.Merge(live.GetLabels(), desired.GetLabels()))
	live.SetAnnotations(labels.Merge(live.GetAnnotations(), desired.GetAnnotations()))
	desired.Object["metadata"] = live.Object["metadata"]
	spec, _ := desired.Object["spec"].(fields)
	liveReplicas, found, _ := unstructured.NestedInt64(live.Object, "spec", "replicas")
	if found && spec != nil && spec["replicas"] == nil {
		spec["replicas"] = liveReplicas
	}
	return desired
}

// patchFor returns the patch for an item whose live object exists, or nil if no write is needed.
func (a *Applier) patchFor(item *Item) (*patch, error) {
	originals := make([]*kube.Object, len(item.Originals))
	for i, original := range item.Originals {
		originals[i] = a.Owner.WithOwnership(original)
	}
	change, err := newPatch(originals, a.Owner.WithOwnership(item.Body), item.Live)
	if err != nil {
		return nil, item.wrapError("update", err)
	}
	return change, nil
}

func (a *Applier) create(ctx context.Context, item *Item, body *kube.Object) error {
	created, err := a.Client.Create(ctx, item.Ref, withoutResourceVersion(body), kube.WriteOptions{Validation: a.Validation})
	return item.recordWrite("create", created, err)
}

// withoutResourceVersion returns a copy that the API server can create. A template that was made from the output of
// `kubectl get` has a resource version, which Helm drops too.
func withoutResourceVersion(object *kube.Object) *kube.Object {
	object = object.DeepCopy()
	object.SetResourceVersion("")
	return object
}

// recordWrite updates Written and Live from the outcome of a write, and returns the write's error with the item's name.
func (i *Item) recordWrite(verb string, reply *kube.Object, err error) error {
	i.Written = i.Written || !kube.IsRefusal(err)
	if err != nil {
		return i.wrapError(verb, err)
	}
	i.Live = reply
	return nil
}

// CreateIfAbsent creates the items without ownership metadata, as Helm creates hooks and CRDs. If an object already exists,
// perhaps from a create whose reply was lost, it is read instead.
func (a *Applier) CreateIfAbsent(ctx context.Context, items []*Item) error {
	return a.forEachByKind(ctx, items, func(ctx context.Context, item *Item) error {
		err := a.create(ctx, item, item.Body)
		if apierrors.IsAlreadyExists(err) {
			return a.readAgain(ctx, item)
		}
		return err
	})
}

// CreateAndWaitForCRDs calls CreateIfAbsent, and then waits until the CRDs among the items are established.
func (a *Applier) CreateAndWaitForCRDs(ctx context.Context, items []*Item) error {
	if err := a.CreateIfAbsent(ctx, items); err != nil {
		return err
	}
	crds := slices.DeleteFunc(slices.Clone(items), func(item *Item) bool { return !item.Is(kube.CRDs) })
	return a.Wait(ctx, health.Ready, crds...)
}
