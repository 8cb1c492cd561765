package postrender

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	resourcesFile = "objects.yaml"
	// maxBytes is small because the stored instance holds the post_render of each of its revisions.
	maxBytes = 256 << 10
)

// Check refuses a post_render that is invalid whatever the chart renders.
func Check(changes *kdumgrv1.PostRender) error {
	if size := proto.Size(changes); size > maxBytes {
		return kdu.FieldErrorf(kdu.LimitExceeded, "post_render", "has %d bytes, and the limit is %d", size, maxBytes)
	}
	for name, labels := range map[string]map[string]string{"labels": changes.GetLabels(), "node_selector": changes.GetNodeSelector()} {
		if problems := metavalidation.ValidateLabels(labels, field.NewPath(name)); len(problems) > 0 {
			return kdu.FieldErrorf(kdu.InvalidArgument, "post_render."+name, "%s", kdu.Shorten(problems[0].ErrorBody(), 600))
		}
	}
	for i, patch := range changes.GetPatches() {
		if strings.TrimSpace(patch.GetPatch()) == "" {
			return kdu.FieldErrorf(kdu.InvalidArgument, fmt.Sprintf("post_render.patches[%d].patch", i), "is required")
		}
	}
	for i, image := range changes.GetImages() {
		if image.GetName() == "" {
			return kdu.FieldErrorf(kdu.InvalidArgument, fmt.Sprintf("post_render.images[%d].name", i), "is required")
		}
	}
	return nil
}

// newKustomization converts a post_render. No input of the caller's reaches a field that names a file, a URL or a plugin.
func newKustomization(changes *kdumgrv1.PostRender) types.Kustomization {
	out := types.Kustomization{Resources: []string{resourcesFile}}
	if len(changes.GetLabels()) > 0 {
		labels := types.Label{Pairs: changes.GetLabels(), IncludeSelectors: changes.GetIncludeSelectors()}
		if !labels.IncludeSelectors {
			labels.FieldSpecs = podTemplateLabelFields()
		}
		out.Labels = []types.Label{labels}
	}
	for _, requested := range changes.GetPatches() {
		patch := types.Patch{Patch: escapePatch(values.Normalize(requested.GetPatch()))}
		if target := requested.GetTarget(); target != nil {
			kind := resid.Gvk{Group: target.GetGroup(), Version: target.GetVersion(), Kind: target.GetKind()}
			patch.Target = &types.Selector{
				ResId:         resid.ResId{Gvk: kind, Name: target.GetName(), Namespace: target.GetNamespace()},
				LabelSelector: target.GetLabelSelector(), AnnotationSelector: target.GetAnnotationSelector(),
			}
		}
		out.Patches = append(out.Patches, patch)
	}
	for _, image := range changes.GetImages() {
		out.Images = append(out.Images, types.Image{
			Name: image.GetName(), NewName: image.GetNewName(), NewTag: image.GetNewTag(), Digest: image.GetDigest(),
		})
	}
	return out
}

// podTemplateLabelFields returns the fields that Kustomize's includeTemplates option labels, except a
// StatefulSet's volumeClaimTemplates. Those are immutable, so a new label would make an upgrade fail.
func podTemplateLabelFields() []types.FieldSpec {
	at := func(group, kind, path string) types.FieldSpec {
		return types.FieldSpec{Gvk: resid.Gvk{Group: group, Kind: kind}, Path: path + "/metadata/labels", CreateIfNotPresent: true}
	}
	return []types.FieldSpec{
		at("", "ReplicationController", "spec/template"),
		at("apps", "ReplicaSet", "spec/template"),
		at("apps", "Deployment", "spec/template"),
		at("apps", "StatefulSet", "spec/template"),
		at("apps", "DaemonSet", "spec/template"),
		at("batch", "Job", "spec/template"),
		at("batch", "CronJob", "spec/jobTemplate"),
		at("batch", "CronJob", "spec/jobTemplate/spec/template"),
	}
}
