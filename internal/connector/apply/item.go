package apply

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// ResourcePolicyAnnotation is the annotation with which a chart asks Helm not to delete an object.
const ResourcePolicyAnnotation = "helm.sh/resource-policy"

// Item is one object to apply or to delete. Its Body is the desired object, as the chart rendered it.
type Item struct {
	manifest.Object
	// Originals has the object as it is in the last deployed revision and in each later revision, oldest first.
	Originals []*kube.Object
	// Reclaimable is set if the deployed revision has the object. The object then belongs to the release even if somebody has
	// removed its ownership annotations.
	Reclaimable bool
	// Live is the object as last read or written, or nil if the cluster does not have it.
	Live *kube.Object
	// Written is set if a write to the object has, or may have, taken effect.
	Written bool
	// ForbiddenErr is set if ReadIgnoringForbidden was not allowed to read the object.
	ForbiddenErr error

	// autoscaled is set if the object keeps its live replica count.
	autoscaled bool
	// chartHasNoCount is set if the object is autoscaled, and the chart leaves the replica count out.
	chartHasNoCount bool
	// overridesAutoscaler is set if the chart's replica count is meant to take the place of an autoscaler's.
	overridesAutoscaler bool
	// restarted is set if Body has a restart annotation that the chart does not have.
	restarted bool
	// applied is set once Body has been written by a server-side apply.
	applied bool
	// postponed is set if a write has failed, and is to be tried again.
	postponed *postponedWrite
	// warnedFields has the paths of the fields about which there has been a warning.
	warnedFields []string
}

// Items returns an item for each object.
func Items(objects []manifest.Object) []*Item {
	items := make([]*Item, len(objects))
	for i, object := range objects {
		items[i] = &Item{Object: object}
	}
	return items
}

// State returns the item in the form that the health package evaluates.
func (i *Item) State() health.ObjectState {
	if i.Live == nil {
		return health.ObjectState{Ref: i.Ref, Object: i.Body, Gone: true}
	}
	return health.ObjectState{Ref: i.Ref, Object: i.Live}
}

// Expired reports whether the object is absent and is expected to be, like a Job after its ttlSecondsAfterFinished.
func (i *Item) Expired() bool {
	return i.Live == nil && health.Ready(i.State(), health.FindNothing).Ready()
}

// lastOriginal returns the object as the newest earlier revision has it, or nil if the object is new.
func (i *Item) lastOriginal() *kube.Object {
	if len(i.Originals) == 0 {
		return nil
	}
	return i.Originals[len(i.Originals)-1]
}

// DiffersFromOriginals reports whether any of the earlier revisions has the object in another form.
func (i *Item) DiffersFromOriginals() bool {
	return slices.ContainsFunc(i.Originals, func(original *kube.Object) bool { return !reflect.DeepEqual(original, i.Body) })
}

// HoldsData reports whether deleting the live object may lose data, or other people's objects.
func (i *Item) HoldsData() bool {
	isBound := i.Live != nil && fieldOf(i.Live.Object["status"], "phase") == "Bound"
	return isBound && (i.Is(kube.Claims) || i.Is(kube.Volumes)) || i.Is(kube.CRDs) || i.Is(kube.Namespaces)
}

// wrapError adds the verb that failed, the object and the object's template to an error.
func (i *Item) wrapError(verb string, err error) error {
	return fmt.Errorf("%s %s (%s): %w", verb, i, i.Source, err)
}

// Read reads the live objects of all the items concurrently.
func Read(ctx context.Context, client *kube.Client, items []*Item) error {
	const ignoreForbidden = false
	return read(ctx, NewBatch(client, items), items, ignoreForbidden)
}

// NewBatch returns a reader that expects a read of each item.
func NewBatch(client *kube.Client, items []*Item) *kube.Batch {
	batch := client.NewBatch()
	batch.Expect(Queries(items)...)
	return batch
}

// Queries returns the query for each item's object.
func Queries(items []*Item) []kube.Query {
	queries := make([]kube.Query, len(items))
	for i, item := range items {
		queries[i] = item.Query()
	}
	return queries
}

// ReadIgnoringForbidden is like Read, but sets ForbiddenErr instead of failing if the credentials may not read an object.
// The reader must limit the concurrency of its own requests.
func ReadIgnoringForbidden(ctx context.Context, reader kube.Reader, items []*Item) error {
	const ignoreForbidden = true
	return read(ctx, reader, items, ignoreForbidden)
}

func read(ctx context.Context, reader kube.Reader, items []*Item, ignoreForbidden bool) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, item := range items {
		group.Go(func() error {
			live, err := reader.Get(ctx, item.Ref)
			item.Live, item.ForbiddenErr = live, nil
			if ignoreForbidden && kdu.Is(err, kdu.ClusterForbidden) {
				item.ForbiddenErr = err
				return nil
			}
			return err
		})
	}
	return group.Wait()
}
