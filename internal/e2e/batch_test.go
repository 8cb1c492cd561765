package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Several objects of one kind are read with one list. These tests are about what else that may bring.

func TestObjectsAreReadRightWhateverSharesTheirNamespace(t *testing.T) {
	const objects = 4
	for name, test := range map[string]struct {
		// strangers sort before the release's ConfigMaps.
		strangers, size   int
		forbidden, broken bool
		// requests are those of a status, once the server knows the namespace.
		requests int
	}{
		"a few others":      {strangers: 3, requests: 2},
		"many others":       {strangers: 30, requests: objects + 1},
		"just too many":     {strangers: 14, requests: objects + 1},
		"large others":      {strangers: 2, size: 200 << 10, requests: objects + 1},
		"a list that fails": {broken: true, requests: objects + 1},
		"no right to lists": {forbidden: true, requests: objects + 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			recorder := s.newRecorderBehind(func(forward http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					lists := req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/configmaps")
					if test.forbidden && lists {
						req.Header.Set("Impersonate-User", "nobody")
					}
					if test.broken && lists {
						http.Error(w, "an object cannot be decrypted", http.StatusInternalServerError)
						return
					}
					forward.ServeHTTP(w, req)
				})
			})
			s = s.register(recorder.kubeconfig)
			for i := range test.strangers {
				s.create(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: another-%d}, data: {value: "%s"}}`, i, strings.Repeat("x", test.size)))
			}
			s.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config-3}}`)
			archive, count := s.chartOf(manyMaps), set(fmt.Sprint("count=", objects))
			s.refused(errOf(s.tryInstall(archive, count)), codes.FailedPrecondition, kdu.ObjectNotOwned, "config-3")
			require.Empty(t, recorder.take())
			s.delete("ConfigMap", "config-3")
			s.install(archive, count)

			require.True(t, s.status().GetReady())
			before := recorder.count()
			require.True(t, s.status().GetReady())
			require.Equal(t, test.requests, recorder.count()-before)

			s.delete("ConfigMap", "config-2")
			for _, resource := range s.status().GetResources() {
				require.Equal(t, resource.GetName() != "config-2", resource.GetHealth() == kdumgrv1.Health_HEALTH_READY, resource.GetName())
			}
			recorder.take()
			s.upgrade(set("value=new"))
			require.ElementsMatch(t, []string{"PATCH configmaps/config-0", "POST configmaps/config-2"}, recorder.takeObjectWrites())
			s.uninstall()
			require.Len(t, recorder.takeObjectWrites(), objects)
		})
	}
}

func TestPodsOfOneListGoToTheirWorkloads(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	named := func(name string) string { return strings.ReplaceAll(deployment, "main}", name+"}") }
	s.create(`{apiVersion: v1, kind: Pod, metadata: {name: stranger, labels: {app: one}}, spec: {containers: [{name: main, image: nf}]}}`)
	s.install(s.chartOf(named("one"), named("two"), named("three")))
	before := recorder.count()
	pods := s.status().GetPods()
	require.Equal(t, 3, recorder.count()-before)
	require.Len(t, pods, 3)
	for _, pod := range pods {
		require.True(t, strings.HasPrefix("Deployment/"+pod.GetName(), pod.GetWorkload()+"-"), pod)
	}
}
