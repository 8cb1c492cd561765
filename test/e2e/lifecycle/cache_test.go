package lifecycle

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/testing/protocmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// These tests change something in the cluster that the server has already read or cached.

func TestKindThatSomebodyJustAddedIsSeen(t *testing.T) {
	t.Parallel()
	for name, accept := range map[string]string{"listed at once": "", "listed by group": "application/json"} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					if accept != "" && (req.URL.Path == "/api" || req.URL.Path == "/apis") {
						req.Header.Set("Accept", accept)
					}
					forward.ServeHTTP(w, req)
				})
			}))
			f.Install(f.ChartOf(ConfigMap, `{{ if .Capabilities.APIVersions.Has "`+f.APIGroup()+`/v1/Widget" }}
{apiVersion: `+f.APIGroup()+`/v1, kind: Widget, metadata: {name: w}}
{{ end }}`))
			f.Upgrade()
			require.Len(t, f.Status().GetResources(), 1)

			f.Create(CRD(f.APIGroup()))
			f.Eventually("the cluster lists the kind", func() bool {
				_, lists, _ := Env.Cluster.Client.Discovery().ServerGroupsAndResources()
				_, err := Env.Cluster.Client.Discovery().ServerResourcesForGroupVersion(f.APIGroup() + "/v1")
				for _, list := range lists {
					if list.GroupVersion == f.APIGroup()+"/v1" {
						return err == nil && len(list.APIResources) > 0
					}
				}
				return false
			})
			f.Upgrade()
			require.NotNil(t, f.Get("Widget."+f.APIGroup(), "w"))
		})
	}
}

func TestReleaseThatHelmJustChangedIsSeen(t *testing.T) {
	f := NewFixture(t)
	first, second := f.ChartOf(ConfigMap), f.ChartOf(ConfigMap, strings.Replace(ConfigMap, "config}", "other}", 1))
	expect := func(revision, resources int) {
		t.Helper()
		// The first call must notice the change. The second call starts from what the first has cached.
		for range 2 {
			status := f.Status()
			require.EqualValues(t, revision, status.GetInstance().GetRevision())
			require.Len(t, status.GetResources(), resources)
			require.True(t, status.GetReady())
		}
	}
	f.Install(first)
	expect(1, 1)
	f.Helm3().Upgrade(second, "--set=value=helms")
	expect(2, 2)
	f.Upgrade(Set("unused=1"))
	require.Equal(t, "helms", f.ConfigMap("other")["value"])

	f.Helm3().Run("uninstall")
	f.RequireError(ErrOf(f.TryStatus()), codes.NotFound, kdu.InstanceNotFound)
	f.Install(first)
	expect(1, 1)
	f.Helm3().Run("uninstall")
	f.Helm3().Install(second)
	expect(1, 2)

	f.Delete("ConfigMap", "other")
	require.False(t, f.Status().GetReady())
}

func TestObjectThatHelmAddsBetweenTwoReadsIsSeen(t *testing.T) {
	f := NewFixture(t)
	// Once armed, the proxy delays the read of the release's history until the object has been read and Helm has run.
	var armed atomic.Bool
	read, resume := make(chan struct{}, 1), make(chan struct{})
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if armed.Load() && strings.HasSuffix(req.URL.Path, "/secrets") {
				<-resume
			}
			forward.ServeHTTP(w, req)
			if strings.HasSuffix(req.URL.Path, "/configmaps/config") && armed.Load() {
				select {
				case read <- struct{}{}:
				default:
				}
			}
		})
	}))
	archive := f.ChartOf(ConfigMap)
	f.Install(archive)
	f.Delete("ConfigMap", "config")
	armed.Store(true)
	uninstalled := InBackground(func() error { return ErrOf(f.TryUninstall()) })
	<-read
	f.Helm3().Upgrade(archive)
	require.NotNil(t, f.Get("ConfigMap", "config"))
	close(resume)
	require.NoError(t, uninstalled())
	require.Nil(t, f.Get("ConfigMap", "config"))
}

// pausingTemplate makes a lookup, at which a renderPause can pause the render.
const pausingTemplate = `{{ $_ := lookup "v1" "ConfigMap" "default" "gate" }}`

// longRendering is longer than the time for which the server trusts objects that it read before the render.
const longRendering = 600 * time.Millisecond

// renderPause pauses its fixture's only render of pausingTemplate, and counts the writes to the cluster.
type renderPause struct {
	reached, resume chan struct{}
	writes          atomic.Int64
}

func newPausingFixture(t *testing.T) (*Fixture, *renderPause) {
	f, g := NewFixture(t), &renderPause{reached: make(chan struct{}), resume: make(chan struct{})}
	return f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.HasSuffix(req.URL.Path, "/gate") {
				close(g.reached)
				<-g.resume
			}
			if req.Method != http.MethodGet {
				g.writes.Add(1)
			}
			forward.ServeHTTP(w, req)
		})
	})), g
}

// during starts a call, runs meanwhile while the call's render is paused, and returns the call's error.
func (g *renderPause) during(call func() error, meanwhile func()) error {
	ended := InBackground(call)
	<-g.reached
	meanwhile()
	close(g.resume)
	return ended()
}

