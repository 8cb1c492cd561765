package timing

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// fault is one way to break a site, which has a Deployment "main" and a ConfigMap "config".
type fault struct {
	name string
	// through returns the site's kubeconfig, if it is not the administrator's own.
	through     func() string
	cause, mend func(site *Fixture)
	// intervals is the time in which the fault must show.
	intervals time.Duration
	condition kdumgrv1.Condition
	drifted   bool
	message   string
	// events are those of the fault, and mended is that of its end.
	events []string
	mended string
}

func faults(f *Fixture, chart []byte, files string) []fault {
	replaceKubeconfig := func(kubeconfig string) func(*Fixture) {
		return func(site *Fixture) {
			site.WriteAsOSM(filepath.Join(files, site.ClusterID, ".kube", "config"), kubeconfig)
		}
	}
	patch := func(kind, name, patch string) func(*Fixture) {
		return func(site *Fixture) { site.Patch(kind, name, patch) }
	}
	closing, err := Env.Cluster.NewProxy(func(forward http.Handler) http.Handler { return forward })
	require.NoError(f, err)
	f.Cleanup(closing.Close)
	var outage sandbox.Outage
	return []fault{
		{
			name: "crash", cause: func(site *Fixture) { site.CrashPod("no NRF answers") }, mend: (*Fixture).RevivePod,
			intervals: 3, condition: Degraded, message: "CrashLoopBackOff after 3 restarts; its last run exited with code 1 (Error): no NRF answers",
			events: []string{"instance.degraded"}, mended: "instance.healthy",
		},
		{
			name: "zero", cause: patch("Deployment.apps", "main", "spec: {replicas: 0}"), mend: patch("Deployment.apps", "main", "spec: {replicas: 1}"),
			intervals: 3, condition: Degraded, drifted: true, message: "Deployment main: it was scaled to 0",
			events: []string{"instance.degraded"}, mended: "instance.healthy",
		},
		{
			name: "deleted", cause: func(site *Fixture) { site.Delete("ConfigMap", "config") }, mend: func(site *Fixture) { site.Heal() },
			intervals: 3, condition: Degraded, drifted: true, message: "ConfigMap config: the object is not in the cluster",
			events: []string{"instance.degraded", "instance.drifted"}, mended: "instance.healthy",
		},
		{
			name: "edited", cause: patch("ConfigMap", "config", "data: {value: edited}"), mend: patch("ConfigMap", "config", "data: {value: first}"),
			intervals: 3, condition: Healthy, drifted: true, message: "drifted: ConfigMap config (data.value)",
			events: []string{"instance.drifted"}, mended: "instance.healthy",
		},
		{
			name:      "upgraded",
			cause:     func(site *Fixture) { site.Helm3().Upgrade(chart, "--set", "value=second") },
			mend:      func(site *Fixture) { site.Helm3().Run("rollback") },
			intervals: 3, condition: Healthy, events: []string{"instance.changed"}, mended: "instance.changed",
		},
		{
			name:      "removed",
			cause:     func(site *Fixture) { site.Helm3().Run("uninstall") },
			mend:      func(site *Fixture) { site.Helm3().Install(chart, "--set", "value=first") },
			intervals: 2, condition: Missing, message: "the release is gone", events: []string{"instance.missing"}, mended: "instance.healthy",
		},
		{
			name: "silent", through: func() string { return f.Proxy(outage.Wrap) },
			cause: func(*Fixture) { outage.Reads.Store(true) }, mend: func(*Fixture) { outage.Reads.Store(false) },
			intervals: 3, condition: Unknown, message: "did not respond in time", events: []string{"cluster.offline"}, mended: "cluster.online",
		},
		{
			name: "refused", through: func() string { return f.Kubeconfig(WithServer(closing.URL())) },
			cause: func(*Fixture) { closing.Close() }, mend: replaceKubeconfig(string(Env.Cluster.Kubeconfig)),
			intervals: 2, condition: Unknown, message: "connection refused", events: []string{"cluster.offline"}, mended: "cluster.online",
		},
		{
			name: "expired", cause: replaceKubeconfig(f.KubeconfigThatExpires(time.Now().Add(-time.Minute))),
			mend:      replaceKubeconfig(string(Env.Cluster.Kubeconfig)),
			intervals: 3, condition: Unknown, message: "rejects the kubeconfig's credentials", events: []string{"cluster.offline"}, mended: "cluster.online",
		},
	}
}

func TestEachFaultShowsInTimeWithItsEventsAndOneMoreWhenItIsMended(t *testing.T) {
	const interval = 3 * time.Second
	f := newTimedFixture(t)
	files, chart := f.TempDir(), f.ChartOf(ConfigMap, ScaledDeployment("main", "1"))
	f = f.OnServer(f.StartServer("--files="+files, MonitorEvery(interval)))
	all := faults(f, chart, files)
	sites, brokenAt := make([]*Fixture, len(all)), make([]time.Time, len(all))
	for i, fault := range all {
		kubeconfig := string(Env.Cluster.Kubeconfig)
		if fault.through != nil {
			kubeconfig = fault.through()
		}
		sites[i] = f.InNamespace(fmt.Sprintf("%s-%s", fault.name, f.Namespace[len(f.Namespace)-9:])).RegisterCluster(kubeconfig)
		require.Equal(t, Healthy, sites[i].Install(chart, Set("value=first")).GetInstance().GetObserved().GetCondition())
	}

	for i, fault := range all {
		fault.cause(sites[i])
		brokenAt[i] = time.Now()
	}
	for i, fault := range all {
		events := sites[i].AwaitMonitorEvents(fault.events...)
		require.Less(t, events[len(events)-1].GetTime().AsTime().Sub(brokenAt[i]), fault.intervals*interval, fault.name)
		observed := sites[i].AwaitObserved(fault.condition, fault.drifted)
		require.Contains(t, observed.GetMessage(), fault.message, fault.name)
		if fault.condition == Unknown {
			require.Equal(t, "1.0.0", observed.GetChartVersion(), "the last known version stays")
			require.Less(t, sites[i].Connection().GetLastSeenTime().AsTime(), brokenAt[i].Add(interval))
		}
	}

	for i, fault := range all {
		fault.mend(sites[i])
	}
	for i, fault := range all {
		sites[i].AwaitMonitorEvents(append(fault.events, fault.mended)...)
		require.Empty(t, sites[i].AwaitObserved(Healthy, false).GetMessage(), fault.name)
	}
}
