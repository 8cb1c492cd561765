package action

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestPruneAndUndoDeleteOnlyWhatTheyMay(t *testing.T) {
	plain, existed := liveItem(t, kube.ConfigMaps, "plain", ""), liveItem(t, kube.ConfigMaps, "existed", "")
	bound, unbound := liveItem(t, kube.Claims, "bound", "status: {phase: Bound}"), liveItem(t, kube.Claims, "unbound", "")
	absent, foreign := liveItem(t, kube.ConfigMaps, "absent", ""), liveItem(t, kube.ConfigMaps, "foreign", "")
	kept := liveItem(t, kube.ConfigMaps, "kept", "")
	absent.Live = nil
	foreign.Live.SetAnnotations(nil)
	kept.Live.SetAnnotations(labels.Merge(kept.Live.GetAnnotations(), labels.Set{apply.ResourcePolicyAnnotation: "keep"}))
	items := []*apply.Item{plain, existed, bound, unbound, absent, foreign, kept}
	earlier := Result{PreExisting: []string{existed.ID().String()}}

	r, op := releaseWith(nil)
	prune := r.newDeployPlan(upgrade, Spec{Earlier: earlier})
	require.Equal(t, []string{"plain", "existed", "bound", "unbound"}, names(prune.prunable(items)))
	require.Empty(t, prune.Result().LeftInPlace)
	require.Len(t, op.Warnings(), 2, "the foreign and the kept object")

	undo := r.newDeployPlan(rollback, Spec{IsUndo: true, Earlier: earlier})
	for range 2 {
		require.Equal(t, []string{"plain", "unbound"}, names(undo.prunable(items)))
		require.Equal(t, []string{existed.String(), kept.String(), bound.String()}, undo.Result().LeftInPlace)
	}
}

func TestAnyResourcePolicyKeepsAnObjectFromAnUninstall(t *testing.T) {
	item := liveItem(t, kube.ConfigMaps, "config", "")
	require.False(t, keptWhenUninstalling(item))
	item.Body.SetAnnotations(map[string]string{apply.ResourcePolicyAnnotation: "Kep"})
	require.True(t, keptWhenUninstalling(item))
}

func TestResultSaysWhetherAnythingMayHaveBeenWritten(t *testing.T) {
	for name, c := range map[string]struct {
		item, obsolete apply.Item
		earlier, wrote bool
	}{
		"nothing":                      {},
		"an object":                    {item: apply.Item{Written: true}, wrote: true},
		"a prune":                      {obsolete: apply.Item{Written: true}, wrote: true},
		"pruned by an earlier server":  {obsolete: apply.Item{Reclaimable: true}, wrote: true},
		"written by an earlier server": {earlier: true, wrote: true},
	} {
		r, _ := releaseWith(nil)
		d := r.newDeployPlan(upgrade, Spec{Earlier: Result{Wrote: c.earlier}})
		d.items, d.obsolete = []*apply.Item{&c.item}, []*apply.Item{&c.obsolete}
		d.noteWrites()
		require.Equal(t, c.wrote, d.Result().Wrote, name)
	}
}

func TestDeploymentDoesNotWriteIntoItsCallersResult(t *testing.T) {
	saved := append(make([]string, 0, 4), "Secret z")
	r, _ := releaseWith(nil)
	d := r.newDeployPlan(install, Spec{Earlier: Result{LeftInPlace: saved}})
	d.result.leaveInPlace(kube.Ref{Resource: kube.Namespaces, Name: "5g"})
	require.Len(t, d.Result().LeftInPlace, 2)
	require.Equal(t, []string{"Secret z"}, saved)
}

