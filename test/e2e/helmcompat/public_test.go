package helmcompat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// This test does not call t.Parallel itself, so that it has ended before TestCharts installs free5gc with its fixed node port.
func TestUpgradeWritesOnlyWhatDiffers(t *testing.T) {
	for name, change := range map[string]string{"podinfo": "ui.message=hello", "free5gc": "free5gc-amf.amf.replicaCount=2"} {
		t.Run(name, func(t *testing.T) {
			archive, f := PublicChart(t, name), NewFixture(t)
			recorder := f.NewRecorder()
			f = f.RegisterCluster(recorder.Kubeconfig)
			f.Install(archive, SkipWait)
			recorder.TakeWrites()

			f.Upgrade(Chart(archive), SkipWait)
			require.Equal(t, []string{"POST secrets/" + RecordPrefix + "nf.v2", "PUT secrets/" + RecordPrefix + "nf.v2",
				"PUT secrets/" + RecordPrefix + "nf.v1"}, recorder.TakeWrites())
			f.Upgrade(Chart(archive), Set(change), SkipWait)
			require.Len(t, recorder.TakeObjectWrites(), 1)
			f.Uninstall(SkipWait)
		})
	}
}

func TestRedisKeepsItsPasswordThroughAnUpgrade(t *testing.T) {
	f := NewFixture(t)
	f.Install(PublicChart(f, "redis"))
	password := f.Secret("nf-redis", "redis-password")
	f.Upgrade(Set("replica.replicaCount=1"))
	require.Equal(t, "1", f.Field("StatefulSet.apps", "nf-redis-replicas", "spec", "replicas"))
	require.Equal(t, password, f.Secret("nf-redis", "redis-password"))
}

func TestExampleKeepsItsPasswordThroughAnUpgrade(t *testing.T) {
	f := NewFixture(t)
	require.Empty(t, f.Install(f.ExampleChart(), Strict).GetOperation().GetWarnings())
	password := f.Secret("nrf-nf", "password")
	f.Upgrade(Set("heartbeat=30"))
	require.Contains(t, f.ConfigMap("nrf-nf")["profile.json"], `"heartBeatTimer":30`)
	require.Equal(t, password, f.Secret("nrf-nf", "password"))
}

func scalesItsAMF(f *Fixture, archive []byte) {
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.Install(archive)
	const amf = "nf-free5gc-amf-amf"
	for _, count := range []int32{3, 0, 1} {
		recorder.TakeWrites()
		f.Scale("free5gc-amf.amf", count)
		require.Equal(f, []string{"PATCH deployments/" + amf}, recorder.TakeObjectWrites())
		require.Equal(f, fmt.Sprint(count), strings.Replace(f.Field("Deployment.apps", amf, "status", "readyReplicas"), "<nil>", "0", 1))
	}
	f.RequireError(ErrOf(f.TryScale("amf", 2)), codes.FailedPrecondition, kdu.NotScalable, `"free5gc-amf.amf"`, `"free5gc-upf.upf"`)
	f.Uninstall()
}

func runsAsStackWithRadio(f *Fixture, free5gc []byte) {
	f = f.WithOwnClusterID().ForStack()
	const service = "core-free5gc-amf-amf-n2"
	req := f.StackRequest(
		f.App("radio", After("core"), Chart(PublicChart(f, "ueransim")), Set("gnb.amf.service.ngap.enabled=true"),
			FromApp(&kdumgrv1.FromApp{Key: "gnb.amf.n2if.ipAddress", App: "core", Service: service})),
		f.App("core", nil, Chart(free5gc), Set("global.amf.service.ngap.enabled=true")))
	require.Equal(f, "core installed, radio installed", Outcomes(f.ApplyStack(req).GetStack()))
	address := f.OfApp("core").Field("Service", service, "spec", "clusterIP")
	require.Contains(f, f.OfApp("radio").ConfigMap("gnb-configmap")["gnb-config.yaml"], "- address: "+address+"\n")
	require.True(f, f.OfApp("radio").Status().GetReady())
	require.Equal(f, "core unchanged, radio unchanged", Outcomes(f.ApplyStack(req).GetStack()))

	objects := manifestObjects(f.OfApp("core"))
	require.Empty(f, f.DeleteStack().GetOperation().GetWarnings())
	requireGone(f.OfApp("core"), objects)
	for _, namespace := range []string{f.Namespace, f.OfApp("core").Namespace, f.OfApp("radio").Namespace} {
		require.Nil(f, f.Get("Namespace", namespace))
	}
	require.Empty(f, f.InNamespace("").Instances())
}
