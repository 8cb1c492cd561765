package rerender

import (
	"fmt"
	"reflect"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

// KeepDeployedHooks is KeepDeployed for hooks, but changes those of after in place, and neither adds nor removes any. before must
// be a render for an install, so that whatever depends on the revision differs from after, and so is taken from after.
func KeepDeployedHooks(deployed, before, after []*release.Hook) error {
	deployedGroups, beforeGroups := groupHooks(deployed), groupHooks(before)
	for key, hooks := range groupHooks(after) {
		if len(deployedGroups[key]) != len(hooks) || len(beforeGroups[key]) != len(hooks) {
			continue
		}
		for i, hook := range hooks {
			if err := keepDeployedHook(deployedGroups[key][i], beforeGroups[key][i], hook); err != nil {
				return err
			}
		}
	}
	return nil
}

// groupHooks does not go by names, because a hook's name often has the revision in it.
func groupHooks(hooks []*release.Hook) map[string][]*release.Hook {
	groups := map[string][]*release.Hook{}
	for _, hook := range hooks {
		key := fmt.Sprint(hook.Path, " ", hook.Kind, hook.Events)
		groups[key] = append(groups[key], hook)
	}
	return groups
}

func keepDeployedHook(deployed, before, after *release.Hook) error {
	deployedBody, beforeBody, afterBody := bodyOf(deployed), bodyOf(before), bodyOf(after)
	if deployedBody == nil || beforeBody == nil || afterBody == nil || deployedBody.GetAPIVersion() != afterBody.GetAPIVersion() {
		return nil
	}
	merged := &kube.Object{Object: mergeMaps(deployedBody.Object, beforeBody.Object, afterBody.Object)}
	if reflect.DeepEqual(merged, afterBody) {
		return nil
	}
	written, err := manifest.Document{Body: merged}.Manifest()
	after.Name, after.Manifest = merged.GetName(), written.Text
	return err
}

// bodyOf returns nil unless a hook is one valid object. An invalid one is reported when the hooks are checked.
func bodyOf(hook *release.Hook) *kube.Object {
	documents, err := manifest.Parse(hook.Manifest, hook.Path)
	if err != nil || len(documents) != 1 {
		return nil
	}
	return documents[0].Body
}
