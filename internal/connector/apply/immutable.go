package apply

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// irreversibleChange matches the API server's refusals to shrink a claim, and to drop a CRD's version that holds objects.
var irreversibleChange = regexp.MustCompile(`can not be less than|must (appear|remain) in spec\.versions`)

// mutableSpecFields has the fields that may change, for the kinds of which the API server only says that the spec may not.
var mutableSpecFields = map[string][]string{
	kube.StatefulSets.Kind: {
		"replicas", "ordinals", "template", "updateStrategy", "revisionHistoryLimit", "persistentVolumeClaimRetentionPolicy", "minReadySeconds",
	},
	kube.Pods.Kind: {"activeDeadlineSeconds", "tolerations", "terminationGracePeriodSeconds"},
}

// misnamedFields has the real paths of the fields that the API server's refusals call by another name.
var misnamedFields = map[string][]string{
	"spec.clusterIPs":             {"spec.clusterIP", "spec.clusterIPs"},
	"spec.attachedRequired":       {"spec.attachRequired"},
	"spec.persistentvolumesource": prefixed("spec.", fieldNames[corev1.PersistentVolumeSource]()),
	"volumeMode":                  {"spec.volumeMode"},
	"nodeAffinity":                {"spec.nodeAffinity"},
	"status.storedVersions":       {"spec.versions"},
}

func prefixed(prefix string, names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, prefix+name)
	}
	return paths
}

// sendPatch patches an item's object, and returns the reply. If the patch has fields that cannot change, the error names them.
// Where those fields may stay as they are, sendPatch writes the rest instead, and warns.
func (a *Applier) sendPatch(ctx context.Context, item *Item, change patch, options kube.WriteOptions) (*kube.Object, error) {
	var reply *kube.Object
	var refused []fieldPath
	err := checkStaysHeadless(item)
	if err != nil {
		refused = []fieldPath{{"spec", "clusterIP"}, {"spec", "clusterIPs"}}
	} else {
		reply, err = change.send(ctx, a.Client, item, options)
		refused = refusedFields(item, change, err)
	}
	if len(refused) == 0 {
		return reply, err
	}
	var names []string
	for _, path := range refused {
		names = append(names, path.String())
	}
	refusal := fmt.Errorf("%s cannot be changed: %w", kdu.Enumerate(names, ", "), err)
	if !a.mayStay(item, refused, err) {
		return nil, refusal
	}

	reply, err = change.without(refused).send(ctx, a.Client, item, options)
	if apierrors.IsInvalid(err) {
		// The other fields depend on those that cannot change.
		return nil, refusal
	}
	if err != nil {
		return nil, err
	}
	item.warnedFields = append(item.warnedFields, names...)
	a.Warn(fmt.Sprintf("%s keeps its %s, which differs from the chart's and cannot be changed back", item, kdu.Enumerate(names, ", ")))
	return reply, nil
}

// refusedFields returns the fields of a patch that the API server has refused because they cannot change.
func refusedFields(item *Item, change patch, err error) (refused []fieldPath) {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || !apierrors.IsInvalid(err) || status.Status().Details == nil {
		return nil
	}
	causes := status.Status().Details.Causes
	for _, path := range change.paths() {
		for _, cause := range causes {
			unchangeable := kube.SaysImmutable(cause.Message) || irreversibleChange.MatchString(cause.Message)
			if unchangeable && item.isBlamed(path, cause.Field) {
				refused = append(refused, path)
				break
			}
		}
	}
	return refused
}

// isBlamed reports whether a refusal that names a field is about a path in a patch.
func (i *Item) isBlamed(path fieldPath, field string) bool {
	if field == "spec" && len(path) > 1 && i.mayChangeInSpec(path[1]) {
		return false
	}
	// A patch replaces a list whole, so the position in the list does not matter.
	field, _, _ = strings.Cut(field, "[")
	blamed := append([]string{field}, misnamedFields[field]...)
	return slices.ContainsFunc(blamed, func(name string) bool { return overlap(name, path.String()) })
}

func (i *Item) mayChangeInSpec(name string) bool {
	if i.Is(kube.Claims) {
		return fieldOf(i.Live.Object["status"], "phase") == "Bound" && (name == "resources" || name == "volumeAttributesClassName")
	}
	return slices.Contains(mutableSpecFields[i.Resource.Kind], name)
}

// mayStay reports whether fields that cannot change may keep their live values, instead of failing the write.
func (a *Applier) mayStay(item *Item, refused []fieldPath, refusal error) bool {
	immutable := kdu.Is(refusal, kdu.ImmutableField)
	switch {
	case item.Is(kube.Claims) && !immutable:
		// The claim is larger than the chart asks for.
		return true
	case immutable && a.RecreateImmutable && !item.deletionLosesData():
		return false
	case a.Mode == Undo, a.Mode == Rollback && item.deletionLosesData():
		return true
	}
	// What an earlier undo or rollback could not take back must not block a change that is about something else.
	return item.Reclaimable && len(item.Originals) > 0 && !slices.ContainsFunc(refused, func(path fieldPath) bool {
		deployed, desired := comparableCopy(item.Originals[0], ""), comparableCopy(item.Body, "")
		return !reflect.DeepEqual(path.valueIn(deployed), path.valueIn(desired))
	})
}
