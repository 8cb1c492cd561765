package health

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serveJob returns a client of an API server that lists one Job, and then sends one watch event about it, unless
// eventType is empty. The server does not serve CronJobs, and forbids all other resources.
func serveJob(t *testing.T, eventType, eventObjectYAML string) *kube.Client {
	t.Helper()
	listed, err := parseObject(t, jobYAML).MarshalJSON()
	require.NoError(t, err)
	changed, err := parseObject(t, eventObjectYAML).MarshalJSON()
	require.NoError(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch resource := path.Base(r.URL.Path); {
		case resource == "cronjobs":
			w.WriteHeader(http.StatusNotFound)
		case resource != "jobs":
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Query().Has("watch"):
			if eventType != "" {
				_, _ = fmt.Fprintf(w, `{"type": %q, "object": %s}`, eventType, changed)
			}
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		default:
			_, _ = fmt.Fprintf(w, `{"apiVersion": "batch/v1", "kind": "JobList", "metadata": {"resourceVersion": "1"}, "items": [%s]}`, listed)
		}
	}))
	// Close blocks while a watch is open.
	t.Cleanup(server.Close)
	text := fmt.Sprintf("contexts: [{name: edge, context: {cluster: edge}}]\nclusters: [{name: edge, cluster: {server: %q}}]", server.URL)
	source := func(context.Context) (kubeconfig.Access, error) { return kubeconfig.Access{Kubeconfig: text}, nil }
	client := kube.New("edge", source, kube.KubeconfigPolicy{})
	require.NoError(t, client.Refresh(t.Context()))
	t.Cleanup(client.Close)
	return client
}

func waitFor(t *testing.T, client *kube.Client, objectYAML string) error {
	t.Helper()
	waiter := Waiter{
		Client:      client,
		Report:      func(string, ...*kdumgrv1.Resource) error { return nil },
		ReleaseSlot: func() func() { return func() {} },
	}
	return waiter.Wait(t.Context(), Completed, []ObjectState{stateOf(t, objectYAML)})
}

func TestWaitEndsWhenAWatchReportsCompletion(t *testing.T) {
	require.NoError(t, waitFor(t, serveJob(t, "MODIFIED", jobYAML+jobComplete), jobYAML))
}

func TestWaitSeesThatADeletedJobHadFailed(t *testing.T) {
	err := waitFor(t, serveJob(t, "DELETED", jobYAML+jobFailed), jobYAML)
	require.True(t, kdu.Is(err, kdu.ObjectFailed), err)
}

func TestWaitFailsIfItsObjectMayNotBeListed(t *testing.T) {
	err := waitFor(t, serveJob(t, "", jobYAML), podYAML)
	require.True(t, kdu.Is(err, kdu.ClusterForbidden), err)
}

func TestWatchCacheSyncsOnceEveryListHasEnded(t *testing.T) {
	cache := NewWatchCache(t.Context(), serveJob(t, "", jobYAML))
	defer cache.Close()
	for {
		job, jobErr := cache.Get(t.Context(), kube.Ref{Resource: kube.Jobs, Name: "amf"})
		unserved, unservedErr := cache.Get(t.Context(), kube.Ref{Resource: kube.CronJobs, Name: "amf"})
		_, forbiddenErr := cache.List(t.Context(), kube.Query{Resource: kube.Pods})
		synced, err := cache.EndRound()
		require.NoError(t, err)
		if !synced {
			<-cache.Changed()
			continue
		}
		require.NoError(t, jobErr)
		require.Equal(t, "amf", job.GetName())
		require.NoError(t, unservedErr)
		require.Nil(t, unserved)
		require.True(t, kdu.Is(forbiddenErr, kdu.ClusterForbidden), forbiddenErr)
		return
	}
}