func TestNamespaceThatChangesDuringALongRenderingIsSeen(t *testing.T) {
	t.Parallel()
	t.Run("one that is deleted is created again", func(t *testing.T) {
		f, g := newPausingFixture(t)
		f.Create()
		archive := f.ChartOf(ConfigMap, pausingTemplate)
		require.NoError(t, g.during(func() error { return ErrOf(f.TryInstall(archive)) }, func() {
			f.Delete("Namespace", f.Namespace)
			// The namespace controller takes five seconds or more, and the paused lookup would time out meanwhile.
			finalized := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}
			require.NoError(f, ErrOf(Env.Cluster.Client.CoreV1().Namespaces().Finalize(f.Ctx, finalized, metav1.UpdateOptions{})))
			time.Sleep(longRendering)
			f.Eventually("the namespace is gone", func() bool { return f.Get("Namespace", f.Namespace) == nil })
		}))
		require.NotNil(t, f.Get("ConfigMap", "config"))
	})
	t.Run("a foreign object in a new one is refused before any write", func(t *testing.T) {
		f, g := newPausingFixture(t)
		archive, before := f.ChartOf(ConfigMap, pausingTemplate), g.writes.Load()
		f.RequireError(g.during(func() error { return ErrOf(f.TryInstall(archive)) }, func() {
			f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}}`)
			time.Sleep(longRendering)
		}), codes.FailedPrecondition, kdu.ObjectNotOwned, "config")
		require.Equal(t, before, g.writes.Load())
	})
}

func TestObjectsThatChangeDuringARenderingAreSeen(t *testing.T) {
	t.Parallel()
	// during upgrades a release from two objects to one, and runs meanwhile while the render is paused.
	during := func(t *testing.T, meanwhile func(*Fixture)) *Fixture {
		f, g := newPausingFixture(t)
		f.Install(f.ChartOf(ConfigMap, strings.Replace(ConfigMap, "config}", "other}", 1)))
		smaller := f.ChartOf(ConfigMap, pausingTemplate)
		require.NoError(t, g.during(func() error { return ErrOf(f.TryUpgrade(Chart(smaller))) }, func() { meanwhile(f) }))
		return f
	}
	t.Run("one that is deleted during a long one", func(t *testing.T) {
		f := during(t, func(f *Fixture) {
			f.Delete("ConfigMap", "config")
			time.Sleep(longRendering)
		})
		require.NotNil(t, f.Get("ConfigMap", "config"))
		require.Nil(t, f.Get("ConfigMap", "other"))
	})
	t.Run("one that is marked to be kept", func(t *testing.T) {
		f := during(t, func(f *Fixture) {
			_, err := Env.Cluster.Client.CoreV1().ConfigMaps(f.Namespace).Patch(f.Ctx, "other", types.MergePatchType,
				[]byte(`{"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}`), metav1.PatchOptions{})
			require.NoError(f.T, err)
		})
		require.NotNil(t, f.Get("ConfigMap", "other"))
	})
}

func TestRememberedStatusEqualsOneReadAfresh(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.Pack(Files{
		"templates/objects.yaml": ConfigMap + "\n---\n" + Deployment + "\n---\n" + Job("helm.sh/hook: post-install") +
			"\n---\n{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: a-long-password}}",
		"templates/NOTES.txt": `a-long-password {{ b64dec "/w==" }} é`,
	}))
	other := f.OnServer(f.StartServer("--mongo-uri=" + Env.MongoURI + Env.Database))
	var statuses []*kdumgrv1.StatusResponse
	for _, through := range []*Fixture{f, other} {
		status, err := through.Server.Status(f.Ctx,
			&kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, IncludeManifest: true})
		require.NoError(t, err)
		status.Instance.Observed.CheckTime = nil
		statuses = append(statuses, status)
	}
	require.NotContains(t, statuses[0].GetNotes(), "a-long-password")
	require.Empty(t, cmp.Diff(statuses[1], statuses[0], protocmp.Transform()))
}

func TestTemplatesLeaveNoMarkOnTheirChart(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer()).RegisterCluster(string(Env.Cluster.Kubeconfig))
	count := `{{ $_ := set .Values.nested "n" (add1 .Values.nested.n) }}
{{- $_ := set (first .Values.list) "n" (add1 (first .Values.list).n) }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Chart.Name }} },
  data: {count: "{{ .Values.nested.n }} {{ (first .Values.list).n }}"}}`
	const defaults = `{nested: {"n": 0}, list: [{"n": 0}]}`
	archive := f.Pack(Files{
		"Chart.yaml": "{apiVersion: v2, name: test, version: 1.0.0, dependencies: [{name: sub, version: 1.0.0, alias: part, " +
			"condition: part.enabled}]}",
		"values.yaml": defaults, "templates/count.yaml": count,
		"charts/sub/Chart.yaml":  "{apiVersion: v2, name: sub, version: 1.0.0}",
		"charts/sub/values.yaml": defaults, "charts/sub/templates/count.yaml": count,
	})
	f.Install(archive, Set("part.enabled=false"))
	require.Nil(t, f.Get("ConfigMap", "part"))
	for range 3 {
		f.Upgrade(Chart(archive), Set("part.enabled=true"))
		require.Equal(t, "1 1", f.ConfigMap("test")["count"])
		require.Equal(t, "1 1", f.ConfigMap("part")["count"])
	}
}

func TestObjectThatGetsIntoANewNamespaceFirstIsNotTaken(t *testing.T) {
	f := NewFixture(t)
	reached, resume := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(reached)
		<-resume
	})
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Method == http.MethodPost && req.URL.Path == "/api/v1/namespaces" {
				hold()
			}
			forward.ServeHTTP(w, req)
		})
	}))
	archive := f.ChartOf(ConfigMap)
	installed := InBackground(func() error { return ErrOf(f.TryInstall(archive, Set("value=ours"))) })
	<-reached
	f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {value: theirs}}`)
	close(resume)
	f.RequireError(installed(), codes.FailedPrecondition, kdu.ObjectNotOwned, "config")
	require.Equal(t, "theirs", f.ConfigMap("config")["value"])
}
