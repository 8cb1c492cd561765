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

// Apply creates or patches each item's object. An object that is up to date gets no write. Some writes may be left postponed.
// obsolete has the objects that will be pruned: a Service among them is deleted early if an item needs its node port.
func (a *Applier) Apply(ctx context.Context, items, obsolete []*Item) error {
	later := items
	for sameKind := range byKind(items) {
		later = later[len(sameKind):]
		var err error
		if sameKind[0].Resource.Kind == kube.Services.Kind {
			err = a.applyServices(ctx, sameKind, obsolete)
		} else {
			err = a.attempt(ctx, sameKind, (*Applier).applyOne)
		}
		if err != nil {
			return err
		}
		if sameKind[0].Is(kube.CRDs) {
			if err := a.waitForNewKinds(ctx, sameKind, later); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Applier) applyOne(ctx context.Context, item *Item) error {
	if item.ForbiddenErr != nil {
		// Restoring another object, such as a Role, may have brought the right back.
		if err := Read(ctx, a.Client, []*Item{item}); err != nil {
			return err
		}
	}
	if err := a.retryOnConflict(ctx, item, a.createOrUpdate); err != nil || !a.NeedsFieldsMoved(item) {
		return err
	}
	return a.moveFields(ctx, item, a.Owner.WithOwnership(item.Body))
}

func (a *Applier) createOrUpdate(ctx context.Context, item *Item) error {
	if err := a.CheckOwnership(item); err != nil {
		return err
	}
	if item.Live != nil && item.Live.GetDeletionTimestamp() != nil {
		if err := a.waitUntilGone(ctx, item); err != nil {
			return err
		}
	}
	if item.Live == nil {
		return a.create(ctx, item, a.Owner.WithOwnership(item.Body))
	}
	return a.update(ctx, item)
}

// waitUntilGone waits for an object that is being deleted. A finalizer must not keep an undo from the other objects.
func (a *Applier) waitUntilGone(ctx context.Context, item *Item) error {
	if a.isFirstAttempt && a.Mode.goesOn() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, firstAttemptTime)
		defer cancel()
	}
	if err := a.Wait(ctx, health.Deleted, item); err != nil {
		return err
	}
	item.Live = nil
	return nil
}

func (a *Applier) update(ctx context.Context, item *Item) error {
	change := a.patchFor(item)
	if !a.needsUpdate(item, change) {
		// If the chart has changed the object and the cluster already has the change, then this operation wrote it: either before
		// it was resumed, or with a request whose reply was lost.
		item.Written = item.Written || !reflect.DeepEqual(item.lastOriginal(), item.Body)
		return nil
	}
	updated, err := a.sendUpdate(ctx, item, change, kube.WriteOptions{Validation: a.Validation})
	if a.Mode == Heal && kdu.Is(err, kdu.InvalidObject) {
		// A manual edit can make the patched object invalid. For example, the patch would add the chart's port beside a port that
		// was renumbered, and neither would have a name.
		a.Warn(item.String() + " is replaced instead of patched, because an edit of the live object conflicts with the release's manifest")
		updated, err = a.Client.Update(ctx, item.Ref, a.replacement(item), kube.WriteOptions{})
	}
	before := item.Live
	if err := item.recordWrite("update", updated, err); err != nil {
		return a.recreate(ctx, item, err)
	}
	a.warnOfReply(item, before, updated)
	return nil
}

// warnOfReply warns of what the reply to a patch has differently from the chart, and of others' values that it has lost.
func (a *Applier) warnOfReply(item *Item, before, reply *kube.Object) {
	a.warnOfConflicts(item, before, reply)
	a.warnIfNotStored(item, a.Owner.WithOwnership(item.Body), reply)
	a.warnOfKeptAllocations(item, reply)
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

// patchFor returns the patch for an item whose live object exists. It is empty if no write is needed.
func (a *Applier) patchFor(item *Item) patch {
	originals := make([]*kube.Object, len(item.Originals))
	for i, original := range item.Originals {
		originals[i] = a.Owner.WithOwnership(original)
	}
	change := newPatch(originals, a.Owner.WithOwnership(item.Body), item.Live)
	// Drift takes a custom resource's list for one value, so a heal has to do the same.
	if a.Method == ServerSide && a.Mode != Heal && newTyped(item.Body) == nil {
		return keepingOthersItems(change, item.Live)
	}
	return change
}

func (a *Applier) create(ctx context.Context, item *Item, body *kube.Object) error {
	created, err := a.sendCreate(ctx, item, body)
	if err := item.recordWrite("create", created, err); err != nil {
		return err
	}
	a.warnIfNotStored(item, body, created)
	return nil
}

func (a *Applier) sendCreate(ctx context.Context, item *Item, body *kube.Object) (*kube.Object, error) {
	options := kube.WriteOptions{Validation: a.Validation}
	canApply := a.Method == ServerSide && item.Name != "" && !item.restarted && !item.mayStoreNulls()
	// An undo runs hooks whose lists no plan has checked.
	if canApply && (a.Mode != Undo || len(item.repeatedKeys()) == 0) {
		return a.sendApply(ctx, item, appliable(body), nil, options)
	}
	return a.Client.Create(ctx, item.Ref, withoutResourceVersion(body), options)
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
	i.Written = i.Written || mayHaveTakenEffect(err)
	if err != nil {
		return i.wrapError(verb, err)
	}
	i.Live = reply
	return nil
}

func mayHaveTakenEffect(err error) bool {
	return !kube.IsRefusal(err) && !kube.IsWebhookFailure(err) && !kdu.Is(err, kdu.ImmutableField) && !kdu.Is(err, kdu.FieldConflict)
}

// CreateIfAbsent creates the items without ownership metadata, as Helm creates hooks and CRDs. If an object already exists,
// perhaps from a create whose reply was lost, it is read instead.
func (a *Applier) CreateIfAbsent(ctx context.Context, items []*Item) error {
	return a.forEachByKind(ctx, items, func(ctx context.Context, item *Item) error {
		err := a.create(ctx, item, item.Body)
		// An apply reports an existing object as a conflict.
		if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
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
