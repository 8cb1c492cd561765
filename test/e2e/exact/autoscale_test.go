package exact

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestWorkloadKeepsItsCountAsAnAutoscalerArrives(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("hpa-takes-over"), SkipWait)
	require.Equal(t, []string{"CREATE HorizontalPodAutoscaler/amf"}, SummarizeChanges(f.Upgrade(Set("hpa=true"), ValidateOnly).GetChanges()))
	f.Upgrade(Set("hpa=true"), SkipWait)
	require.Equal(t, "5", replicas(f, "amf"))

	f.Patch(deployments, "amf", "spec: {replicas: 3}")
	f.Rollback(1, SkipWait)
	require.Equal(t, "5", replicas(f, "amf"))
	f.Rollback(2, SkipWait)
	require.Equal(t, "5", replicas(f, "amf"))
}

func TestAutoscalerOwnsTheCountUntilItLeavesTheChart(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("hpa-owns-count"), SkipWait)
	f.Patch(deployments, "amf", "spec: {replicas: 5}")

	f.Upgrade(Set("tag=2"), SkipWait)
	require.Equal(t, "5", replicas(f, "amf"))
	f.Rollback(1, SkipWait)
	require.Equal(t, "5", replicas(f, "amf"))
	requireUndone(f, ErrOf(f.TryUpgrade(Set("tag=missing"), failFast)), kdu.Stuck)
	require.Equal(t, "5", replicas(f, "amf"))
	require.Empty(t, f.Drift())

	f.Upgrade(Set("hpa=false"), SkipWait)
	require.Equal(t, "2", replicas(f, "amf"))
}

func TestScaleSetsTheCountOfAnAutoscaledWorkload(t *testing.T) {
	f := NewFixture(t)
	autoscaler := func(name string) string {
		return `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: ` + name + `},
  spec: {maxReplicas: 8, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ` + name + `}}}`
	}
	f.Install(f.ChartOf(
		ScaledDeployment("amf", "{{ .Values.amf.replicaCount }}"), autoscaler("amf"),
		ScaledDeployment("smf", "{{ .Values.smf.replicaCount }}"), autoscaler("smf"),
	), Set("amf.replicaCount=1,smf.replicaCount=1"), SkipWait)
	f.Patch(deployments, "smf", "spec: {replicas: 3}")

	// The second scale asks for the count that the chart already has.
	for range 2 {
		f.Patch(deployments, "amf", "spec: {replicas: 4}")
		scaled, err := f.TryScale("amf", 2, SkipWait)
		require.NoError(t, err)
		requireWarning(f, warningsOf(scaled), "amf is scaled to 2", "HorizontalPodAutoscaler", "will change")
		require.Equal(t, []string{"2", "3"}, []string{replicas(f, "amf"), replicas(f, "smf")})
	}
}
