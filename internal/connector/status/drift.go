package status

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	maxDriftFields     = 100
	maxDriftValueBytes = 4 << 10
)

// findDrift returns the objects that are missing or differ from the manifest. A heal would restore them.
func findDrift(ctx context.Context, live liveState, revealSecrets bool) ([]*kdumgrv1.Drift, error) {
	var items []*apply.Item
	for _, item := range live.items {
		desired, ok := live.desired[item.ID()]
		if ok && item.ForbiddenErr == nil && !item.Expired() {
			items = append(items, &apply.Item{Object: desired, Live: item.Live})
		}
	}
	if err := apply.KeepAutoscaledReplicas(ctx, live.reader, items); err != nil {
		return nil, err
	}
	for _, document := range live.unserved {
		items = append(items, &apply.Item{Object: manifest.Object{Ref: document.UnresolvedRef()}})
	}

	var all []*kdumgrv1.Drift
	for _, item := range items {
		drift := &kdumgrv1.Drift{
			ApiVersion: item.Resource.GroupVersion().String(), Kind: item.Resource.Kind, Namespace: item.Namespace, Name: item.Name,
			Missing: item.Live == nil,
		}
		if item.Live != nil {
			differences := live.release.Owner().Drift(item)
			for _, difference := range differences[:min(len(differences), maxDriftFields)] {
				masked := !revealSecrets && isSecret(item, difference, &live.release.Masker)
				drift.Fields = append(drift.Fields, &kdumgrv1.FieldDrift{
					Path: difference.Path, Wanted: formatValue(difference.Desired, masked), Live: formatValue(difference.Live, masked),
				})
			}
		}
		if drift.GetMissing() || len(drift.GetFields()) > 0 {
			all = append(all, drift)
		}
	}
	return all, nil
}

// isSecret reports whether either side of a difference is secret. Both sides are then masked, because
// the live value of a password field may be the next password.
func isSecret(item *apply.Item, difference apply.Difference, masker *mask.Masker) bool {
	if item.Is(kube.Secrets) && strings.HasPrefix(difference.Path, "data") {
		return true
	}
	return masker.Hides(difference.Desired) || masker.Hides(difference.Live)
}

// formatValue returns a field's value as JSON, or "" for a field that is not set.
func formatValue(value any, masked bool) string {
	switch {
	case value == nil:
		return ""
	case masked:
		return `"` + kdu.Mask + `"`
	}
	// The value was decoded from JSON, so it can be encoded.
	text, _ := json.Marshal(value)
	return kdu.Shorten(string(text), maxDriftValueBytes)
}
