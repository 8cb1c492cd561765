package exact

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// The tests take node ports below 30086, which Kubernetes gives out by itself only when it has no others.

// moveNodePorts upgrades the case nodeport-moves to have exactly these Services.
func moveNodePorts(f *Fixture, ports map[string]int) {
	f.Helper()
	change := []Option{SetJSON("services=" + toJSON(f, ports)), ValuesPolicy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE)}
	require.NotEmpty(f, f.Upgrade(append(change, ValidateOnly)...).GetChanges())
	f.Upgrade(change...)
	requireNodePorts(f, ports)
}

func requireNodePorts(f *Fixture, ports map[string]int) {
	f.Helper()
	for name, port := range ports {
		require.Equal(f, fmt.Sprint(port), query(f, "Service", name, "{.spec.ports[*].nodePort}"), name)
	}
}

func TestNodePortsMoveBetweenServices(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("nodeport-moves"), Set("services.a=30011"))
	defer f.Uninstall()
	for _, ports := range []map[string]int{
		{"a": 30012, "b": 30011},
		// A chain, and then a circle.
		{"a": 30013, "b": 30012, "c": 30011},
		{"a": 30011, "b": 30013, "c": 30012},
		{"renamed": 30011},
	} {
		moveNodePorts(f, ports)
	}
	require.Nil(t, f.Get("Service", "a"))
	f.Rollback(3)
	requireNodePorts(f, map[string]int{"a": 30013, "b": 30012, "c": 30011})
}

func TestUndoGivesANodePortBack(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(f.CaseFile("nodeport-moves/templates/all.yaml"), Deployment), Set("services.a=30021"), SkipWait)
	defer f.Uninstall()
	requireUndone(f, ErrOf(f.TryUpgrade(Set("services.a=null,services.b=30021,tag=missing"), failFast)), kdu.Stuck)
	requireNodePorts(f, map[string]int{"a": 30021})
	require.Nil(t, f.Get("Service", "b"))
}

func TestAnotherReleasesNodePortIsRefused(t *testing.T) {
	f := NewFixture(t)
	archive, other := f.CaseChart("nodeport-moves"), f.Named("other")
	other.Install(archive, Set("services.theirs=30031"))
	defer other.Uninstall()
	f.Install(archive, Set("services.a=30032"))
	defer f.Uninstall()
	requireFailure(f, ErrOf(f.TryUpgrade(Set("services.a=30031"), ValidateOnly)), kdu.InvalidObject, "already allocated")
	requireFailure(f, ErrOf(f.TryUpgrade(Set("services.a=30031"))), kdu.InvalidObject, "already allocated")
	requireNodePorts(f, map[string]int{"a": 30032, "theirs": 30031})
}

func TestCRDInTemplatesWithItsResource(t *testing.T) {
	f := NewFixture(t)
	archive, kind := privateChart(f, "crd-in-templates"), "Slice."+f.APIGroup()
	require.Contains(t, SummarizeChanges(f.Install(archive, ValidateOnly).GetChanges()), "CREATE Slice/embb")
	f.Install(archive)
	require.Equal(t, "1", f.Field(kind, "embb", "spec", "sst"))

	f.Upgrade(Chart(f.ChartOf(ConfigMap)))
	f.Eventually("the CRD is gone", func() bool {
		return f.Get("CustomResourceDefinition.apiextensions.k8s.io", "slices."+f.APIGroup()) == nil
	})
	f.Rollback(1)
	require.Equal(t, "1", f.Field(kind, "embb", "spec", "sst"))
	f.Uninstall()
}

func TestResourceMovesToANewVersionOfTheChartsCRD(t *testing.T) {
	f := NewFixture(t)
	widget := func(version, spec string) string {
		return "{apiVersion: " + f.APIGroup() + "/" + version + ", kind: Widget, metadata: {name: w}, spec: " + spec + "}"
	}
	f.Install(f.ChartOf(CRD(f.APIGroup()), widget("v1", "{old: 1}")))
	next := Chart(f.ChartOf(CRD(f.APIGroup())+"\n  - {name: v2, served: true, storage: false, "+
		"schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}", widget("v2", "{new: 2}")))
	require.Contains(t, SummarizeChanges(f.Upgrade(next, ValidateOnly).GetChanges()), "UPDATE Widget/w")
	f.Upgrade(next)
	f.Rollback(1)
	require.Empty(t, f.Drift())
}

func TestResourceAndItsCRDGoBeforeTheUninstallsWaitBegins(t *testing.T) {
	f := NewFixture(t)
	var uninstalling, listWasHeld atomic.Bool
	gone := make(chan struct{})
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if uninstalling.Load() && r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/widgets") {
				listWasHeld.Store(true)
				select {
				case <-gone:
				case <-r.Context().Done():
				}
			}
			forward.ServeHTTP(w, r)
		})
	}))
	f.Install(f.ChartOf(CRD(f.APIGroup()), "{apiVersion: "+f.APIGroup()+"/v1, kind: Widget, metadata: {name: w, finalizers: [nf.test/hold]}}"))
	widgets := f.Resource("Widget." + f.APIGroup())

	uninstalling.Store(true)
	uninstalled := InBackground(func() error { return ErrOf(f.TryUninstall()) })
	f.Eventually("the wait lists the resource", listWasHeld.Load)
	f.Patch("Widget."+f.APIGroup(), "w", "metadata: {finalizers: null}")
	f.Eventually("the kind is no longer served", func() bool {
		return apierrors.IsNotFound(ErrOf(widgets.List(f.Ctx, metav1.ListOptions{})))
	})
	close(gone)
	require.NoError(t, uninstalled())
}
