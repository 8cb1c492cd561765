package exact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

const jobs = "Job.batch"

// awaitRunningHook returns once the server watches a hook's Job whose image cannot be pulled.
func awaitRunningHook(f *Fixture, operation string) { f.AwaitEvent(operation, 0, "ImagePull") }

func TestDeletedHookHasFailed(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("hook-job-deleted"), SkipWait)
	id := f.Upgrade(Set("tag=2"), Async).GetOperation().GetId()
	awaitRunningHook(f, id)
	deleteWithPods(f, "migrate")
	op := f.AwaitEnd(id)
	require.Equal(t, string(kdu.HookFailed), op.GetError().GetReason(), op)
	require.Contains(t, op.GetError().GetMessage(), "deleted before it was seen to succeed")
	require.Equal(t, "1", imageTag(f, "hss"))
	require.Equal(t, "1 deployed, 2 failed", f.History())
}

func deleteWithPods(f *Fixture, job string) {
	f.Helper()
	require.NoError(f, f.Resource(jobs).Delete(f.Ctx, job, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
}

func hookWithTTL(seconds string) string {
	return strings.Replace(Job("helm.sh/hook: pre-install"), "backoffLimit: 0", "backoffLimit: 0\n  ttlSecondsAfterFinished: "+seconds, 1)
}

func TestHookWithATTLOfZeroSucceeds(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(hookWithTTL("0"), ConfigMap))
	require.Equal(t, "1 deployed", f.History())
}

func TestHookWithATTLThatIsDeletedInSightHasFailed(t *testing.T) {
	f := NewFixture(t)
	id := f.Install(f.ChartOf(hookWithTTL("60"), ConfigMap), Set("tag=missing"), Async).GetOperation().GetId()
	awaitRunningHook(f, id)
	deleteWithPods(f, "task")
	require.Equal(t, string(kdu.HookFailed), f.AwaitEnd(id).GetError().GetReason())
}

func TestHookThatVanishesWhileNoServerWatches(t *testing.T) {
	t.Parallel()
	run := func(f *Fixture, hook string) *kdumgrv1.Operation {
		data := "--data-dir=" + f.TempDir()
		f = f.OnServer(f.StartServer(data)).WithOwnClusterID()
		id := f.Install(f.ChartOf(hook, ConfigMap), Set("tag=missing"), Async).GetOperation().GetId()
		awaitRunningHook(f, id)
		f.KillServer()
		deleteWithPods(f, "task")
		return f.OnServer(f.StartServer(data)).AwaitEnd(id)
	}
	t.Run("succeeds with a TTL", func(t *testing.T) {
		f := NewFixture(t)
		op := run(f, hookWithTTL("60"))
		require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, op.GetState(), op)
		requireWarning(f, op.GetWarnings(), "task", "no server was watching")
	})
	t.Run("fails without one", func(t *testing.T) {
		op := run(NewFixture(t), Job("helm.sh/hook: pre-install"))
		require.Equal(t, string(kdu.HookFailed), op.GetError().GetReason(), op)
	})
}

func TestObjectBecomesAHookAndTheReverse(t *testing.T) {
	t.Parallel()
	for name, isHookAtFirst := range map[string]bool{"object first": false, "hook first": true} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			requireHook := func(isHook bool) {
				t.Helper()
				plmn := f.Get("ConfigMap", "plmn")
				require.NotNil(t, plmn)
				require.Equal(t, isHook, plmn.GetAnnotations()["helm.sh/hook"] != "")
				require.Empty(t, f.Drift())
			}
			f.Install(f.CaseChart("object-becomes-hook"), SetJSON("hook="+toJSON(f, isHookAtFirst)), SkipWait)
			requireHook(isHookAtFirst)
			flip := SetJSON("hook=" + toJSON(f, !isHookAtFirst))
			require.NotContains(t, SummarizeChanges(f.Upgrade(flip, ValidateOnly).GetChanges()), "DELETE ConfigMap/plmn")
			requireUndone(f, ErrOf(f.TryUpgrade(flip, Set("tag=missing"), failFast)), kdu.Stuck)
			requireHook(isHookAtFirst)
			f.Upgrade(flip, SkipWait)
			requireHook(!isHookAtFirst)
			f.Rollback(1, SkipWait)
			requireHook(isHookAtFirst)
		})
	}
}

func TestAnotherReleasesHookIsNotReclaimed(t *testing.T) {
	f := NewFixture(t)
	plmn := `{apiVersion: v1, kind: ConfigMap, metadata: {name: plmn, annotations: {{ toJson .Values.annotations }} }}`
	f.Named("other").Install(f.ChartOf(plmn), Values("annotations: {helm.sh/hook: pre-install}"))
	requireFailure(f, ErrOf(f.TryInstall(f.ChartOf(plmn))), kdu.ObjectNotOwned)
}

func TestLastRunsPodDoesNotHoldAHooksClaim(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"before-hook-creation", "hook-succeeded"} {
		t.Run(policy, func(t *testing.T) {
			f := NewFixture(t)
			f.Install(f.CaseChart("hook-claim"), Set("policy="+policy))
			f.Upgrade()
			require.Equal(t, "1 superseded, 2 deployed", f.History())
		})
	}
}
