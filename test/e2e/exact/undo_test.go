package exact

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestGrownClaimStaysAndBlocksNothing(t *testing.T) {
	f := NewFixture(t)
	f.Create(strings.Split(privateFile(f, "claim-grown/storage.yaml"), "---")...)
	f.Install(privateChart(f, "claim-grown"))
	requireKept := func(resp response, tag string) {
		t.Helper()
		require.Equal(t, tag, imageTag(f, "chf"))
		require.Equal(t, "2Gi", f.Field(claims, "cdr", "spec", "resources", "requests", "storage"))
		requireWarning(f, warningsOf(resp), "PersistentVolumeClaim", "keeps its spec.resources.requests.storage")
	}

	id := f.Upgrade(Set("size=2Gi,tag=missing"), Async).GetOperation().GetId()
	f.Eventually("the image has changed", func() bool { return imageTag(f, "chf") == "missing" })
	f.Patch(claims, "cdr", "status: {capacity: {storage: 2Gi}}", "status")
	f.Cancel(id, false)
	op := f.AwaitEnd(id)
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo(), op.GetError())
	requireKept(&kdumgrv1.UpgradeResponse{Operation: op}, "1")

	requireWarning(f, f.Upgrade(Set("tag=2"), ValidateOnly).GetWarnings(), "keeps its spec.resources.requests.storage")
	requireKept(f.Upgrade(Set("tag=2"), SkipWait), "2")
	requireKept(rollback(f, 1, SkipWait), "1")
}

const twoConfigMaps = `{{ range list "first" "second" }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ . }} }, data: {tag: "{{ $.Values.tag }}"}}
{{ end }}`

func TestUndoRestoresTheRestAndNamesEachRefusedObject(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(twoConfigMaps, Deployment), Set("tag=1"), SkipWait)
	startWebhook(f, "Validating", func(request *admissionv1.AdmissionRequest) verdict {
		if request.Kind.Kind == "ConfigMap" && strings.Contains(string(request.Object.Raw), `"tag":"1"`) {
			return verdict{denial: "there is no way back"}
		}
		return verdict{}
	})
	op := requireFailure(f, ErrOf(f.TryUpgrade(Set("tag=missing"), failFast)), kdu.Stuck,
		"2 objects could not be restored", f.Namespace+"/first", f.Namespace+"/second", "there is no way back")
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_FAILED, op.GetUndo())
	require.Equal(t, "1", imageTag(f, "main"))
}

func TestUndoNamesWhatItCouldNotDeleteBesideWhatItCouldNotRestore(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap, Deployment, `{{ if .Values.extra }}{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}{{ end }}`),
		Set("value=old"), SkipWait)
	startWebhook(f, "Validating", func(request *admissionv1.AdmissionRequest) verdict {
		if request.Operation == admissionv1.Delete || strings.Contains(string(request.Object.Raw), `"value":"old"`) {
			return verdict{denial: "there is no way back"}
		}
		return verdict{}
	})
	requireFailure(f, ErrOf(f.TryUpgrade(Set("value=new,extra=true,tag=missing"), failFast)), kdu.Stuck,
		"2 objects could not be restored or deleted", f.Namespace+"/config", f.Namespace+"/extra")
}

// guardedByItself returns a chart whose webhook gives the verdict on ConfigMaps while the chart's Deployment has the tag "missing".
func guardedByItself(f *Fixture, whileMissing verdict) []byte {
	var missing atomic.Bool
	return f.ChartOf(twoConfigMaps, Deployment, webhookConfiguration(f, "Validating", func(request *admissionv1.AdmissionRequest) verdict {
		switch {
		case request.Kind.Kind == "Deployment" && !*request.DryRun:
			missing.Store(strings.Contains(string(request.Object.Raw), ":missing") || request.Operation == admissionv1.Delete)
		case missing.Load():
			return whileMissing
		}
		return verdict{}
	}))
}

func TestUndoGetsPastTheWebhookThatTheUpgradeBroke(t *testing.T) {
	t.Parallel()
	for name, whileMissing := range map[string]verdict{"that fails": {broken: true}, "that denies": {denial: "no"}} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			f.Install(guardedByItself(f, whileMissing), Set("tag=1"), SkipWait)
			awaitWebhook(f)
			requireUndone(f, ErrOf(f.TryUpgrade(Set("tag=missing"), failFast)), kdu.Stuck)
			require.Empty(t, f.Drift())
			require.Equal(t, "1", f.ConfigMap("first")["tag"])
		})
	}
}

