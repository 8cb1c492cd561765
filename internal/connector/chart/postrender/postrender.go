// Package postrender changes rendered objects with Kustomize, on a file system in memory.
package postrender

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sort"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Apply returns the pieces as changed, an object each, in their order and with their sources.
func Apply(pieces []manifest.Manifest, changes *kdumgrv1.PostRender, warn func(string)) ([]manifest.Manifest, error) {
	if proto.Size(changes) == 0 {
		return pieces, nil
	}
	// Kustomize would read `on` and `0755` otherwise than Helm does, so it gets them as Helm has.
	documents, err := manifest.ParseAll(pieces)
	if err != nil || len(documents) == 0 {
		return pieces, err
	}
	if err := checkDistinct(documents); err != nil {
		return nil, err
	}
	warnOfIdleImages(manifest.Images(documents), changes.GetImages(), warn)
	for _, document := range documents {
		rewrite(document.Body.Object, "", shieldObject)
	}
	if pieces, err = manifest.Write(documents); err != nil {
		return nil, err
	}
	objects := []byte(manifest.Join(pieces))
	changed, err := kustomize(objects, changes, warn)
	if err != nil {
		return nil, explain(err, objects, changes.GetPatches())
	}
	restoreSources(changed, documents)
	for _, document := range changed {
		rewrite(document.Body.Object, "", unshield)
		selectNodes(document, changes.GetNodeSelector())
	}
	return manifest.Write(changed)
}

// checkDistinct refuses in plain words what Kustomize would.
func checkDistinct(documents []manifest.Document) error {
	objects := make([]manifest.Object, len(documents))
	for i, document := range documents {
		objects[i] = manifest.Object{Ref: document.UnresolvedRef(), Document: document}
	}
	return manifest.CheckDistinct(objects)
}

func warnOfIdleImages(used []string, overrides []*kdumgrv1.ImageOverride, warn func(string)) {
	for i, override := range overrides {
		if !slices.ContainsFunc(used, func(image string) bool {
			rest, ok := strings.CutPrefix(image, override.GetName())
			return ok && (rest == "" || rest[0] == ':' || rest[0] == '@')
		}) {
			warn(fmt.Sprintf("post_render.images[%d]: none of the chart's objects, hooks apart, has an image of that name", i))
		}
	}
}

// quotedPatch is how Kustomize repeats a patch, which may hold a Secret, in an error.
var quotedPatch = regexp.MustCompile(`(?s)trouble configuring .* with config: \x60.*?\n\x60: |,? *node contents:.*|(patch)(?:: "(?:[^"\\]|\\.)*"| from \[.*\])`)

// explain blames the first patch with which Kustomize fails, as its own errors do not say which.
func explain(err error, objects []byte, patches []*kdumgrv1.Patch) error {
	field := "post_render"
	count := sort.Search(len(patches)+1, func(count int) bool {
		_, err := kustomize(objects, &kdumgrv1.PostRender{Patches: patches[:count]}, func(string) {})
		return err != nil
	})
	if count > 0 && count <= len(patches) {
		field += fmt.Sprintf(".patches[%d]", count-1)
	}
	return kdu.FieldErrorf(kdu.PostRenderFailed, field, "%s", quotedPatch.ReplaceAllString(err.Error(), "$1"))
}

func kustomize(objects []byte, changes *kdumgrv1.PostRender, warn func(string)) ([]manifest.Document, error) {
	wanted := kustomizationOf(changes)
	text, err := json.Marshal(wanted)
	disk := filesys.MakeFsInMemory()
	if err := cmp.Or(err, disk.WriteFile(resources, objects), disk.WriteFile("kustomization.yaml", text)); err != nil {
		return nil, err
	}
	result, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(disk, ".")
	if err != nil {
		return nil, err
	}
	documents := make([]manifest.Document, result.Size())
	for i, resource := range result.Resources() {
		documents[i].Body = &kube.Object{}
		text, err := resource.MarshalJSON()
		if err := cmp.Or(err, json.Unmarshal(text, &documents[i].Body.Object)); err != nil {
			return nil, err
		}
	}
	return documents, warnOfIdlePatches(objects, wanted.Patches, warn)
}

// warnOfIdlePatches does what Kustomize does not: to it, a target that selects nothing is no fault.
func warnOfIdlePatches(objects []byte, patches []types.Patch, warn func(string)) error {
	if !slices.ContainsFunc(patches, func(patch types.Patch) bool { return patch.Target != nil }) {
		return nil
	}
	all, err := resmap.NewFactory(provider.NewDefaultDepProvider().GetResourceFactory()).NewResMapFromBytes(objects)
	if err != nil {
		return err
	}
	for i, patch := range patches {
		if patch.Target == nil {
			continue
		}
		if selected, err := all.Select(*patch.Target); err == nil && len(selected) == 0 {
			warn(fmt.Sprintf("post_render.patches[%d]: its target selects none of the chart's objects", i))
		}
	}
	return nil
}

// restoreSources finds each object among the originals. One that a patch has renamed is taken for the
// next in their order.
func restoreSources(changed, originals []manifest.Document) {
	id := func(d manifest.Document) string {
		return strings.Join([]string{d.Body.GetAPIVersion(), d.Body.GetKind(), d.Body.GetNamespace(), d.Body.GetName()}, " ")
	}
	places := map[string]int{}
	for i, original := range originals {
		places[id(original)] = i
	}
	at := -1
	for i := range changed {
		place, found := places[id(changed[i])]
		if !found {
			place = min(at+1, len(originals)-1)
		}
		at, changed[i].Source = place, originals[place].Source
	}
}

// selectNodes leaves custom resources alone: what looks like a pod in one need not have the field.
func selectNodes(document manifest.Document, labels map[string]string) {
	if len(labels) == 0 || !slices.Contains([]string{"", "apps", "batch"}, document.Body.GroupVersionKind().Group) {
		return
	}
	for _, spec := range document.PodSpecs() {
		own, _ := spec["nodeSelector"].(map[string]any)
		selector := map[string]any{}
		maps.Copy(selector, own)
		for key, value := range labels {
			selector[key] = value
		}
		spec["nodeSelector"] = selector
	}
}
