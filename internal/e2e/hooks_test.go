package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// TestWritesComeInHelmsOrder runs each story with Helm 3 and with kdumgr, and compares after every
// step the writes that took effect, and the history.
func TestWritesComeInHelmsOrder(t *testing.T) {
	t.Parallel()
	type step struct {
		verb, set string
		// undo is Helm's --atomic, and our default.
		undo, fails bool
	}
	install, uninstall := step{verb: "install", set: "fail=none"}, step{verb: "uninstall"}
	for name, story := range map[string][]step{
		"a whole life":               {install, {verb: "upgrade", set: "extras=false"}, {verb: "upgrade", set: "extras=false"}, uninstall},
		"pre-install fails, kept":    {{verb: "install", set: "fail=pre-install", fails: true}, uninstall},
		"pre-install fails, undone":  {{verb: "install", set: "fail=pre-install", undo: true, fails: true}},
		"post-install fails, undone": {{verb: "install", set: "fail=post-install", undo: true, fails: true}},
		"pre-upgrade fails, kept":    {install, {verb: "upgrade", set: "fail=pre-upgrade", fails: true}},
		"post-upgrade fails, undone": {install, {verb: "upgrade", set: "fail=post-upgrade", undo: true, fails: true}},
	} {
		t.Run(name, func(t *testing.T) {
			ours := newSite(t)
			archive, ourWrites, theirWrites := ours.hooksChart(), ours.newRecorder(), ours.newRecorder()
			ours = ours.register(ourWrites.kubeconfig)
			theirs := ours.in(ours.namespace + "-helm").helm3()
			theirs.kubeconfigFile = ours.file("kubeconfig", []byte(theirWrites.kubeconfig))
			for _, s := range []*site{ours, theirs.site} {
				s.create()
				s.eventually("pods can be created", func() bool { return s.get("ServiceAccount", "default") != nil })
			}

			for _, step := range story {
				args, flags := []arg{set(step.set), keepOnFailure}, []string{ours.file("chart.tgz", archive), "--set=" + step.set}
				if step.undo {
					args, flags = args[:1], append(flags, "--atomic")
				}
				var ourErr error
				switch step.verb {
				case "install":
					ourErr = errOf(ours.tryInstall(archive, args...))
				case "upgrade":
					ourErr = errOf(ours.tryUpgrade(args...))
				case "uninstall":
					ourErr, flags = errOf(ours.tryUninstall()), nil
				}
				_, theirErr := theirs.try(step.verb, flags...)
				if step.fails {
					require.Error(t, theirErr)
					ours.refused(ourErr, codes.FailedPrecondition, kdu.HookFailed, "-job", "BackoffLimitExceeded", "exited with code 3", "the database refused the schema")
				} else {
					require.NoError(t, theirErr)
					require.NoError(t, ourErr)
				}
				want := theirWrites.takeObjectWrites()
				require.Greater(t, len(want), 5)
				require.Equal(t, want, ourWrites.takeObjectWrites(), "%+v", step)
				require.Equal(t, theirs.history(), ours.history(), "%+v", step)
			}
		})
	}
}

// Helm 3.19 stops here, because the kept object is not in the failed revision.
func TestUndoTakesBackAnObjectThatTheUpgradeKept(t *testing.T) {
	s := newSite(t)
	s.install(s.hooksChart(), skipHooks)
	s.refused(errOf(s.tryUpgrade(set("fail=post-upgrade,extras=false"))), codes.FailedPrecondition, kdu.HookFailed, "The upgrade was undone")
	require.NotNil(t, s.get("ServiceAccount", "pruned"))
	require.True(t, s.status().GetReady())
}

func TestSkipHooksRunsNone(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	s.install(s.hooksChart(), skipHooks)
	s.upgrade(skipHooks)
	s.uninstall(skipHooks)
	require.Equal(t, []string{
		"POST namespaces/" + s.namespace, "POST serviceaccounts/pruned", "POST secrets/kept-at-uninstall", "POST configmaps/main",
		"POST roles/kept-at-upgrade", "POST services/main",
		"PATCH configmaps/main", "PATCH services/main",
		"DELETE services/main", "DELETE configmaps/main", "DELETE serviceaccounts/pruned",
	}, recorder.takeObjectWrites())
}

