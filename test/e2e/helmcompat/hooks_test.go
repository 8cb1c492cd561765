package helmcompat

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func hooksChart(f *Fixture) []byte { return f.PackFS(os.DirFS("testdata/hooks")) }

// TestWritesComeInHelmsOrder runs each scenario with Helm 3 and with kdumgr. After every step it compares
// the writes that took effect, and the history.
func TestWritesComeInHelmsOrder(t *testing.T) {
	t.Parallel()
	type step struct {
		verb, set string
		// undo is Helm's --atomic, and kdumgr's default.
		undo, fails bool
	}
	install, uninstall := step{verb: "install", set: "fail=none"}, step{verb: "uninstall"}
	for name, scenario := range map[string][]step{
		"a whole life":               {install, {verb: "upgrade", set: "extras=false"}, {verb: "upgrade", set: "extras=false"}, uninstall},
		"pre-install fails, kept":    {{verb: "install", set: "fail=pre-install", fails: true}, uninstall},
		"pre-install fails, undone":  {{verb: "install", set: "fail=pre-install", undo: true, fails: true}},
		"post-install fails, undone": {{verb: "install", set: "fail=post-install", undo: true, fails: true}},
		"pre-upgrade fails, kept":    {install, {verb: "upgrade", set: "fail=pre-upgrade", fails: true}},
		"post-upgrade fails, undone": {install, {verb: "upgrade", set: "fail=post-upgrade", undo: true, fails: true}},
	} {
		t.Run(name, func(t *testing.T) {
			ours := NewFixture(t)
			archive, ourWrites, theirWrites := hooksChart(ours), ours.NewRecorder(), ours.NewRecorder()
			ours = ours.RegisterCluster(ourWrites.Kubeconfig)
			theirs := ours.InNamespace(ours.Namespace + "-helm").Helm3()
			theirs.KubeconfigFile = ours.WriteFile("kubeconfig", []byte(theirWrites.Kubeconfig))
			for _, f := range []*Fixture{ours, theirs.Fixture} {
				f.CreateNamespaceForPods()
			}

			for _, step := range scenario {
				opts, flags := []Option{Set(step.set), KeepOnFailure}, []string{ours.WriteFile("chart.tgz", archive), "--set=" + step.set}
				if step.undo {
					opts, flags = opts[:1], append(flags, "--atomic")
				}
				var ourErr error
				switch step.verb {
				case "install":
					ourErr = ErrOf(ours.TryInstall(archive, opts...))
				case "upgrade":
					ourErr = ErrOf(ours.TryUpgrade(opts...))
				case "uninstall":
					ourErr, flags = ErrOf(ours.TryUninstall()), nil
				}
				_, theirErr := theirs.Try(step.verb, flags...)
				if step.fails {
					require.Error(t, theirErr)
					ours.RequireError(ourErr, codes.FailedPrecondition, kdu.HookFailed, "-job", "BackoffLimitExceeded",
						"exited with code 3", "the database refused the schema")
				} else {
					require.NoError(t, theirErr)
					require.NoError(t, ourErr)
				}
				want := theirWrites.TakeObjectWrites()
				require.Greater(t, len(want), 5)
				require.Equal(t, want, ourWrites.TakeObjectWrites(), "%+v", step)
				require.Equal(t, theirs.History(), ours.History(), "%+v", step)
			}
		})
	}
}

// Helm 3.19's rollback fails here, because the kept object is not in the failed revision.
func TestUndoTakesBackAnObjectThatTheUpgradeKept(t *testing.T) {
	f := NewFixture(t)
	f.Install(hooksChart(f), SkipHooks)
	f.RequireError(ErrOf(f.TryUpgrade(Set("fail=post-upgrade,extras=false"))),
		codes.FailedPrecondition, kdu.HookFailed, "The upgrade was undone")
	require.NotNil(t, f.Get("ServiceAccount", "pruned"))
	require.True(t, f.Status().GetReady())
}

func TestSkipHooksRunsNone(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.Install(hooksChart(f), SkipHooks)
	f.Upgrade(SkipHooks)
	f.Uninstall(SkipHooks)
	require.Equal(t, []string{
		"POST namespaces/" + f.Namespace, "POST serviceaccounts/pruned", "POST secrets/kept-at-uninstall", "POST configmaps/main",
		"POST roles/kept-at-upgrade", "POST services/main",
		"PATCH configmaps/main", "PATCH services/main",
		"DELETE services/main", "DELETE configmaps/main", "DELETE serviceaccounts/pruned",
	}, recorder.TakeObjectWrites())
}

