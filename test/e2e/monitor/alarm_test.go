package monitor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestRolloutRestartAndAutoscalerGiveNoAlarm(t *testing.T) {
	f := monitored(NewFixture(t), adminKubeconfig())
	f.Install(f.ChartOf(ScaledDeployment("main", "1")))

	// The container has exited once, and its next run takes several checks to become ready.
	f.SetPodState(false, fmt.Sprintf(`restartCount: 1, state: {running: {startedAt: %q}}, lastState: {terminated: {exitCode: 137}}`,
		time.Now().Add(time.Second).UTC().Format(time.RFC3339)))
	require.Contains(t, f.AwaitObserved(Progressing, false).GetMessage(), "container main is running but not ready")
	require.NotContains(t, f.AwaitChecks(3), Degraded)
	f.RevivePod()
	f.AwaitObserved(Healthy, false)

	f.Create(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: main},
		  spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: main}}}`)
	for _, replicas := range []string{"3", "0"} {
		f.Patch("Deployment.apps", "main", "spec: {replicas: "+replicas+"}")
		require.NotContains(t, f.AwaitChecks(2), Degraded)
		f.AwaitObserved(Healthy, false)
	}
	f.Delete("HorizontalPodAutoscaler.autoscaling", "main")

	f.Upgrade(Set("tag=crashes"), SkipWait)
	require.Equal(t, []kdumgrv1.Condition{Progressing}, f.AwaitChecks(3))
	require.Contains(t, f.Observed().GetMessage(), "CrashLoopBackOff")
	f.Upgrade(Set("tag=2"))
	require.Equal(t, Healthy, f.Observed().GetCondition())
	_, types := f.MonitorEvents()
	require.Empty(t, types)
}

func TestOperationsInProgressGiveNoAlarm(t *testing.T) {
	f := monitored(NewFixture(t), adminKubeconfig())
	installed := InBackground(func() error { return ErrOf(f.TryInstall(f.ChartOf(ConfigMap, LoadBalancer))) })
	f.AwaitLoadBalancer()
	require.Equal(t, []kdumgrv1.Condition{Progressing}, f.AwaitChecks(2))
	f.ReadyLoadBalancer()
	require.NoError(t, installed())

	f.Patch("ConfigMap", "config", "metadata: {finalizers: [example.com/hold]}")
	uninstalled := InBackground(func() error {
		return ErrOf(f.Server.Uninstall(f.Ctx, &kdumgrv1.UninstallRequest{ClusterId: f.ClusterID, Name: f.Release, KeepHistory: true}))
	})
	f.Eventually("the Service is gone", func() bool { return f.Get("Service", "gate") == nil })
	f.AwaitChecks(3)
	f.Patch("ConfigMap", "config", "metadata: {finalizers: null}")
	require.NoError(t, uninstalled())

	since := time.Now()
	f.Eventually("a round has passed", func() bool { return f.Connection().GetCheckTime().AsTime().After(since) })
	require.Nil(t, f.Observed(), "a release that was uninstalled on purpose is not missing")
	_, types := f.MonitorEvents()
	require.Empty(t, types)
}

func TestWhatTheCredentialsMayNotReadIsUnknownAndNotBroken(t *testing.T) {
	f := NewFixture(t)
	f = monitored(f, f.NamespacedKubeconfig())
	f.Install(f.ChartOf(ConfigMap, ScaledDeployment("main", "1")))
	require.Equal(t, []kdumgrv1.Condition{Healthy}, f.AwaitChecks(1))
	allow := func(resources string) {
		f.Patch("Role.rbac.authorization.k8s.io", "tenant", `rules: [{apiGroups: ["", apps], verbs: ["*"], resources: [`+resources+`]}]`)
	}
	awaitUnknown := func(forbidden string) {
		f.Eventually(forbidden+" are forbidden", func() bool { return strings.Contains(f.AwaitObserved(Unknown, false).GetMessage(), forbidden) })
		require.Contains(t, f.Observed().GetMessage(), "forbidden")
	}

	f.Patch("Deployment.apps", "main", "spec: {replicas: 0}")
	awaitUnknown("horizontalpodautoscalers")
	allow("secrets, deployments")
	awaitUnknown("configmaps")
	allow("configmaps, deployments")
	awaitUnknown("secrets")
	// The service account's token lasts an hour.
	f.AwaitMonitorEvents("cluster.credentials_expiring")
}

func TestEventsQuoteNeitherValuesNorSecrets(t *testing.T) {
	f := monitored(NewFixture(t), adminKubeconfig())
	secret := `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "{{ .Values.password }}"}}`
	f.Install(f.ChartOf(ConfigMap, Deployment, secret), Set("value=plain-value,tag=plain-tag,password=planted-password"))
	f.Patch("ConfigMap", "config", "data: {value: edited-value}")
	f.Patch("Secret", "db", "stringData: {password: edited-password}")
	f.AwaitObserved(Healthy, true)
	f.CrashPod("cannot log in with planted-password")

	require.Contains(t, f.AwaitObserved(Degraded, true).GetMessage(), "cannot log in with "+kdu.Mask)
	events := f.AwaitMonitorEvents("instance.drifted", "instance.degraded")
	require.Contains(t, events[0].GetMessage(), "ConfigMap config (data.value)")
	require.Equal(t, "not ready: Deployment main (CrashLoopBackOff)", events[1].GetMessage())
	require.NotRegexp(t, "plain-|edited-|planted-", fmt.Sprint(events))
}

func TestCredentialsThatExpireSoonAreReportedOnce(t *testing.T) {
	f := NewFixture(t)
	f = monitored(f, f.KubeconfigThatExpires(time.Now().Add(24*time.Hour)))
	f.Install(f.Pack(nil))
	f.AwaitChecks(2)
	f.AwaitMonitorEvents("cluster.credentials_expiring")

	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: adminKubeconfig()})
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: f.KubeconfigThatExpires(time.Now().Add(time.Hour))})
	f.AwaitMonitorEvents("cluster.credentials_expiring", "cluster.credentials_expiring")
}
