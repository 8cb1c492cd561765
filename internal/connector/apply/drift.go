package apply

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// Difference is a field that the live object lacks, or has otherwise than the chart wrote it.
type Difference struct {
	Path         string
	Wanted, Live any
}

// Drift returns how an item's live object, which must exist, differs from its body. What others have
// added to it and what the server has respelt are no difference.
func (o Owner) Drift(item *Item) []Difference {
	return differences(o.WithOwnership(item.Body), item.Live)
}

func differences(wanted, live *kube.Object) []Difference {
	wanted = inLiveTerms(wanted, wanted)
	delete(wanted.Object, "status")
	var c comparison
	spelt := wanted.Object
	var lists strategicpatch.LookupPatchMeta
	if typed, err := scheme.Scheme.New(wanted.GroupVersionKind()); err == nil && runtime.DefaultUnstructuredConverter.FromUnstructured(wanted.Object, typed) == nil {
		if respelt, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err == nil {
			spelt = respelt
			lists, _ = strategicpatch.NewPatchMetaFromStruct(typed)
		}
	}
	c.maps("", live.Object, wanted.Object, spelt, lists)
	return c
}

// filledLists are filled in by the server if they are empty.
var filledLists = map[string]bool{"policyTypes": true, "ipFamilies": true, "clusterIPs": true}

// comparison collects differences. Its methods take a live value, the one that the chart wrote, that
// one as the server would store it (nil if it would leave it out), and how the lists in it merge.
type comparison []Difference

func (c *comparison) note(path string, live, wanted any) {
	*c = append(*c, Difference{Path: strings.TrimPrefix(path, "."), Wanted: wanted, Live: live})
}

func (c *comparison) maps(path string, live, written, spelt fields, lists strategicpatch.LookupPatchMeta) {
	for _, key := range slices.Sorted(maps.Keys(written)) {
		var inner strategicpatch.LookupPatchMeta
		var meta strategicpatch.PatchMeta
		items, isList := written[key].([]any)
		switch {
		case lists != nil && isList:
			inner, meta, _ = lists.LookupPatchMetadataForSlice(key)
		case lists != nil:
			inner, _, _ = lists.LookupPatchMetadataForStruct(key)
		}
		at := path + "." + strings.ReplaceAll(key, ".", `\.`)
		if !isList {
			c.value(at, live[key], written[key], spelt[key], inner)
			continue
		}
		liveItems, _ := live[key].([]any)
		speltItems, _ := spelt[key].([]any)
		// Admission adds to these two, though they do not merge.
		open := slices.Contains(meta.GetPatchStrategies(), "merge") || key == "tolerations" || key == "imagePullSecrets"
		switch {
		case len(speltItems) != len(items):
		case len(items) == 0 && (filledLists[key] || key == "rules" && written["aggregationRule"] != nil):
		case open:
			c.openList(at, liveItems, items, speltItems, inner, meta.GetPatchMergeKey())
		case len(liveItems) != len(items):
			c.note(at, live[key], items)
		default:
			for i := range items {
				c.value(fmt.Sprintf("%s[%d]", at, i), liveItems[i], items[i], speltItems[i], inner)
			}
		}
	}
}

// openList compares a list to which others may add. Without a key, an item is known by its content.
func (c *comparison) openList(path string, live, written, spelt []any, lists strategicpatch.LookupPatchMeta, key string) {
	for i, item := range written {
		at := fmt.Sprintf("%s[%d]", path, i)
		keyed, _ := spelt[i].(fields)
		if key != "" {
			at = fmt.Sprintf("%s[%s=%v]", path, key, keyed[key])
		}
		// A port's number is its key, and may come twice.
		var nearest *comparison
		for _, candidate := range live {
			if other, _ := candidate.(fields); key != "" && !reflect.DeepEqual(other[key], keyed[key]) {
				continue
			}
			var found comparison
			found.value(at, candidate, item, spelt[i], lists)
			if len(found) == 0 || key != "" && (nearest == nil || len(found) < len(*nearest)) {
				nearest = &found
			}
		}
		if nearest == nil {
			c.note(at, nil, item)
		} else {
			*c = append(*c, *nearest...)
		}
	}
}

func (c *comparison) value(path string, live, written, spelt any, lists strategicpatch.LookupPatchMeta) {
	inner, isMap := written.(fields)
	switch {
	case written == nil, path == ".spec.sessionAffinityConfig" && live == nil:
	case isMap:
		liveFields, _ := live.(fields)
		speltFields, _ := spelt.(fields)
		before := len(*c)
		// An empty one may still say something, as `emptyDir: {}` does.
		if c.maps(path, liveFields, inner, speltFields, lists); len(*c) == before && live == nil && speltFields != nil && lists != nil {
			c.note(path, nil, written)
		}
	case strings.HasSuffix(path, ".targetPort") && spelt == int64(0):
	case spelt == nil:
		// An empty value leaves the field to a default. But no switch is on by default, and no variable set.
		if live == true || live != nil && strings.HasSuffix(path, "].value") {
			c.note(path, live, written)
		}
	case live == nil && reflect.ValueOf(spelt).IsZero() && lists == nil && !strings.HasPrefix(path, ".data.") && !strings.HasPrefix(path, ".metadata."):
		// The server may have a type that leaves it out, which this client does not know.
	case !reflect.DeepEqual(live, spelt):
		c.note(path, live, spelt)
	}
}