func TestFailedPreUpgradeHookOnlyMarksTheRevision(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(configMap, job("helm.sh/hook: pre-upgrade")), set("value=old"))
	told := s.refused(errOf(s.tryUpgrade(set("value=new,tag=missing"), stuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck,
		"pre-upgrade hook task", "ImagePullBackOff", "registry.invalid/nf:missing", "No object was changed")
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED, s.operation(told.operationID).GetUndo())
	require.Equal(t, "1 deployed, 2 failed", s.history())
	require.True(t, s.status().GetReady())

	s.upgrade(set("other=1"))
	require.Equal(t, "old", s.config("config")["value"], "the failed revision's values are not kept")
}

func TestFailedPreDeleteHookLeavesTheReleaseDeployed(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(configMap, job("helm.sh/hook: pre-delete")), set("tag=fails"))
	s.refused(errOf(s.tryUninstall()), codes.FailedPrecondition, kdu.HookFailed, "pre-delete hook task")
	require.Equal(t, "1 deployed", s.history())
	s.upgrade(set("tag=1"))
	s.uninstall()
	require.Nil(t, s.get("ConfigMap", "config"))
}

func TestUndoOfAnInstallOutlastsItsFailingDeleteHook(t *testing.T) {
	s := newSite(t)
	err := errOf(s.tryInstall(s.chartOf(deployment, job("helm.sh/hook: pre-delete")), set("tag=missing"), stuckAfter(time.Second)))
	op := s.operation(s.refused(err, codes.FailedPrecondition, kdu.Stuck, "The install was undone").operationID)
	require.Contains(t, op.GetWarnings()[0], "pre-delete hook task")
	require.Nil(t, s.get("Deployment.apps", "main"))
	require.Empty(t, s.history())
}

func TestRepeatedUninstallDoesNotRepeatItsPreDeleteHooks(t *testing.T) {
	s := newSite(t)
	hook := `{apiVersion: v1, kind: Secret, metadata: {name: hook, annotations: {helm.sh/hook: pre-delete}}}`
	s.install(s.chartOf(configMap, hook))
	s.patch("ConfigMap", "config", "metadata: {finalizers: [example.com/hold]}")
	s.refused(errOf(s.tryUninstall(timeout(5*time.Second))), codes.DeadlineExceeded, kdu.Timeout, "example.com/hold")
	first := s.field("Secret", "hook", "metadata", "uid")
	s.patch("ConfigMap", "config", "metadata: {finalizers: null}")
	s.uninstall()
	require.Equal(t, first, s.field("Secret", "hook", "metadata", "uid"))
}

func TestHookMayGenerateItsName(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(strings.Replace(job("helm.sh/hook: pre-install"), "name: task", "generateName: task-", 1)))
	require.Regexp(t, `^task-\w+-\w+$`, s.pods()[0].Name)
	require.EqualValues(t, "Succeeded", s.pods()[0].Status.Phase)
}

func TestHookThatIsRemovedAtOnceStillReportsItsOutcome(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(job("helm.sh/hook: 'pre-install,pre-upgrade'") + "\n  ttlSecondsAfterFinished: 0"))
	s.refused(errOf(s.tryUpgrade(set("tag=fails"))), codes.FailedPrecondition, kdu.HookFailed, "BackoffLimitExceeded")
}

func TestHookMayUseAKindThatTheReleaseAdds(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(crd(s.group()), `{apiVersion: `+s.group()+`/v1, kind: Widget, metadata: {name: w, annotations: {helm.sh/hook: post-install}}}`))
	require.NotNil(t, s.get("Widget."+s.group(), "w"))
}

func TestUndoneInstallLeavesNoHookThatMayYetRun(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(job("helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded"))
	s.refused(errOf(s.tryInstall(archive, set("tag=missing"), stuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck)
	require.Nil(t, s.get("Job.batch", "task"))

	// One that has failed stays for its log, as with Helm.
	s.refused(errOf(s.tryInstall(archive, set("tag=fails"))), codes.FailedPrecondition, kdu.HookFailed, "left in place: Job "+s.namespace+"/task")
	s.refused(errOf(s.tryInstall(archive)), codes.FailedPrecondition, kdu.HookFailed, "already exists", "delete it")
}