func TestFailedPreUpgradeHookOnlyMarksTheRevision(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap, Job("helm.sh/hook: pre-upgrade")), Set("value=old"))
	failure := f.RequireError(ErrOf(f.TryUpgrade(Set("value=new,tag=missing"), StuckAfter(time.Second))),
		codes.FailedPrecondition, kdu.Stuck,
		"pre-upgrade hook task", "ImagePullBackOff", "registry.invalid/nf:missing", "No object was changed")
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED, f.Operation(failure.OperationID).GetUndo())
	require.Equal(t, "1 deployed, 2 failed", f.History())
	require.True(t, f.Status().GetReady())

	f.Upgrade(Set("other=1"))
	require.Equal(t, "old", f.ConfigMap("config")["value"], "the failed revision's values are not kept")
}

func TestFailedPreDeleteHookLeavesTheReleaseDeployed(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap, Job("helm.sh/hook: pre-delete")), Set("tag=fails"))
	f.RequireError(ErrOf(f.TryUninstall()), codes.FailedPrecondition, kdu.HookFailed, "pre-delete hook task")
	require.Equal(t, "1 deployed", f.History())
	f.Upgrade(Set("tag=1"))
	f.Uninstall()
	require.Nil(t, f.Get("ConfigMap", "config"))
}

func TestUndoOfAnInstallOutlastsItsFailingDeleteHook(t *testing.T) {
	f := NewFixture(t)
	err := ErrOf(f.TryInstall(f.ChartOf(Deployment, Job("helm.sh/hook: pre-delete")), Set("tag=missing"), StuckAfter(time.Second)))
	op := f.Operation(f.RequireError(err, codes.FailedPrecondition, kdu.Stuck, "The install was undone").OperationID)
	require.Contains(t, op.GetWarnings()[0], "pre-delete hook task")
	require.Nil(t, f.Get("Deployment.apps", "main"))
	require.Empty(t, f.History())
}

func TestRepeatedUninstallDoesNotRepeatItsPreDeleteHooks(t *testing.T) {
	f := NewFixture(t)
	hook := `{apiVersion: v1, kind: Secret, metadata: {name: hook, annotations: {helm.sh/hook: pre-delete}}}`
	f.Install(f.ChartOf(ConfigMap, hook))
	f.Patch("ConfigMap", "config", "metadata: {finalizers: [example.com/hold]}")
	f.RequireError(ErrOf(f.TryUninstall(Timeout(5*time.Second))), codes.DeadlineExceeded, kdu.Timeout, "example.com/hold")
	first := f.Field("Secret", "hook", "metadata", "uid")
	f.Patch("ConfigMap", "config", "metadata: {finalizers: null}")
	f.Uninstall()
	require.Equal(t, first, f.Field("Secret", "hook", "metadata", "uid"))
}

func TestHookMayGenerateItsName(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(strings.Replace(Job("helm.sh/hook: pre-install"), "name: task", "generateName: task-", 1)))
	require.Regexp(t, `^task-\w+-\w+$`, f.Pods()[0].Name)
	require.EqualValues(t, "Succeeded", f.Pods()[0].Status.Phase)
}

func TestHookThatIsRemovedAtOnceStillReportsItsOutcome(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(Job("helm.sh/hook: 'pre-install,pre-upgrade'") + "\n  ttlSecondsAfterFinished: 0"))
	f.RequireError(ErrOf(f.TryUpgrade(Set("tag=fails"))), codes.FailedPrecondition, kdu.HookFailed, "BackoffLimitExceeded")
}

func TestHookMayUseAKindThatTheReleaseAdds(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(CRD(f.APIGroup()),
		`{apiVersion: `+f.APIGroup()+`/v1, kind: Widget, metadata: {name: w, annotations: {helm.sh/hook: post-install}}}`))
	require.NotNil(t, f.Get("Widget."+f.APIGroup(), "w"))
}

func TestUndoneInstallLeavesNoHookThatMayYetRun(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(Job("helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded"))
	f.RequireError(ErrOf(f.TryInstall(archive, Set("tag=missing"), StuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck)
	require.Nil(t, f.Get("Job.batch", "task"))

	// A hook that has failed stays, as with Helm, so that its log can be read.
	f.RequireError(ErrOf(f.TryInstall(archive, Set("tag=fails"))),
		codes.FailedPrecondition, kdu.HookFailed, "left in place: Job "+f.Namespace+"/task")
	f.RequireError(ErrOf(f.TryInstall(archive)), codes.FailedPrecondition, kdu.HookFailed, "already exists", "delete the object")
}
