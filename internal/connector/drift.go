package connector

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	maxDriftFields = 100
	maxDriftBytes  = 4 << 10
)

// drift returns what a heal would put back.
func (r *Release) drift(ctx context.Context, seen sighting, reveal bool) (all []*kdumgrv1.Drift, err error) {
	var items []*apply.Item
	for _, item := range seen.items {
		if due := seen.due[item.ID()]; due.Body != nil && item.ForbiddenErr == nil && !expired(item) {
			items = append(items, &apply.Item{Object: due, Live: item.Live})
		}
	}
	if err := apply.KeepAutoscaledReplicas(ctx, seen.reader, items); err != nil {
		return nil, err
	}
	for _, document := range seen.unserved {
		items = append(items, &apply.Item{})
		items[len(items)-1].Ref = document.UnresolvedRef()
	}
	for _, item := range items {
		drift := &kdumgrv1.Drift{
			ApiVersion: item.Resource.GroupVersion().String(), Kind: item.Resource.Kind, Namespace: item.Namespace, Name: item.Name, Missing: item.Live == nil,
		}
		if item.Live != nil {
			differences := r.owner().Drift(item)
			for _, difference := range differences[:min(len(differences), maxDriftFields)] {
				drift.Fields = append(drift.Fields, r.describeDrift(item, difference, reveal))
			}
		}
		if drift.GetMissing() || len(drift.GetFields()) > 0 {
			all = append(all, drift)
		}
	}
	return all, nil
}

// describeDrift masks a secret's live value with it: that may be the next password.
func (r *Release) describeDrift(item *apply.Item, difference apply.Difference, reveal bool) *kdumgrv1.FieldDrift {
	texts := make([]string, 2)
	for i, value := range []any{difference.Wanted, difference.Live} {
		if value != nil {
			// It was read from JSON.
			text, _ := json.Marshal(value)
			texts[i] = string(text)
		}
	}
	secret := item.Is(kube.Secrets) && strings.HasPrefix(difference.Path, "data") ||
		slices.ContainsFunc([]any{difference.Wanted, difference.Live}, r.masker.Hides)
	for i, text := range texts {
		if texts[i] = kdu.Shorten(text, maxDriftBytes); secret && !reveal && text != "" {
			texts[i] = `"` + kdu.Mask + `"`
		}
	}
	return &kdumgrv1.FieldDrift{Path: difference.Path, Wanted: texts[0], Live: texts[1]}
}