func TestForwardChangeGetsPastABrokenWebhook(t *testing.T) {
	f := NewFixture(t)
	f.Install(guardedByItself(f, verdict{broken: true}), Set("tag=1"), SkipWait)
	awaitWebhook(f)
	f.Upgrade(Set("tag=missing"), SkipWait)
	f.Upgrade(Set("tag=2"), SkipWait)
	require.Equal(t, "2", f.ConfigMap("first")["tag"])

	f.Upgrade(Set("tag=missing"), SkipWait)
	f.Rollback(1, SkipWait)
	require.Equal(t, "1", f.ConfigMap("first")["tag"])
}

func TestUninstallDeletesItsWebhookFirst(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.Install(guardedByItself(f, verdict{broken: true}), Set("tag=1"), SkipWait)
	awaitWebhook(f)
	recorder.TakeWrites()
	f.Uninstall()
	require.Equal(t, "DELETE validatingwebhookconfigurations/"+f.Namespace, recorder.TakeObjectWrites()[0])
	require.Nil(t, f.Get("ConfigMap", "first"))
}

func TestUninstallGetsPastItsOwnDeadWebhookToItsSecretAndItsHooks(t *testing.T) {
	t.Parallel()
	for _, guarded := range []string{"secrets", "jobs"} {
		t.Run(guarded, func(t *testing.T) {
			f := NewFixture(t)
			var dead atomic.Bool
			webhook := webhookConfiguration(f, "Validating", func(*admissionv1.AdmissionRequest) verdict { return verdict{broken: dead.Load()} })
			webhook = strings.NewReplacer("widgets]", guarded+"]", "apps,", "batch,").Replace(webhook)
			f.Install(f.ChartOf(Job("helm.sh/hook: pre-delete"), webhook))
			awaitWebhook(f)
			dead.Store(true)
			require.Contains(t, fmt.Sprint(warningsOf(f.Uninstall())), "deleted before the pre-delete hooks")
			require.NotNil(t, f.Get("Job.batch", "task"))
			require.Empty(t, f.History())
		})
	}
}

func TestUninstallDeletesTheRestAndNamesEachRefusedObject(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(twoConfigMaps, passwordSecret), SkipWait)
	var allowed atomic.Bool
	startWebhook(f, "Validating", func(request *admissionv1.AdmissionRequest) verdict {
		if request.Operation == admissionv1.Delete && !allowed.Load() {
			return verdict{denial: "it is protected"}
		}
		return verdict{}
	})
	requireFailure(f, ErrOf(f.TryUninstall()), kdu.InvalidObject,
		"2 objects could not be deleted", f.Namespace+"/first", f.Namespace+"/second", "it is protected")
	require.Nil(t, f.Get("Secret", "db"))

	allowed.Store(true)
	f.Uninstall()
	require.Nil(t, f.Get("ConfigMap", "first"))
}

func installOperator(f *Fixture) (kind string) {
	f.Helper()
	kind = "Core." + f.APIGroup()
	f.Create(privateFile(f, "operator-finalizer/crd.yaml"))
	f.Resource(kind)
	f.Install(privateChart(f, "operator-finalizer"), SkipWait)
	return kind
}

func TestOperatorOutlivesItsResource(t *testing.T) {
	f := NewFixture(t)
	kind := installOperator(f)
	id := f.Uninstall(Async).GetOperation().GetId()
	f.AwaitEvent(id, 0, "example.com/teardown")
	require.NotNil(t, f.Get(deployments, "operator"))
	f.Patch(kind, "main", "metadata: {finalizers: null}")
	f.AwaitSuccess(id)
	require.Nil(t, f.Get(deployments, "operator"))
}

func TestSkipWaitDeletesTheResourceFirstButDoesNotWait(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	kind := installOperator(f)
	recorder.TakeWrites()
	f.Uninstall(SkipWait)
	require.Equal(t, []string{"DELETE cores/main", "DELETE deployments/operator"}, recorder.TakeObjectWrites())
	require.NotNil(t, f.Get(kind, "main").GetDeletionTimestamp())
}