func TestEarlierItemsBecomeOriginalsOrObsolete(t *testing.T) {
	item, before := liveItem(t, kube.ConfigMaps, "a", ""), liveItem(t, kube.ConfigMaps, "a", "")
	dropped := liveItem(t, kube.Secrets, "a", "")
	before.Originals, before.Reclaimable = []*kube.Object{before.Body}, true
	require.Equal(t, []*apply.Item{dropped}, mergeEarlier([]*apply.Item{item}, []*apply.Item{before, dropped}))
	require.Equal(t, before.Originals, item.Originals)
	require.True(t, item.Reclaimable)
}

func TestRestartMarksOnlyWorkloadsThatWouldReplaceTheirPods(t *testing.T) {
	const pods = "template: {spec: {containers: [{name: main}]}}"
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	amf := liveItem(t, kube.Deployments, "amf", "spec: {"+pods+"}")
	items := []*apply.Item{
		amf, liveItem(t, kube.Deployments, "paused", "spec: {paused: true, "+pods+"}"),
		liveItem(t, kube.StatefulSets, "db", "spec: {updateStrategy: {type: OnDelete}, "+pods+"}"),
	}
	require.NoError(t, markForRestart(items, []string{"deployment/AMF"}, at))
	stamp, _, _ := unstructured.NestedString(amf.Body.Object, "spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt")
	require.Equal(t, "2026-01-02T03:04:05Z", stamp)
	for _, name := range []string{"Deployment/paused", "StatefulSet/db", "Deployment/absent"} {
		require.Equal(t, "restart[0]", kdu.AsError(markForRestart(items, []string{name}, at)).Field, name)
	}
}

func TestPrefetchedObjectsServeOnlyTheFirstPlanAndOnlyWhileFresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := releaseWith(nil)
		fresh := prefetched{objects: map[kube.Ref]*kube.Object{{Name: "a"}: nil}, started: time.Now()}
		r.prefetched = fresh
		time.Sleep(prefetchMaxAge)
		require.Len(t, r.takePrefetched().objects, 1)
		require.Empty(t, r.takePrefetched().objects)

		r.prefetched = fresh
		time.Sleep(time.Nanosecond)
		require.Empty(t, r.takePrefetched().objects)
	})
}

func TestPrefetchedObjectsAreDroppedIfTheHistoryHasChanged(t *testing.T) {
	cached, _ := releaseWith(nil, deployed)
	upgraded, _ := releaseWith(nil, superseded, deployed)
	removed, _ := releaseWith(nil)
	read := prefetched{namespace: &namespace.Namespace{}, objects: map[kube.Ref]*kube.Object{{Name: "a"}: nil}}
	p := &prefetch{cached: cached.state.Storage, result: read}

	require.Equal(t, read, p.resultFor(cached.state.Storage))
	require.Zero(t, p.resultFor(upgraded.state.Storage))
	require.Equal(t, prefetched{namespace: read.namespace}, p.resultFor(removed.state.Storage))
}

func TestDryRunShowsRealChangesWithSecretsMasked(t *testing.T) {
	same := liveItem(t, kube.ConfigMaps, "same", "")
	touched := same.Live.DeepCopy()
	touched.SetResourceVersion("8")
	secret := liveItem(t, kube.Secrets, "login", "data: {password: b2xkLXBhc3N3b3Jk}")
	results := []apply.DryRunResult{
		{Item: same, Before: same.Live, After: touched},
		{Item: secret, Before: secret.Live},
		{Item: same, After: same.Body},
	}
	for _, reveal := range []bool{false, true} {
		changes, err := describeChanges(results, &mask.Masker{}, reveal)
		require.NoError(t, err)
		require.Len(t, changes, 2, "a new resource version is no change")
		require.Equal(t, kdumgrv1.ChangeAction_CHANGE_ACTION_DELETE, changes[0].GetAction())
		require.Equal(t, reveal, strings.Contains(changes[0].GetDiff(), "b2xkLXBhc3N3b3Jk"))
		require.Equal(t, kdumgrv1.ChangeAction_CHANGE_ACTION_CREATE, changes[1].GetAction())
	}
}
