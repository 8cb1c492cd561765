package e2e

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// These tests change something behind the back of a server that has it in a cache.

func TestKindThatSomebodyJustAddedIsSeen(t *testing.T) {
	for name, accept := range map[string]string{"listed at once": "", "listed by group": "application/json"} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s = s.register(s.behind(func(forward http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					if accept != "" && (req.URL.Path == "/api" || req.URL.Path == "/apis") {
						req.Header.Set("Accept", accept)
					}
					forward.ServeHTTP(w, req)
				})
			}))
			s.install(s.chartOf(configMap, `{{ if .Capabilities.APIVersions.Has "`+s.group()+`/v1/Widget" }}
{apiVersion: `+s.group()+`/v1, kind: Widget, metadata: {name: w}}
{{ end }}`))
			s.upgrade()
			require.Len(t, s.status().GetResources(), 1)

			s.create(crd(s.group()))
			s.eventually("the cluster lists the kind", func() bool {
				_, lists, _ := lab.cluster.Client.Discovery().ServerGroupsAndResources()
				_, err := lab.cluster.Client.Discovery().ServerResourcesForGroupVersion(s.group() + "/v1")
				for _, list := range lists {
					if list.GroupVersion == s.group()+"/v1" {
						return err == nil && len(list.APIResources) > 0
					}
				}
				return false
			})
			s.upgrade()
			require.NotNil(t, s.get("Widget."+s.group(), "w"))
		})
	}
}

func TestReleaseThatHelmJustChangedIsSeen(t *testing.T) {
	s := newSite(t)
	first, second := s.chartOf(configMap), s.chartOf(configMap, strings.Replace(configMap, "config}", "other}", 1))
	expect := func(revision, resources int) {
		t.Helper()
		// The first call must notice, and the second starts from what that one read.
		for range 2 {
			status := s.status()
			require.EqualValues(t, revision, status.GetInstance().GetRevision())
			require.Len(t, status.GetResources(), resources)
			require.True(t, status.GetReady())
		}
	}
	s.install(first)
	expect(1, 1)
	s.helm3().upgrade(second, "--set=value=helms")
	expect(2, 2)
	s.upgrade(set("unused=1"))
	require.Equal(t, "helms", s.config("other")["value"])

	s.helm3().run("uninstall")
	s.refused(errOf(s.tryStatus()), codes.NotFound, kdu.InstanceNotFound)
	s.install(first)
	expect(1, 1)
	s.helm3().run("uninstall")
	s.helm3().install(second)
	expect(1, 2)

	s.delete("ConfigMap", "other")
	require.False(t, s.status().GetReady())
}

func TestObjectThatHelmAddsBetweenTwoReadsIsSeen(t *testing.T) {
	s := newSite(t)
	// Once armed, the proxy holds the history back until the object has been read and Helm has run.
	var armed atomic.Bool
	read, goOn := make(chan struct{}, 1), make(chan struct{})
	s = s.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if armed.Load() && strings.HasSuffix(req.URL.Path, "/secrets") {
				<-goOn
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
	archive := s.chartOf(configMap)
	s.install(archive)
	s.delete("ConfigMap", "config")
	armed.Store(true)
	uninstalled := inBackground(func() error { return errOf(s.tryUninstall()) })
	<-read
	s.helm3().upgrade(archive)
	require.NotNil(t, s.get("ConfigMap", "config"))
	close(goOn)
	require.NoError(t, uninstalled())
	require.Nil(t, s.get("ConfigMap", "config"))
}

// gated is a template whose rendering a gate can hold.
const gated = `{{ $_ := lookup "v1" "ConfigMap" "default" "gate" }}`

// longRendering outlasts the time for which what was read ahead counts.
const longRendering = 600 * time.Millisecond

// gate holds the one rendering of gated on its site.
type gate struct {
	reached, goOn chan struct{}
	writes        atomic.Int64
}

func newGatedSite(t *testing.T) (*site, *gate) {
	s, g := newSite(t), &gate{reached: make(chan struct{}), goOn: make(chan struct{})}
	return s.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.HasSuffix(req.URL.Path, "/gate") {
				close(g.reached)
				<-g.goOn
			}
			if req.Method != http.MethodGet {
				g.writes.Add(1)
			}
			forward.ServeHTTP(w, req)
		})
	})), g
}

// hold runs a call, and meanwhile in the midst of its rendering.
func (g *gate) hold(call func() error, meanwhile func()) error {
	ended := inBackground(call)
	<-g.reached
	meanwhile()
	close(g.goOn)
	return ended()
}

