package apply

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// needsUpdate reports whether an item's object must be written. Only the API server can tell what a replacement changes.
func (a *Applier) needsUpdate(item *Item, change patch) bool {
	return a.Replace || len(change) > 0 || checkStaysHeadless(item) != nil
}

// sendUpdate applies, patches or replaces an item's object, and returns the reply.
func (a *Applier) sendUpdate(ctx context.Context, item *Item, change patch, options kube.WriteOptions) (*kube.Object, error) {
	if err := a.checkConflicts(item, change); err != nil {
		return nil, err
	}
	if a.canApply(item, change) {
		// After a refusal, the patch finds out which fields cannot change, and whether they may stay.
		if reply, err := a.applyToLive(ctx, item, a.desiredObject(item), change, options); !isInvalid(err) {
			return reply, err
		}
	}
	// The API server would accept a replacement that drops `clusterIP: None`, and keep the value. sendPatch refuses it.
	if !a.Replace || checkStaysHeadless(item) != nil {
		return a.sendPatch(ctx, item, change, options)
	}
	body := a.wholeObject(item)
	body.SetResourceVersion(item.Live.GetResourceVersion())
	return a.Client.Update(ctx, item.Ref, body, options)
}

// wholeObject returns the chart's object for a write that takes the live object's place. It has the live replica count if an
// autoscaler owns that count.
func (a *Applier) wholeObject(item *Item) *kube.Object {
	body := a.Owner.WithOwnership(item.Body)
	if item.autoscaled && specOf(body) != nil {
		specOf(body)["replicas"] = replicasOf(item.Live)
	}
	return body
}

// sameContent reports whether two versions of an object differ at most in the metadata that the API server sets.
func sameContent(a, b *kube.Object) bool {
	return len(diff(comparableCopy(a, a.GetAPIVersion()).Object, comparableCopy(b, a.GetAPIVersion()).Object)) == 0
}
