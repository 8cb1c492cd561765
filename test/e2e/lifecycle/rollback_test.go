package lifecycle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// listRevisions reads History in pages of two.
func listRevisions(f *Fixture) (all []*kdumgrv1.Instance) {
	f.Helper()
	for req := (&kdumgrv1.HistoryRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, PageSize: 2}); ; {
		resp, err := f.Server.History(f.Ctx, req)
		require.NoError(f, err)
		all = append(all, resp.GetRevisions()...)
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			return all
		}
	}
}

func TestRollbackPassesOverAnUndoneUpgrade(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	repo := f.NewWebServer(nil)
	first := f.Install(nil, ChartFrom(Ref(repo.Put("/1.tgz", f.ChartOf(Breakable)))), Set("value=one")).GetInstance()
	f.RequireError(ErrOf(f.TryRollback(0)), codes.NotFound, kdu.RevisionNotFound, "no earlier good revision to roll back to")
	f.Upgrade(ChartFrom(Ref(repo.Put("/2.tgz", f.ChartOf(Breakable, `{apiVersion: v1, kind: Secret, metadata: {name: later}}`)))),
		Set("value=two"))
	require.Error(t, ErrOf(f.TryUpgrade(Set("value=three,broken=true"))))
	repo.GoDown()

	require.Equal(t, "Rollback to 1", f.Rollback(0))
	require.Equal(t, "one", f.ConfigMap("config")["value"])
	require.Nil(t, f.Get("Secret", "later"))
	require.Equal(t, "1 superseded, 2 superseded, 3 failed, 4 superseded, 5 deployed", f.History())
	revisions := listRevisions(f)
	require.Len(t, revisions, 5)
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_FAILED, revisions[2].GetState())
	require.Contains(t, revisions[2].GetDescription(), "Service")
	require.Equal(t, first.GetChartDigest(), revisions[4].GetChartDigest())
	require.NotEqual(t, first.GetChartDigest(), revisions[3].GetChartDigest())
	require.Equal(t, `{"value":"one"}`, f.GetValues(&kdumgrv1.GetValuesRequest{}))
	require.Equal(t, `{"broken":true,"value":"three"}`, f.GetValues(&kdumgrv1.GetValuesRequest{Revision: 3}))

	f.RequireError(ErrOf(f.TryRollback(0)), codes.NotFound, kdu.RevisionNotFound)
	f.RequireError(ErrOf(f.TryRollback(9)), codes.NotFound, kdu.RevisionNotFound, "only 1, 2, 3, 4, 5")
	f.RequireError(ErrOf(f.TryRollback(2, func(r *kdumgrv1.UpgradeRequest) { r.ExpectedRevision = 4 })),
		codes.Aborted, kdu.RevisionMismatch)
	f.Rollback(2)
	require.NotNil(t, f.Get("Secret", "later"))

	// A failed revision that was kept counts as the current content. Helm's rollbacks count in the same way as kdumgr's.
	require.Error(t, ErrOf(f.TryUpgrade(Set("value=kept,broken=true"), KeepOnFailure)))
	require.Equal(t, "Rollback to 6", f.Rollback(0))
	f.Upgrade(Set("value=nine"))
	f.Helm3().Run("rollback", "4")
	require.Equal(t, "Rollback to 1", f.Rollback(0))
}

func TestFailedRollbackHookIsNamedAndLocksNothing(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("failing-rollback-hook"))
	f.Upgrade()
	f.RequireError(ErrOf(f.TryRollback(1, StuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck,
		"pre-rollback hook", "Job "+f.Namespace+"/hss-restore", "registry.invalid/hss:missing")
	require.Equal(t, "1 superseded, 2 deployed, 3 failed", f.History())
	require.Equal(t, "Rollback to 1", f.Rollback(0, SkipHooks))
	f.Upgrade()
	require.Equal(t, "5", f.ConfigMap("hss")["revision"])
}

func TestFailedRollbackIsUndoneWithoutHooks(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.Install(f.ChartOf(ConfigMap, Job("helm.sh/hook: post-rollback")), Set("value=one,tag=fails"), PullSecret("pull", "revoked"))
	f.Upgrade(Chart(f.ChartOf(ConfigMap,
		`{apiVersion: v1, kind: Secret, metadata: {name: hook, annotations: {helm.sh/hook: pre-rollback}}}`)),
		Set("value=two"), PullSecret("pull", "current"))
	recorder.TakeWrites()
	f.RequireError(ErrOf(f.TryRollback(0)),
		codes.FailedPrecondition, kdu.HookFailed, "The rollback was undone: revision 4 has the content of revision 2")
	require.Equal(t, []string{"PATCH configmaps/config", "POST jobs/task", "PATCH configmaps/config"}, recorder.TakeObjectWrites())
	require.Equal(t, "two", f.ConfigMap("config")["value"])
	require.Equal(t, "Rollback to 1", f.Rollback(0, SkipHooks))
	require.Contains(t, f.Secret("pull", ".dockerconfigjson"), "current")
}

func TestGetValuesMasksByKeyAndKeepsNumbers(t *testing.T) {
	f := NewFixture(t)
	archive := f.Pack(Files{
		"values.yaml":           "{port: 80, gone: 1}",
		"templates/secret.yaml": `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "{{ .Values.password }}"}}`,
		"charts/db/Chart.yaml":  "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/values.yaml": "replicas: 2",
	})
	f.Install(archive, Values("{imsi: 999700000000000001, password: hunter2, gone: null}"), Sensitive(Set("pin=1234")))
	const masked = `"imsi":999700000000000001,"password":"__MASKED__","pin":"__MASKED__"`
	require.Equal(t, `{"gone":null,`+masked+`}`, f.GetValues(&kdumgrv1.GetValuesRequest{}))
	require.Equal(t, `{"db":{"global":{},"replicas":2},`+masked+`,"port":80}`, f.GetValues(&kdumgrv1.GetValuesRequest{All: true}))
	require.Contains(t, f.GetValues(&kdumgrv1.GetValuesRequest{RevealSecrets: true}), `"password":"hunter2","pin":1234`)

	// Helm drops a revision's annotations when it supersedes it.
	f.Helm3().Upgrade(archive, "--set=pin=5678")
	require.Equal(t, `{"pin":"__MASKED__"}`, f.GetValues(&kdumgrv1.GetValuesRequest{}))
	f.RequireError(ErrOf(f.Server.GetValues(f.Ctx,
		&kdumgrv1.GetValuesRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: "none"})), codes.NotFound, kdu.InstanceNotFound)
}
