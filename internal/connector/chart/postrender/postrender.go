// Package postrender applies a request's post_render to rendered objects. It runs Kustomize on an in-memory file system.
package postrender

import (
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

// Apply returns the changed objects and hooks, one per manifest. They keep their sources, and the objects keep their order.
func Apply(objects, hooks []manifest.Manifest, changes *kdumgrv1.PostRender, warn func(string)) ([]manifest.Manifest, error) {
	if proto.Size(changes) == 0 {
		return slices.Concat(objects, hooks), nil
	}
	// Kustomize's YAML parser reads `on` and `0755` differently from Helm's. Parsing the objects and
	// encoding them again gives Kustomize the values that Helm would apply.
	documents, err := manifest.ParseAll(objects)
	if err != nil {
		return nil, err
	}
	if err := checkDistinct(documents); err != nil {
		return nil, err
	}
	hookDocuments, err := manifest.ParseAll(hooks)
	if err != nil {
		return nil, err
	}
	for _, hook := range hookDocuments {
		addPlaceholderName(hook.Body)
	}
	documents = append(documents, hookDocuments...)
	if len(documents) == 0 {
		return objects, nil
	}
	warnOfUnusedImages(manifest.Images(documents), changes.GetImages(), len(hooks) > 0, warn)
	for _, document := range documents {
		rewriteTree(document.Body.Object, "", escapeInObject)
	}
	var changed []manifest.Document
	for _, batch := range distinctBatches(documents) {
		changedBatch, err := applyToBatch(batch, changes, warn)
		if err != nil {
			return nil, err
		}
		changed = append(changed, changedBatch...)
		// The first batch has one object of each name, so its warnings are complete.
		warn = func(string) {}
	}
	for _, document := range changed {
		rewriteTree(document.Body.Object, "", unescape)
		removePlaceholderName(document.Body)
		addNodeSelector(document, changes.GetNodeSelector())
	}
	return manifest.Write(changed)
}

// applyToBatch runs Kustomize once. It returns the changed documents, except those without a source.
func applyToBatch(documents []manifest.Document, changes *kdumgrv1.PostRender, warn func(string)) ([]manifest.Document, error) {
	written, err := manifest.Write(documents)
	if err != nil {
		return nil, err
	}
	objects := []byte(manifest.Join(written))
	changed, err := kustomize(objects, changes, warn)
	if err != nil {
		return nil, kustomizeError(err, objects, changes.GetPatches())
	}
	restoreSources(changed, documents)
	return slices.DeleteFunc(changed, func(document manifest.Document) bool { return document.Source == "" }), nil
}

// checkDistinct refuses duplicate objects. Kustomize would too, but with a less helpful message.
func checkDistinct(documents []manifest.Document) error {
	objects := make([]manifest.Object, len(documents))
	for i, document := range documents {
		objects[i] = manifest.Object{Ref: document.UnresolvedRef(), Document: document}
	}
	return manifest.CheckDistinct(objects)
}

func warnOfUnusedImages(images []string, overrides []*kdumgrv1.ImageOverride, includesHooks bool, warn func(string)) {
	searched := "objects, apart from hooks,"
	if includesHooks {
		searched = "objects and hooks"
	}
	for i, override := range overrides {
		matches := func(image string) bool {
			rest, ok := strings.CutPrefix(image, override.GetName())
			return ok && (rest == "" || rest[0] == ':' || rest[0] == '@')
		}
		if !slices.ContainsFunc(images, matches) {
			warn(fmt.Sprintf("post_render.images[%d]: none of the chart's %s has an image of that name", i, searched))
		}
	}
}

// quotedPatch matches the ways in which Kustomize's errors quote a patch, which may hold a Secret.
var quotedPatch = regexp.MustCompile(`(?s)trouble configuring .* with config: \x60.*?\n\x60: ` +
	`|,? *node contents:.*` +
	`|(patch)(?:: "(?:[^"\\]|\\.)*"| from \[.*\])`)

// kustomizeError names the first patch that fails. Kustomize's error does not say which, so a binary search finds it.
func kustomizeError(err error, objects []byte, patches []*kdumgrv1.Patch) error {
	shortestFailing := sort.Search(len(patches)+1, func(count int) bool {
		_, err := kustomize(objects, &kdumgrv1.PostRender{Patches: patches[:count]}, func(string) {})
		return err != nil
	})
	field := "post_render"
	if shortestFailing > 0 && shortestFailing <= len(patches) {
		field += fmt.Sprintf(".patches[%d]", shortestFailing-1)
	}
	return kdu.FieldErrorf(kdu.PostRenderFailed, field, "%s", quotedPatch.ReplaceAllString(err.Error(), "$1"))
}

func kustomize(objects []byte, changes *kdumgrv1.PostRender, warn func(string)) ([]manifest.Document, error) {
	kustomization := newKustomization(changes)
	text, err := json.Marshal(kustomization)
	if err != nil {
		return nil, err
	}
	files := filesys.MakeFsInMemory()
	if err := files.WriteFile(resourcesFile, objects); err != nil {
		return nil, err
	}
	if err := files.WriteFile("kustomization.yaml", text); err != nil {
		return nil, err
	}
	result, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, ".")
	if err != nil {
		return nil, err
	}
	documents := make([]manifest.Document, result.Size())
	for i, resource := range result.Resources() {
		text, err := resource.MarshalJSON()
		if err != nil {
			return nil, err
		}
		documents[i].Body = &kube.Object{}
		if err := json.Unmarshal(text, &documents[i].Body.Object); err != nil {
			return nil, err
		}
	}
	return documents, warnOfUnusedPatches(objects, kustomization.Patches, warn)
}

// warnOfUnusedPatches warns of each patch whose target selects no object. Kustomize skips such a patch silently.
func warnOfUnusedPatches(objects []byte, patches []types.Patch, warn func(string)) error {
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

// restoreSources gives each changed object the source of its original. Kustomize keeps the order, so an
// object that a patch has renamed is matched with the original after the previous match.
func restoreSources(changed, originals []manifest.Document) {
	id := func(d manifest.Document) string {
		return strings.Join([]string{d.Body.GetAPIVersion(), d.Body.GetKind(), d.Body.GetNamespace(), d.Body.GetName()}, " ")
	}
	indexByID := map[string]int{}
	for i, original := range originals {
		indexByID[id(original)] = i
	}
	previous := -1
	for i := range changed {
		index, found := indexByID[id(changed[i])]
		if !found {
			index = min(previous+1, len(originals)-1)
		}
		changed[i].Source = originals[index].Source
		previous = index
	}
}

// addNodeSelector skips custom resources, because what looks like a pod spec in one may have no nodeSelector field.
func addNodeSelector(document manifest.Document, labels map[string]string) {
	if len(labels) == 0 || !slices.Contains([]string{"", "apps", "batch"}, document.Body.GroupVersionKind().Group) {
		return
	}
	for _, spec := range document.PodSpecs() {
		existing, _ := spec["nodeSelector"].(map[string]any)
		selector := map[string]any{}
		maps.Copy(selector, existing)
		for key, value := range labels {
			selector[key] = value
		}
		spec["nodeSelector"] = selector
	}
}
