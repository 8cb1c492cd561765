package apply

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// Difference is a field of the chart's object that the live object lacks or has with another value.
type Difference struct {
	Path          string
	Desired, Live any
}

// Drift returns how an item's live object, which must exist, differs from the chart's. Fields that others have added, and
// values that the API server has normalized or defaulted, are not drift.
func (o Owner) Drift(item *Item) []Difference { return drift(o.WithOwnership(item.Body), item.Live) }

func drift(desired, live *kube.Object) []Difference {
	return differences(comparer{ignoreServerChanges: true}, desired, live)
}

func differences(c comparer, desired, live *kube.Object) []Difference {
	desired = comparableCopy(desired, desired.GetAPIVersion())
	// A malformed status must not keep the rest from being normalized.
	delete(desired.Object, "status")
	normalized, schema := normalizeIfPossible(desired)
	return c.compareObjects(desired.Object, normalized, live.Object, schema)
}

// normalizeIfPossible returns a custom resource, or an object that does not fit its Go type, unchanged and without a schema.
func normalizeIfPossible(object *kube.Object) (fields, strategicpatch.LookupPatchMeta) {
	typed := newTyped(object)
	if typed == nil {
		return object.Object, nil
	}
	const refuseUnknownFields = false
	normalized, err := normalize(object, typed, refuseUnknownFields)
	if err != nil {
		return object.Object, nil
	}
	return normalized, schemaOf(typed)
}

// The rules below recognize what the API server, admission and controllers do to an object by themselves.

// isSharedList reports whether others may add items to a list. That is true of the lists that a strategic merge patch merges,
// and of two more to which admission adds.
func isSharedList(n node) bool {
	return isMergedList(n) || n.name == "tolerations" || n.name == "imagePullSecrets"
}

// isDefaultedList reports whether the cluster fills a list in when the chart leaves it empty.
func isDefaultedList(n node) bool {
	switch n.name {
	case "policyTypes", "ipFamilies", "clusterIPs":
		return true
	case "rules":
		return n.parent["aggregationRule"] != nil
	default:
		return false
	}
}

// isDroppedSessionAffinity recognizes a Service's sessionAffinityConfig, which the API server drops unless affinity is on.
func isDroppedSessionAffinity(n node) bool {
	_, isList := n.desired.([]any)
	return n.path == ".spec.sessionAffinityConfig" && n.live == nil && !isList
}

// isDefaultedOrOmitted reports whether a live value may differ only because the desired value is empty or zero.
func isDefaultedOrOmitted(n node) bool {
	// A targetPort of 0 defaults to the port.
	if strings.HasSuffix(n.path, ".targetPort") && n.normalized == int64(0) {
		return true
	}
	// An empty value leaves the field to its default. But no boolean defaults to true, and no environment variable has a default.
	if n.normalized == nil {
		isSetVariable := n.live != nil && strings.HasSuffix(n.path, "].value")
		return n.live != true && !isSetVariable
	}
	// The server may have a Go type that omits the zero value, even if this client does not know the type. The entries of data
	// and of metadata are never omitted.
	neverOmitted := strings.HasPrefix(n.path, ".data.") || strings.HasPrefix(n.path, ".metadata.")
	return n.live == nil && n.schema == nil && !neverOmitted && reflect.ValueOf(n.normalized).IsZero()
}

// isCanonicalForm reports whether a custom resource has a quantity or a duration in the form in which Go writes it. A webhook
// that decodes and encodes the resource turns 0.5 into 500m, and 60s into 1m0s.
func isCanonicalForm(n node) bool {
	if n.schema != nil {
		return false
	}
	desired, live := fmt.Sprint(n.desired), fmt.Sprint(n.live)
	// Parsing a quantity with a huge exponent takes very long.
	if len(desired) > maxQuantityLength || strings.ContainsAny(desired, "eE") {
		return false
	}
	if quantity, err := resource.ParseQuantity(desired); err == nil && quantity.String() == live {
		return true
	}
	duration, err := time.ParseDuration(desired)
	return err == nil && duration.String() == live
}

const maxQuantityLength = 32