func TestNamespaceThatChangesDuringALongRenderingIsSeen(t *testing.T) {
	t.Run("one that is deleted is created again", func(t *testing.T) {
		s, g := newGatedSite(t)
		s.create()
		archive := s.chartOf(configMap, gated)
		require.NoError(t, g.hold(func() error { return errOf(s.tryInstall(archive)) }, func() {
			s.delete("Namespace", s.namespace)
			time.Sleep(longRendering)
			s.eventually("the namespace is gone", func() bool { return s.get("Namespace", s.namespace) == nil })
		}))
		require.NotNil(t, s.get("ConfigMap", "config"))
	})
	t.Run("a foreign object in a new one is refused before any write", func(t *testing.T) {
		s, g := newGatedSite(t)
		archive, before := s.chartOf(configMap, gated), g.writes.Load()
		s.refused(g.hold(func() error { return errOf(s.tryInstall(archive)) }, func() {
			s.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}}`)
			time.Sleep(longRendering)
		}), codes.FailedPrecondition, kdu.ObjectNotOwned, "config")
		require.Equal(t, before, g.writes.Load())
	})
}

func TestObjectsThatChangeDuringARenderingAreSeen(t *testing.T) {
	// during upgrades a release of two objects to one.
	during := func(t *testing.T, meanwhile func(*site)) *site {
		s, g := newGatedSite(t)
		s.install(s.chartOf(configMap, strings.Replace(configMap, "config}", "other}", 1)))
		smaller := s.chartOf(configMap, gated)
		require.NoError(t, g.hold(func() error { return errOf(s.tryUpgrade(chart(smaller))) }, func() { meanwhile(s) }))
		return s
	}
	t.Run("one that is deleted during a long one", func(t *testing.T) {
		s := during(t, func(s *site) {
			s.delete("ConfigMap", "config")
			time.Sleep(longRendering)
		})
		require.NotNil(t, s.get("ConfigMap", "config"))
		require.Nil(t, s.get("ConfigMap", "other"))
	})
	t.Run("one that is marked to be kept", func(t *testing.T) {
		s := during(t, func(s *site) {
			_, err := lab.cluster.Client.CoreV1().ConfigMaps(s.namespace).Patch(s.ctx, "other", types.MergePatchType,
				[]byte(`{"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}`), metav1.PatchOptions{})
			require.NoError(s.T, err)
		})
		require.NotNil(t, s.get("ConfigMap", "other"))
	})
}

func TestRememberedStatusEqualsOneReadAfresh(t *testing.T) {
	s := newSite(t)
	s.install(s.pack(files{
		"templates/objects.yaml": configMap + "\n---\n" + deployment + "\n---\n" + job("helm.sh/hook: post-install") +
			"\n---\n{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: a-long-password}}",
		"templates/NOTES.txt": `a-long-password {{ b64dec "/w==" }} é`,
	}))
	other := s.on(s.startServer("--mongo-uri=" + lab.mongo + "shared"))
	var statuses []*kdumgrv1.StatusResponse
	for _, through := range []*site{s, other} {
		status, err := through.server.Status(s.ctx, &kdumgrv1.StatusRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, IncludeManifest: true})
		require.NoError(t, err)
		statuses = append(statuses, status)
	}
	require.NotContains(t, statuses[0].GetNotes(), "a-long-password")
	require.Empty(t, cmp.Diff(statuses[1], statuses[0], protocmp.Transform()))
}

func TestTemplatesLeaveNoMarkOnTheirChart(t *testing.T) {
	s := newSite(t)
	s = s.on(s.startServer()).register(string(lab.cluster.Kubeconfig))
	count := `{{ $_ := set .Values.nested "n" (add1 .Values.nested.n) }}{{ $_ := set (first .Values.list) "n" (add1 (first .Values.list).n) }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Chart.Name }} }, data: {count: "{{ .Values.nested.n }} {{ (first .Values.list).n }}"}}`
	const defaults = `{nested: {"n": 0}, list: [{"n": 0}]}`
	archive := s.pack(files{
		"Chart.yaml":  "{apiVersion: v2, name: test, version: 1.0.0, dependencies: [{name: sub, version: 1.0.0, alias: part, condition: part.enabled}]}",
		"values.yaml": defaults, "templates/count.yaml": count,
		"charts/sub/Chart.yaml":  "{apiVersion: v2, name: sub, version: 1.0.0}",
		"charts/sub/values.yaml": defaults, "charts/sub/templates/count.yaml": count,
	})
	s.install(archive, set("part.enabled=false"))
	require.Nil(t, s.get("ConfigMap", "part"))
	for range 3 {
		s.upgrade(chart(archive), set("part.enabled=true"))
		require.Equal(t, "1 1", s.config("test")["count"])
		require.Equal(t, "1 1", s.config("part")["count"])
	}
}

func TestObjectThatGetsIntoANewNamespaceFirstIsNotTaken(t *testing.T) {
	s := newSite(t)
	reached, goOn := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(reached)
		<-goOn
	})
	s = s.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Method == http.MethodPost && req.URL.Path == "/api/v1/namespaces" {
				hold()
			}
			forward.ServeHTTP(w, req)
		})
	}))
	archive := s.chartOf(configMap)
	installed := inBackground(func() error { return errOf(s.tryInstall(archive, set("value=ours"))) })
	<-reached
	s.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {value: theirs}}`)
	close(goOn)
	s.refused(installed(), codes.FailedPrecondition, kdu.ObjectNotOwned, "config")
	require.Equal(t, "theirs", s.config("config")["value"])
}
