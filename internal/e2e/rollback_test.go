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

func (s *site) tryRollback(revision int32, args ...arg) (*kdumgrv1.RollbackResponse, error) {
	r := s.request(args)
	return s.server.Rollback(s.ctx, &kdumgrv1.RollbackRequest{
		ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Options: r.Options, Revision: revision, ExpectedRevision: r.ExpectedRevision, RequestId: r.RequestId,
	})
}

// rollback returns the new revision's description.
func (s *site) rollback(revision int32, args ...arg) string {
	s.Helper()
	resp, err := s.tryRollback(revision, args...)
	require.NoError(s, err)
	return resp.GetInstance().GetDescription()
}

func (s *site) valuesOf(req *kdumgrv1.GetValuesRequest) string {
	s.Helper()
	req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, s.name
	resp, err := s.server.GetValues(s.ctx, req)
	require.NoError(s, err)
	return strings.Join(strings.Fields(resp.GetValues()), "")
}

// revisions reads History two at a time.
func (s *site) revisions() (all []*kdumgrv1.Instance) {
	s.Helper()
	for req := (&kdumgrv1.HistoryRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, PageSize: 2}); ; {
		resp, err := s.server.History(s.ctx, req)
		require.NoError(s, err)
		all = append(all, resp.GetRevisions()...)
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			return all
		}
	}
}

// breakable has an object that the cluster refuses if the value `broken` is set, after the ConfigMap is written.
const breakable = configMap + `
{{- if .Values.broken }}
---
{apiVersion: v1, kind: Service, metadata: {name: broken}, spec: {ports: [{port: 0}]}}
{{- end }}`

func TestRollbackPassesOverAnUndoneUpgrade(t *testing.T) {
	s := newSite(t).ownCluster()
	repo := s.newWeb(nil)
	first := s.install(nil, from(ref(repo.put("/1.tgz", s.chartOf(breakable)))), set("value=one")).GetInstance()
	s.refused(errOf(s.tryRollback(0)), codes.NotFound, kdu.RevisionNotFound, "no good revision before")
	s.upgrade(from(ref(repo.put("/2.tgz", s.chartOf(breakable, `{apiVersion: v1, kind: Secret, metadata: {name: later}}`)))), set("value=two"))
	require.Error(t, errOf(s.tryUpgrade(set("value=three,broken=true"))))
	repo.goDown()

	require.Equal(t, "Rollback to 1", s.rollback(0))
	require.Equal(t, "one", s.config("config")["value"])
	require.Nil(t, s.get("Secret", "later"))
	require.Equal(t, "1 superseded, 2 superseded, 3 failed, 4 superseded, 5 deployed", s.history())
	revisions := s.revisions()
	require.Len(t, revisions, 5)
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_FAILED, revisions[2].GetState())
	require.Contains(t, revisions[2].GetDescription(), "Service")
	require.Equal(t, first.GetChartDigest(), revisions[4].GetChartDigest())
	require.NotEqual(t, first.GetChartDigest(), revisions[3].GetChartDigest())
	require.Equal(t, `{"value":"one"}`, s.valuesOf(&kdumgrv1.GetValuesRequest{}))
	require.Equal(t, `{"broken":true,"value":"three"}`, s.valuesOf(&kdumgrv1.GetValuesRequest{Revision: 3}))

	s.refused(errOf(s.tryRollback(0)), codes.NotFound, kdu.RevisionNotFound)
	s.refused(errOf(s.tryRollback(9)), codes.NotFound, kdu.RevisionNotFound, "only 1, 2, 3, 4, 5")
	s.refused(errOf(s.tryRollback(2, func(r *kdumgrv1.UpgradeRequest) { r.ExpectedRevision = 4 })), codes.Aborted, kdu.RevisionMismatch)
	s.rollback(2)
	require.NotNil(t, s.get("Secret", "later"))

	// What is kept after a failure is the content now, and Helm's rollbacks count as ours do.
	require.Error(t, errOf(s.tryUpgrade(set("value=kept,broken=true"), keepOnFailure)))
	require.Equal(t, "Rollback to 6", s.rollback(0))
	s.upgrade(set("value=nine"))
	s.helm3().run("rollback", "4")
	require.Equal(t, "Rollback to 1", s.rollback(0))
}

func TestFailedRollbackHookIsNamedAndLocksNothing(t *testing.T) {
	s := newSite(t)
	s.install(s.caseChart("failing-rollback-hook"))
	s.upgrade()
	s.refused(errOf(s.tryRollback(1, stuckAfter(time.Second))), codes.FailedPrecondition, kdu.Stuck,
		"pre-rollback hook", "Job "+s.namespace+"/hss-restore", "registry.invalid/hss:missing")
	require.Equal(t, "1 superseded, 2 deployed, 3 failed", s.history())
	require.Equal(t, "Rollback to 1", s.rollback(0, skipHooks))
	s.upgrade()
	require.Equal(t, "5", s.config("hss")["revision"])
}

func TestFailedRollbackIsUndoneWithoutHooks(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	s.install(s.chartOf(configMap, job("helm.sh/hook: post-rollback")), set("value=one,tag=fails"), pullSecret("pull", "revoked"))
	s.upgrade(chart(s.chartOf(configMap, `{apiVersion: v1, kind: Secret, metadata: {name: hook, annotations: {helm.sh/hook: pre-rollback}}}`)),
		set("value=two"), pullSecret("pull", "current"))
	recorder.take()
	s.refused(errOf(s.tryRollback(0)), codes.FailedPrecondition, kdu.HookFailed, "The rollback was undone: revision 4 has the content of revision 2")
	require.Equal(t, []string{"PATCH configmaps/config", "POST jobs/task", "PATCH configmaps/config"}, recorder.takeObjectWrites())
	require.Equal(t, "two", s.config("config")["value"])
	require.Equal(t, "Rollback to 1", s.rollback(0, skipHooks))
	require.Contains(t, s.secret("pull", ".dockerconfigjson"), "current")
}

func TestGetValuesMasksByKeyAndKeepsNumbers(t *testing.T) {
	s := newSite(t)
	archive := s.pack(files{
		"values.yaml": "{port: 80, gone: 1}", "templates/secret.yaml": `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "{{ .Values.password }}"}}`,
		"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/values.yaml": "replicas: 2",
	})
	s.install(archive, values("{imsi: 999700000000000001, password: hunter2, gone: null}"), sensitive(set("pin=1234")))
	const masked = `"imsi":999700000000000001,"password":"__MASKED__","pin":"__MASKED__"`
	require.Equal(t, `{"gone":null,`+masked+`}`, s.valuesOf(&kdumgrv1.GetValuesRequest{}))
	require.Equal(t, `{"db":{"global":{},"replicas":2},`+masked+`,"port":80}`, s.valuesOf(&kdumgrv1.GetValuesRequest{All: true}))
	require.Contains(t, s.valuesOf(&kdumgrv1.GetValuesRequest{RevealSecrets: true}), `"password":"hunter2","pin":1234`)

	// Helm drops a revision's annotations when it supersedes it.
	s.helm3().upgrade(archive, "--set=pin=5678")
	require.Equal(t, `{"pin":"__MASKED__"}`, s.valuesOf(&kdumgrv1.GetValuesRequest{}))
	s.refused(errOf(s.server.GetValues(s.ctx, &kdumgrv1.GetValuesRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: "none"})), codes.NotFound, kdu.InstanceNotFound)
}
