package lifecycle

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestScaleGoesThroughTheValues(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.Pack(Files{
		"values.yaml": "{replicaCount: 1, db: {replicas: '1'}, unused: {replicaCount: 1}, lazy: {replicaCount: 2}, " +
			"list: [{replicas: 1}], tag: '1'}",
		"templates/all.yaml": ScaledDeployment("main", "{{ .Values.replicaCount }}") + "\n---" + ScaledDeployment("db",
			"{{ .Values.db.replicas }}") +
			"\n---" + ScaledDeployment("lazy", "{{ .Values.lazy.replicaCount | default 1 }}") + "\n---" + LoadBalancer,
	}), SkipWait)
	replicas := func(name string) string { return f.Field("Deployment.apps", name, "spec", "replicas") }

	// The load balancer is never ready, but a scale waits only for the workloads that it changes.
	require.Equal(t, "Scaled to 3", f.Scale("", 3).GetInstance().GetDescription())
	require.Equal(t, "3", f.Field("Deployment.apps", "main", "status", "readyReplicas"))
	f.Scale("db", 0)
	f.Scale("db", 0)
	f.Upgrade(Set("tag=2"), SkipWait)
	require.Equal(t, "3 0", replicas("main")+" "+replicas("db"))
	require.Equal(t, `{"db":{"replicas":0},"replicaCount":3,"tag":2}`, f.GetValues(&kdumgrv1.GetValuesRequest{}))

	before := f.History()
	const precondition, paths = codes.FailedPrecondition, `are "" (the top level), "db", "lazy", "unused"`
	f.RequireError(ErrOf(f.TryScale("amf", 2)), precondition, kdu.NotScalable, `under "amf"`, paths)
	f.RequireError(ErrOf(f.TryScale("unused", 1)), precondition, kdu.NotScalable, "unused.replicaCount changes no workload", paths)
	f.RequireError(ErrOf(f.TryScale("lazy", 0)), precondition, kdu.NotScalable, "Deployment lazy a count of 1")
	f.RequireError(ErrOf(f.TryScale("", -1)), codes.InvalidArgument, kdu.InvalidArgument, "replicas")
	f.RequireError(ErrOf(f.Server.Scale(f.Ctx, &kdumgrv1.ScaleRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release})),
		codes.InvalidArgument, kdu.InvalidArgument, "replicas: is required")
	require.Equal(t, before, f.History())

	f.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {pods: "0"}}}`)
	f.Eventually("the quota counts", func() bool { return f.Field("ResourceQuota", "full", "status", "hard") != "<nil>" })
	f.RequireError(ErrOf(f.TryScale("db", 2, StuckAfter(time.Second))), precondition, kdu.Stuck, "exceeded quota", "The scaling was undone")
	require.Equal(t, "0", replicas("db"))
}

func TestScaleChangesNoDefault(t *testing.T) {
	f := NewFixture(t)
	plain := func(imsi string) Option {
		return ChartFrom(&kdumgrv1.Chart{Files: Files{"values.yaml": "{replicas: 0, value: " + imsi + "}",
			"all.yaml": ScaledDeployment("main", "{{ .Values.replicas }}") + "\n---" + ConfigMap}})
	}
	f.Install(nil, plain("999010000000123"))
	f.Upgrade(plain("1"), ValuesPolicy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE))
	f.Scale("", 1)
	require.Equal(t, "999010000000123", f.ConfigMap("config")["value"])
}

func TestScaleRunsNoJobAgainAndWarnsOfANewPassword(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ScaledDeployment("main", "{{ .Values.replicas }}"), Job("")+"\n  ttlSecondsAfterFinished: 0",
		`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "{{ randAlphaNum 12 }}"}}`), Set("replicas=0"))
	f.Eventually("the Job is cleared away", func() bool { return f.Get("Job.batch", "task") == nil })
	recorder := f.NewRecorder()
	require.Contains(t, fmt.Sprint(f.RegisterCluster(recorder.Kubeconfig).Scale("", 1).GetOperation().GetWarnings()), "/db changes too")
	require.Equal(t, []string{"PATCH secrets/db", "PATCH deployments/main"}, recorder.TakeObjectWrites())
}
