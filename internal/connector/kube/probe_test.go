package kube

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
)

const emptyList = `{"apiVersion": "v1", "kind": "List", "items": []}`

// slowLists answers each list after listTime. It answers a probe with probeStatus, until it goes silent after aliveFor.
func slowLists(listTime, aliveFor time.Duration, probeStatus int32) http.HandlerFunc {
	start := time.Now()
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/api/v1/namespaces/default":
			retry.Sleep(r.Context(), listTime)
			_, _ = io.WriteString(w, emptyList)
		case time.Since(start) < aliveFor:
			writeStatus(w, statusError(probeStatus, ""))
		default:
			<-r.Context().Done()
		}
	}
}

func TestListMayBeSlowOnlyWhileTheClusterAnswers(t *testing.T) {
	const never, s = time.Hour, time.Second
	allSecrets := Query{Resource: Secrets, Labels: "owner=helm"}
	for name, c := range map[string]struct {
		query              Query
		listTime, aliveFor time.Duration
		probeStatus        int32
		wantTime           time.Duration
	}{
		"all namespaces":             {allSecrets, 50 * s, never, 404, 50 * s},
		"a namespace's Secrets":      {Query{Resource: Secrets, Namespace: "default"}, 20 * s, never, 404, 20 * s},
		"the probe is forbidden":     {Query{Resource: Pods}, 20 * s, never, 403, 20 * s},
		"a silent cluster":           {allSecrets, never, 0, 404, 8 * s},
		"the probe fails":            {allSecrets, never, never, 503, 8 * s},
		"silent after two probes":    {allSecrets, never, 7 * s, 404, 14 * s},
		"a list that never ends":     {allSecrets, never, never, 404, 65 * s},
		"a list that should be fast": {Ref{Resource: Secrets, Namespace: "default", Name: "one"}.Query(), never, never, 404, 8 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, start := newPipeServer(t, slowLists(c.listTime, c.aliveFor, c.probeStatus)), time.Now()
				_, err := server.client.ListMetadata(t.Context(), c.query)
				require.Equal(t, c.wantTime, time.Since(start))
				if c.listTime == never {
					require.True(t, kdu.Is(err, kdu.ClusterUnreachable), err)
				} else {
					require.NoError(t, err)
				}
			})
		})
	}
}

func TestSlowListsShareProbesThatDoNotQueueBehindThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newPipeServer(t, slowLists(10*time.Second, time.Hour, 404))
		var lists sync.WaitGroup
		for range maxInFlight {
			lists.Go(func() {
				_, err := server.client.List(t.Context(), Query{Resource: Secrets})
				assert.NoError(t, err)
			})
		}
		lists.Wait()
		require.Equal(t, 3, strings.Count(strings.Join(server.log.take(), " "), "/namespaces/default"))
	})
}
