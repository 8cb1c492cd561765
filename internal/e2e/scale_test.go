package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *site) tryScale(resource string, replicas int32, args ...arg) (*kdumgrv1.ScaleResponse, error) {
	r := s.request(args)
	return s.server.Scale(s.ctx, &kdumgrv1.ScaleRequest{
		ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Options: r.Options, Async: r.Async, Resource: resource, Replicas: &replicas,
	})
}

// scale also checks that GetScale agrees.
func (s *site) scale(resource string, replicas int32) *kdumgrv1.ScaleResponse {
	s.Helper()
	resp, err := s.tryScale(resource, replicas)
	require.NoError(s, err)
	got, err := s.server.GetScale(s.ctx, &kdumgrv1.GetScaleRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, Resource: resource})
	require.NoError(s, err)
	require.Equal(s, replicas, got.GetReplicas())
	return resp
}

// scaled returns a Deployment of the name, with a template for its count.
func scaled(name, replicas string) string {
	return strings.ReplaceAll(deployment, "main", name) + "\n  replicas: " + replicas
}

func scalesItsAMF(s *site, archive []byte) {
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	s.install(archive)
	const amf = "nf-free5gc-amf-amf"
	for _, count := range []int32{3, 0, 1} {
		recorder.take()
		s.scale("free5gc-amf.amf", count)
		require.Equal(s, []string{"PATCH deployments/" + amf}, recorder.takeObjectWrites())
		require.Equal(s, fmt.Sprint(count), strings.Replace(s.field("Deployment.apps", amf, "status", "readyReplicas"), "<nil>", "0", 1))
	}
	s.refused(errOf(s.tryScale("amf", 2)), codes.FailedPrecondition, kdu.NotScalable, `"free5gc-amf.amf"`, `"free5gc-upf.upf"`)
	s.uninstall()
}

func TestScaleGoesThroughTheValues(t *testing.T) {
	s := newSite(t)
	s.install(s.pack(files{
		"values.yaml": "{replicaCount: 1, db: {replicas: '1'}, unused: {replicaCount: 1}, lazy: {replicaCount: 2}, list: [{replicas: 1}], tag: '1'}",
		"templates/all.yaml": scaled("main", "{{ .Values.replicaCount }}") + "\n---" + scaled("db", "{{ .Values.db.replicas }}") +
			"\n---" + scaled("lazy", "{{ .Values.lazy.replicaCount | default 1 }}") + "\n---" + loadBalancer,
	}), skipWait)
	replicas := func(name string) string { return s.field("Deployment.apps", name, "spec", "replicas") }

	// The load balancer is never ready, and is none of a scale's business.
	require.Equal(t, "Scaled to 3", s.scale("", 3).GetInstance().GetDescription())
	require.Equal(t, "3", s.field("Deployment.apps", "main", "status", "readyReplicas"))
	s.scale("db", 0)
	s.scale("db", 0)
	s.upgrade(set("tag=2"), skipWait)
	require.Equal(t, "3 0", replicas("main")+" "+replicas("db"))
	require.Equal(t, `{"db":{"replicas":0},"replicaCount":3,"tag":2}`, s.valuesOf(&kdumgrv1.GetValuesRequest{}))

	before := s.history()
	const precondition, paths = codes.FailedPrecondition, `are "", "db", "lazy", "unused"`
	s.refused(errOf(s.tryScale("amf", 2)), precondition, kdu.NotScalable, `under "amf"`, paths)
	s.refused(errOf(s.tryScale("unused", 1)), precondition, kdu.NotScalable, "unused.replicaCount changes no workload", paths)
	s.refused(errOf(s.tryScale("lazy", 0)), precondition, kdu.NotScalable, "Deployment lazy a count of 1")
	s.refused(errOf(s.tryScale("", -1)), codes.InvalidArgument, kdu.InvalidArgument, "replicas")
	s.refused(errOf(s.server.Scale(s.ctx, &kdumgrv1.ScaleRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name})), codes.InvalidArgument, kdu.InvalidArgument, "replicas: is required")
	require.Equal(t, before, s.history())

	s.create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {pods: "0"}}}`)
	s.eventually("the quota counts", func() bool { return s.field("ResourceQuota", "full", "status", "hard") != "<nil>" })
	s.refused(errOf(s.tryScale("db", 2, stuckAfter(time.Second))), precondition, kdu.Stuck, "exceeded quota", "The scaling was undone")
	require.Equal(t, "0", replicas("db"))
}

func TestScaleChangesNoDefault(t *testing.T) {
	s := newSite(t)
	plain := func(imsi string) arg {
		return from(&kdumgrv1.Chart{Files: files{"values.yaml": "{replicas: 0, value: " + imsi + "}", "all.yaml": scaled("main", "{{ .Values.replicas }}") + "\n---" + configMap}})
	}
	s.install(nil, plain("999010000000123"))
	s.upgrade(plain("1"), policy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE))
	s.scale("", 1)
	require.Equal(t, "999010000000123", s.config("config")["value"])
}

func TestScaleRunsNoJobAgainAndWarnsOfANewPassword(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(scaled("main", "{{ .Values.replicas }}"), job("")+"\n  ttlSecondsAfterFinished: 0",
		`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "{{ randAlphaNum 12 }}"}}`), set("replicas=0"))
	s.eventually("the Job is cleared away", func() bool { return s.get("Job.batch", "task") == nil })
	recorder := s.newRecorder()
	require.Contains(t, fmt.Sprint(s.register(recorder.kubeconfig).scale("", 1).GetOperation().GetWarnings()), "/db changes too")
	require.Equal(t, []string{"PATCH secrets/db", "PATCH deployments/main"}, recorder.takeObjectWrites())
}
