package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Rehearsal has the API server judge writes in dry runs.
type Rehearsal struct {
	Client *cluster.Client
	// Served is what the cluster serves now, without the CRDs that a chart would bring.
	Served     *cluster.APIs
	Validation cluster.Validation

	mu       sync.Mutex
	warnings []string
}

func (r *Rehearsal) warn(item *Item, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.warnings = append(r.warnings, item.String()+": "+text)
}

// Create checks that each item is a valid new object, whether or not one of its name exists. The
// warnings are the API server's, and say what could not be checked.
func (r *Rehearsal) Create(ctx context.Context, items []*Item) (warnings []string, err error) {
	return r.each(ctx, items, r.create)
}

func (r *Rehearsal) each(ctx context.Context, items []*Item, try func(context.Context, *Item) error) (warnings []string, err error) {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(cluster.Concurrency)
	for i, item := range items {
		group.Go(func() error {
			errs[i] = try(cluster.WithWarnings(cluster.WithDryRun(ctx), func(text string) { r.warn(item, text) }), item)
			return nil
		})
	}
	_ = group.Wait()
	return slices.Compact(slices.Sorted(slices.Values(r.warnings))), joined(errs)
}

func (r *Rehearsal) create(ctx context.Context, item *Item) error {
	if _, served := r.Served.Find(item.Resource.GroupVersionKind); !served {
		r.warn(item, "not checked, because its CRD is not installed yet")
		return nil
	}
	ref, body := item.Ref, item.Body.DeepCopy()
	body.SetResourceVersion("")
	_, err := r.Client.Create(ctx, ref, body, r.Validation)
	if kdu.Is(err, kdu.NamespaceNotFound) {
		// The object itself is judged alike in any namespace.
		ref.Namespace = r.Client.Config().Namespace
		body.SetNamespace(ref.Namespace)
		_, err = r.Client.Create(ctx, ref, body, r.Validation)
	}
	switch {
	case err == nil, apierrors.IsAlreadyExists(err):
	case apierrors.IsInvalid(err) && strings.Contains(err.Error(), "already allocated"):
		// It may be the very Service that this one is to replace.
		r.warn(item, err.Error())
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		// Admission may want what the chart has yet to create, such as a pod's service account.
		r.warn(item, "not checked in full: "+err.Error())
	default:
		return fmt.Errorf("%s (%s): %w", item, item.Source, err)
	}
	return nil
}
