package apply

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// schemaPatience is how long an API server gets to take up a CRD's new schema.
const schemaPatience = 5 * time.Second

// Outdated reports whether a live CRD lacks something of the chart's, or has other versions or schemas.
func (i *Item) Outdated() bool {
	part := func(object *kube.Object, path ...string) *kube.Object {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		return &kube.Object{Object: fields{"spec": value}}
	}
	return len(differences(part(i.Body, "spec"), part(i.Live, "spec"))) > 0 ||
		len(differences(part(i.Live, "spec", "versions"), part(i.Body, "spec", "versions"))) > 0
}

// CheckCRDUpdate refuses to change another release's CRD, and to drop a version in which objects are stored.
func (a *Applier) CheckCRDUpdate(item *Item) error {
	if OwnerOf(item.Live) != (Owner{}) {
		if err := a.CheckOwnership(item); err != nil {
			return err
		}
	}
	versions, _, _ := unstructured.NestedSlice(item.Body.Object, "spec", "versions")
	stored, _, _ := unstructured.NestedStringSlice(item.Live.Object, "status", "storedVersions")
	for _, name := range stored {
		if !slices.ContainsFunc(versions, func(version any) bool {
			declared, _ := version.(fields)
			return declared["name"] == name
		}) {
			return kdu.Errorf(kdu.ObjectRefused, "%s (%s) would drop the stored version %s: migrate its objects, and take it out of status.storedVersions first",
				item, item.Source, name)
		}
	}
	return nil
}

// crdUpdate returns the live CRD with the chart's spec and metadata. A conversion webhook stays, as
// its operator may have set it up.
func crdUpdate(item *Item) *kube.Object {
	updated, wanted := item.Live.DeepCopy(), item.Body.DeepCopy()
	spec, _ := wanted.Object["spec"].(fields)
	if conversion, _, _ := unstructured.NestedMap(updated.Object, "spec", "conversion"); conversion != nil && spec != nil {
		if own, _ := spec["conversion"].(fields); own["strategy"] != "None" {
			spec["conversion"] = union([]fields{conversion, own}, nil)
		}
	}
	updated.Object["spec"] = spec
	for _, name := range []string{"labels", "annotations"} {
		own, _, _ := unstructured.NestedNullCoercingStringMap(wanted.Object, "metadata", name)
		for key, value := range own {
			_ = unstructured.SetNestedField(updated.Object, value, "metadata", name, key)
		}
	}
	return updated
}

// UpdateCRDs gives the live CRDs the chart's definitions.
func (a *Applier) UpdateCRDs(ctx context.Context, items []*Item) error {
	return a.byKind(ctx, items, func(ctx context.Context, item *Item) error {
		return a.outrace(ctx, item, func(ctx context.Context, item *Item) error {
			if item.Live == nil {
				return a.create(ctx, item, item.Body)
			}
			updated, err := a.Client.Update(ctx, item.Ref, crdUpdate(item), kube.WriteOptions{})
			return item.wrote("update", updated, err)
		})
	})
}

// Defines reports whether the item is the CRD of another.
func (i *Item) Defines(other *Item) bool {
	return i.Is(kube.CRDs) && i.Name == other.Resource.Plural+"."+other.Resource.Group
}

// WaitForSchemas waits a little until the server accepts the objects of CRDs that were just updated.
// Nothing tells when it has taken up a schema, and until then it drops the new fields.
func (a *Applier) WaitForSchemas(ctx context.Context, crds, items []*Item) {
	ctx, cancel := context.WithTimeout(ctx, schemaPatience)
	defer cancel()
	for _, item := range items {
		for failures := 1; slices.ContainsFunc(crds, func(crd *Item) bool { return crd.Defines(item) }); failures++ {
			_, err := a.Client.Create(ctx, item.Ref, item.Body, kube.WriteOptions{Validation: kube.ValidationStrict, DryRun: true})
			unknown := apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err) && !kdu.Is(err, kdu.NamespaceNotFound)
			if !unknown || !retry.Sleep(ctx, retry.Backoff(failures)) {
				break
			}
		}
	}
}

// ReadCRDs reads those that the credentials may. The others are left absent.
func ReadCRDs(ctx context.Context, client *kube.Client, items []*Item, needed bool) error {
	if err := Read(ctx, client, items); err != nil && (needed || !kdu.Is(err, kdu.ClusterForbidden)) {
		return fmt.Errorf("compare the chart's CRDs: %w", err)
	}
	return nil
}
