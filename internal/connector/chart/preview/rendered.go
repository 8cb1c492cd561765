package preview

import (
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Rendered returns a chart's output as the API has it.
func Rendered(manifest string, hooks []*release.Hook, notes string) *kdumgrv1.Rendered {
	rendered := &kdumgrv1.Rendered{Manifest: validUTF8(manifest), Notes: validUTF8(notes)}
	for _, hook := range hooks {
		rendered.Hooks = append(rendered.Hooks, &kdumgrv1.RenderedHook{
			Name: hook.Name, Kind: hook.Kind, Path: validUTF8(hook.Path), Manifest: validUTF8(hook.Manifest), Weight: int64(hook.Weight),
			Events:            kdu.ConvertStrings[string](hook.Events),
			DeletePolicies:    kdu.ConvertStrings[string](hook.DeletePolicies),
			OutputLogPolicies: kdu.ConvertStrings[string](hook.OutputLogPolicies),
			Phase:             hook.LastRun.Phase.String(),
			StartTime:         kube.Timestamp(hook.LastRun.StartedAt.Time),
			EndTime:           kube.Timestamp(hook.LastRun.CompletedAt.Time),
		})
	}
	return rendered
}

// HooksOf returns the hooks of a caller's output as Helm stores them, without their last runs.
func HooksOf(rendered *kdumgrv1.Rendered) (hooks []*release.Hook) {
	for _, hook := range rendered.GetHooks() {
		hooks = append(hooks, &release.Hook{
			Name: hook.GetName(), Kind: hook.GetKind(), Path: hook.GetPath(), Manifest: hook.GetManifest(), Weight: int(hook.GetWeight()),
			Events:            kdu.ConvertStrings[release.HookEvent](hook.GetEvents()),
			DeletePolicies:    kdu.ConvertStrings[release.HookDeletePolicy](hook.GetDeletePolicies()),
			OutputLogPolicies: kdu.ConvertStrings[release.HookOutputLogPolicy](hook.GetOutputLogPolicies()),
		})
	}
	return hooks
}
