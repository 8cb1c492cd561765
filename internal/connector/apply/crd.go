package apply

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// schemaTimeout is how long the API server gets to start using a CRD's new schema.
const schemaTimeout = 5 * time.Second

// ReadCRDs reads the live CRDs. Unless they are required, it is no error if the credentials may not read them: they are then
// left as absent.
func ReadCRDs(ctx context.Context, client *kube.Client, items []*Item, required bool) error {
	err := Read(ctx, client, items)
	if err != nil && (required || !kdu.Is(err, kdu.ClusterForbidden)) {
		return fmt.Errorf("compare the chart's CRDs with the cluster's: %w", err)
	}
	return nil
}

// Outdated reports whether a live CRD lacks a part of the chart's spec, or has other versions or schemas.
func (i *Item) Outdated() bool {
	extract := func(object *kube.Object, path ...string) *kube.Object {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		return &kube.Object{Object: fields{"spec": value}}
	}
	if len(drift(extract(i.Body, "spec"), extract(i.Live, "spec"))) > 0 {
		return true
	}
	// Comparing in the other direction finds what the chart has removed from a schema.
	return len(drift(extract(i.Live, "spec", "versions"), extract(i.Body, "spec", "versions"))) > 0
}

// Defines reports whether the item is the CRD of the other item's kind.
func (i *Item) Defines(other *Item) bool {
	return i.Is(kube.CRDs) && i.Name == other.Resource.Plural+"."+other.Resource.Group
}

func (i *Item) isDefinedByAny(crds []*Item) bool {
	return slices.ContainsFunc(crds, func(crd *Item) bool { return crd.Defines(i) })
}

// CheckCRDUpdate refuses to change another release's CRD, and to drop a version in which objects are stored.
func (a *Applier) CheckCRDUpdate(item *Item) error {
	if OwnerOf(item.Live) != (Owner{}) {
		if err := a.CheckOwnership(item); err != nil {
			return err
		}
	}
	versions, _, _ := unstructured.NestedSlice(item.Body.Object, "spec", "versions")
	storedVersions, _, _ := unstructured.NestedStringSlice(item.Live.Object, "status", "storedVersions")
	for _, stored := range storedVersions {
		if !slices.ContainsFunc(versions, func(version any) bool { return fieldOf(version, "name") == stored }) {
			return kdu.Errorf(kdu.ObjectRefused, "%s (%s) would drop the stored version %s: "+
				"first migrate that version's objects, and remove the version from status.storedVersions", item, item.Source, stored)
		}
	}
	return nil
}

// UpdateCRDs updates the live CRDs to the chart's definitions.
func (a *Applier) UpdateCRDs(ctx context.Context, items []*Item) error {
	return a.forEachByKind(ctx, items, func(ctx context.Context, item *Item) error {
		if err := a.retryOnConflict(ctx, item, a.updateCRD); err != nil {
			return err
		}
		return a.moveFields(ctx, item, item.Body)
	})
}

func (a *Applier) updateCRD(ctx context.Context, item *Item) error {
	if item.Live == nil {
		return a.create(ctx, item, item.Body)
	}
	updated, err := a.Client.Update(ctx, item.Ref, updatedCRD(item), kube.WriteOptions{})
	return item.recordWrite("update", updated, err)
}

// updatedCRD returns the live CRD with the chart's spec, labels and annotations. The live conversion settings stay unless the
// chart turns conversion off, because an operator may have set up a webhook there.
func updatedCRD(item *Item) *kube.Object {
	updated, desired := item.Live.DeepCopy(), item.Body.DeepCopy()
	spec, _ := desired.Object["spec"].(fields)
	desiredConversion, _ := spec["conversion"].(fields)
	liveConversion, _, _ := unstructured.NestedMap(updated.Object, "spec", "conversion")
	if spec != nil && liveConversion != nil && desiredConversion["strategy"] != "None" {
		spec["conversion"] = mergeMap(node{desired: desiredConversion, normalized: desiredConversion, live: liveConversion}, nil)
	}
	updated.Object["spec"] = spec
	for _, name := range []string{"labels", "annotations"} {
		entries, _, _ := unstructured.NestedNullCoercingStringMap(desired.Object, "metadata", name)
		for key, value := range entries {
			_ = unstructured.SetNestedField(updated.Object, value, "metadata", name, key)
		}
	}
	return updated
}

// waitForNewKinds waits until the API server serves the kinds that the CRDs among the written items define for the later items.
func (a *Applier) waitForNewKinds(ctx context.Context, written, later []*Item) error {
	var needed, updated []*Item
	for _, crd := range written {
		if crd.postponed != nil || !slices.ContainsFunc(later, crd.Defines) {
			continue
		}
		needed = append(needed, crd)
		if crd.Written && crd.Live.GetGeneration() > 1 {
			updated = append(updated, crd)
		}
	}
	if err := a.Wait(ctx, health.Ready, needed...); err != nil {
		return err
	}
	a.WaitForSchemas(ctx, updated, later)
	return nil
}

// WaitForSchemas waits, for at most schemaTimeout, until the API server accepts dry runs of the items whose CRDs were just
// updated. The server does not announce when it starts to use a new schema, and until then it drops the new fields.
func (a *Applier) WaitForSchemas(ctx context.Context, crds, items []*Item) {
	ctx, cancel := context.WithTimeout(ctx, schemaTimeout)
	defer cancel()
	for _, item := range items {
		if !item.isDefinedByAny(crds) {
			continue
		}
		// If the object really is invalid, the write that follows reports it.
		_ = retry.While(ctx, mayBeOldSchema, func(ctx context.Context) error {
			_, err := a.Client.Create(ctx, item.Ref, item.Body, kube.WriteOptions{Validation: kube.ValidationStrict, DryRun: true})
			return err
		})
	}
}

// mayBeOldSchema reports whether the API server may have refused an object because it still uses the CRD's old definition.
func mayBeOldSchema(err error) bool {
	versionNotServed := apierrors.IsNotFound(err) && !kdu.Is(err, kdu.NamespaceNotFound)
	return versionNotServed || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err)
}
