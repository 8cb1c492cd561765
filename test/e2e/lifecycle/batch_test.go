package lifecycle

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// The server reads several objects of one kind with one list request. These tests put other objects into that list, or make it fail.

func TestObjectsAreReadRightWhateverSharesTheirNamespace(t *testing.T) {
	t.Parallel()
	const objects = 4
	for name, test := range map[string]struct {
		// others is the number of ConfigMaps that are not the release's, and size is their size. Their names sort first.
		others, size      int
		forbidden, broken bool
		// requests is how many requests a Status makes: the history, the list, and a read for each object if the list is no use.
		requests int
	}{
		"a few others":      {others: 3, requests: 2},
		"many others":       {others: 30, requests: 2},
		"too many others":   {others: 500, requests: objects + 2},
		"large others":      {others: 10, size: 900 << 10, requests: objects + 2},
		"no right to lists": {forbidden: true, requests: objects + 2},
		// The proxy answers this list itself, so the recorder does not count it.
		"a list that fails": {broken: true, requests: objects + 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			recorder := f.NewRecorderBehind(func(forward http.Handler) http.Handler {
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
			f = f.RegisterCluster(recorder.Kubeconfig)
			for i := range test.others {
				f.Create(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: another-%d}, data: {value: "%s"}}`, i,
					strings.Repeat("x", test.size)))
			}
			f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config-3}}`)
			archive, count := f.ChartOf(ManyConfigMaps), Set(fmt.Sprint("count=", objects))
			f.RequireError(ErrOf(f.TryInstall(archive, count)), codes.FailedPrecondition, kdu.ObjectNotOwned, "config-3")
			require.Empty(t, recorder.TakeWrites())
			f.Delete("ConfigMap", "config-3")
			f.Install(archive, count)

			require.True(t, f.Status().GetReady())
			before := recorder.Count()
			require.True(t, f.Status().GetReady())
			require.Equal(t, test.requests, recorder.Count()-before)

			f.Delete("ConfigMap", "config-2")
			for _, resource := range f.Status().GetResources() {
				require.Equal(t, resource.GetName() != "config-2", resource.GetHealth() == kdumgrv1.Health_HEALTH_READY, resource.GetName())
			}
			recorder.TakeWrites()
			f.Upgrade(Set("value=new"))
			require.ElementsMatch(t, []string{"PATCH configmaps/config-0", "POST configmaps/config-2"}, recorder.TakeObjectWrites())
			f.Uninstall()
			require.Len(t, recorder.TakeObjectWrites(), objects)
		})
	}
}

func TestPodsOfOneListGoToTheirWorkloads(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	named := func(name string) string { return strings.ReplaceAll(Deployment, "main}", name+"}") }
	f.Create(`{apiVersion: v1, kind: Pod, metadata: {name: stranger, labels: {app: one}}, spec: {containers: [{name: main, image: nf}]}}`)
	f.Install(f.ChartOf(named("one"), named("two"), named("three")))
	before := recorder.Count()
	pods := f.Status().GetPods()
	require.Equal(t, 3, recorder.Count()-before)
	require.Len(t, pods, 3)
	for _, pod := range pods {
		require.True(t, strings.HasPrefix("Deployment/"+pod.GetName(), pod.GetWorkload()+"-"), pod)
	}
}
