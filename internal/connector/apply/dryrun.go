package apply

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// DryRun sends an Applier's writes as server-side dry runs: the API server checks them and stores nothing.
type DryRun struct {
	*Applier
	// Served is what the cluster serves now, without the CRDs that the chart would create.
	Served *kube.APIs
	// OutdatedCRDs are the CRDs that a real run would update first.
	OutdatedCRDs []*Item
	// IgnoreForbidden reports an object as unchecked, instead of failing, if the credentials may not create it.
	IgnoreForbidden bool
	// IgnoreAllocatedPorts does the same for a Service whose node port is in use.
	IgnoreAllocatedPorts bool

	// Apply sets these. changedCRDs are the CRDs among its items that would be updated, and takesPorts has the Services that would
	// get a node port or an address from another Service of the release.
	changedCRDs []*Item
	takesPorts  map[*Item]bool
}

// DryRunResult is the change that a write would make to one object.
type DryRunResult struct {
	*Item
	// Before is nil for a create. Both are nil if there would be no write.
	Before, After *kube.Object
	// Recreate is set if the object would be deleted and created again.
	Recreate bool
	// Unchecked says why the API server could not check the write in full. It is empty if the server could.
	Unchecked string
}

// Create checks that each item is valid as a new object, whether or not an object with its name exists.
func (d DryRun) Create(ctx context.Context, items []*Item) ([]DryRunResult, error) {
	return d.checkAll(ctx, items, d.checkCreate)
}

// Apply is the dry run of Applier.Apply.
func (d DryRun) Apply(ctx context.Context, items, obsolete []*Item) ([]DryRunResult, error) {
	d.takesPorts = map[*Item]bool{}
	for _, item := range items {
		if item.Is(kube.CRDs) && item.Live != nil && item.Outdated() {
			d.changedCRDs = append(d.changedCRDs, item)
		}
		if item.Is(kube.Services) {
			fromObsolete := slices.ContainsFunc(obsolete, func(old *Item) bool { return len(contested(old, []*Item{item})) > 0 })
			d.takesPorts[item] = fromObsolete || holderFor(item, items) != nil
		}
	}
	return d.checkAll(ctx, items, func(ctx context.Context, result *DryRunResult) error {
		if item := result.Item; d.movesToNewVersion(item) {
			*result = item.UncheckedUpdate(false)
			result.Unchecked = d.skipReason(item)
			return nil
		}
		return d.retryOnConflict(ctx, result.Item, func(ctx context.Context, item *Item) error {
			if item.Live == nil || item.Live.GetDeletionTimestamp() != nil {
				return d.checkCreate(ctx, result)
			}
			return d.checkUpdate(ctx, result)
		})
	})
}

// movesToNewVersion reports whether the release has the item's object, which cannot be read in the item's API version yet.
func (d DryRun) movesToNewVersion(item *Item) bool {
	_, served := d.Served.Find(item.Resource.GroupVersionKind)
	return item.Reclaimable && !served && len(d.Served.Versions(item.Resource.GroupKind())) > 0
}

// UpdateCRDs is the dry run of Applier.UpdateCRDs, for OutdatedCRDs.
func (d DryRun) UpdateCRDs(ctx context.Context) ([]DryRunResult, error) {
	return d.checkAll(ctx, d.OutdatedCRDs, func(ctx context.Context, result *DryRunResult) error {
		updated, err := d.Client.Update(ctx, result.Ref, updatedCRD(result.Item), kube.WriteOptions{DryRun: true})
		result.Before, result.After = result.Live, updated
		if err != nil {
			return result.wrapError("update", err)
		}
		return nil
	})
}

// checkAll lets check fill in a result for each item. A dry run changes nothing, so all kinds are checked concurrently.
func (d DryRun) checkAll(ctx context.Context, items []*Item, check func(context.Context, *DryRunResult) error) ([]DryRunResult, error) {
	results := make([]DryRunResult, len(items))
	err := d.forEach(ctx, items, func(ctx context.Context, i int) error {
		result := &results[i]
		result.Item = items[i]
		err := check(ctx, result)
		if result.Unchecked != "" {
			d.Warn(items[i].String() + " was not checked in full: " + result.Unchecked)
		}
		return err
	})
	return results, err
}

// skipReason says why the API server cannot check an item yet. It returns "" if the server can.
func (d DryRun) skipReason(item *Item) string {
	if item.isDefinedByAny(d.OutdatedCRDs) || item.isDefinedByAny(d.changedCRDs) {
		return "its CRD is not updated yet"
	}
	if _, served := d.Served.Find(item.Resource.GroupVersionKind); !served {
		return "its CRD is not installed yet"
	}
	return ""
}

// isAlreadyAllocated reports whether a Service was refused because its node port or its IP address is in use.
func isAlreadyAllocated(err error) bool {
	return apierrors.IsInvalid(err) && strings.Contains(err.Error(), "already allocated")
}

// missingDependency matches admission's refusal of an object that needs another, such as a pod without its service account.
var missingDependency = regexp.MustCompile(`not found|no PriorityClass`)

func (d DryRun) checkCreate(ctx context.Context, result *DryRunResult) error {
	result.After = result.Body
	result.Unchecked = d.skipReason(result.Item)
	if result.Unchecked != "" {
		return nil
	}
	ref, body := result.Ref, withoutResourceVersion(result.Body)
	options := kube.WriteOptions{Validation: d.Validation, DryRun: true}
	created, err := d.Client.Create(ctx, ref, body, options)
	if err == nil {
		d.warnIfNotStored(result.Item, body, created)
	}
	namespaceMissing := kdu.Is(err, kdu.NamespaceNotFound)
	if namespaceMissing {
		// Validation is the same in every namespace, so use the kubeconfig's.
		ref.Namespace = d.Client.Config().Namespace
		body.SetNamespace(ref.Namespace)
		_, err = d.Client.Create(ctx, ref, body, options)
		d.Warn(fmt.Sprintf("the namespace %[1]s does not exist yet, so its objects were checked in the namespace %[2]s, "+
			"without the quotas and policies of %[1]s", result.Namespace, ref.Namespace))
	}
	if err == nil || apierrors.IsAlreadyExists(err) {
		return nil
	}
	if d.isInconclusive(result.Item, err, namespaceMissing) {
		result.Unchecked = err.Error()
		return nil
	}
	return result.wrapError("create", err)
}

// isInconclusive reports whether a real create might succeed although its dry run failed with err.
func (d DryRun) isInconclusive(item *Item, err error, namespaceMissing bool) bool {
	switch {
	case isAlreadyAllocated(err):
		return d.IgnoreAllocatedPorts || d.takesPorts[item] || item.Live != nil
	case apierrors.IsForbidden(err):
		return d.IgnoreForbidden || namespaceMissing || missingDependency.MatchString(err.Error())
	default:
		return apierrors.IsNotFound(err)
	}
}

func (d DryRun) checkUpdate(ctx context.Context, result *DryRunResult) error {
	item := result.Item
	change := d.patchFor(item)
	if !d.needsUpdate(item, change) {
		return nil
	}
	if reason := d.skipReason(item); reason != "" {
		*result = item.UncheckedUpdate(false)
		result.Unchecked = reason
		return nil
	}
	patched, err := d.sendUpdate(ctx, item, change, kube.WriteOptions{Validation: d.Validation, DryRun: true})
	if err == nil && d.Replace && sameContent(item.Live, patched) {
		return nil
	}
	if err == nil {
		d.warnOfReply(item, item.Live, patched)
		*result = DryRunResult{Item: item, Before: item.Live, After: patched}
		return nil
	}
	if isAlreadyAllocated(err) && d.takesPorts[item] && !kdu.Is(err, kdu.ImmutableField) {
		*result = item.UncheckedUpdate(false)
		result.Unchecked = "another Service of the release has not given up its node port yet"
		return nil
	}
	*result = DryRunResult{Item: item}
	if err := d.checkRecreatable(ctx, item, item.wrapError("update", err)); err != nil {
		return err
	}
	d.warnOfRecreation(item)
	*result = item.UncheckedUpdate(true)
	return nil
}

// UncheckedUpdate returns the result of an update for which the API server has returned no object. The result compares the
// chart's new object with the chart's previous one, or with the live object if there is no previous one.
func (i *Item) UncheckedUpdate(recreate bool) DryRunResult {
	result := DryRunResult{Item: i, Before: i.Live, After: i.Body, Recreate: recreate}
	if original := i.lastOriginal(); original != nil {
		result.Before = original
	}
	return result
}
