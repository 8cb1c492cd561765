package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/kdumgr/kdumgr/internal/mongodb"
)

// manyMaps has `count` ConfigMaps, of which only the first has the value.
const manyMaps = `{{ range until (int .Values.count) }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: config-{{ . }} }, data: {value: "{{ if not . }}{{ $.Values.value }}{{ end }}"}}
{{ end }}`

func TestUpgradeWritesOnlyWhatDiffers(t *testing.T) {
	for name, change := range map[string]string{"podinfo": "ui.message=hello", "free5gc": "free5gc-amf.amf.replicaCount=2"} {
		t.Run(name, func(t *testing.T) {
			archive, s := publicChart(t, name), newSite(t)
			recorder := s.newRecorder()
			s = s.register(recorder.kubeconfig)
			s.install(archive, skipWait)
			recorder.take()

			s.upgrade(chart(archive), skipWait)
			require.Equal(t, []string{"POST secrets/" + recordPrefix + "nf.v2", "PUT secrets/" + recordPrefix + "nf.v2", "PUT secrets/" + recordPrefix + "nf.v1"}, recorder.take())
			s.upgrade(chart(archive), set(change), skipWait)
			require.Len(t, recorder.takeObjectWrites(), 1)
			s.uninstall(skipWait)
		})
	}
}

func TestRequestsOfEachCall(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	// Discovery takes three requests, and two more if another test has just added a kind.
	const objects, discovery = 20, 5
	archive := s.chartOf(manyMaps)
	for _, call := range []struct {
		name string
		most int
		do   func()
	}{
		{"install", discovery + objects + 5, func() { s.install(archive, set(fmt.Sprint("count=", objects)), skipWait) }},
		{"status", 2, func() { s.status() }},
		{"upgrade", discovery + 7, func() { s.upgrade(set("value=new"), skipWait) }},
		{"uninstall", discovery + objects + 5, func() { s.uninstall(skipWait) }},
	} {
		before := recorder.count()
		call.do()
		require.LessOrEqual(t, recorder.count()-before, call.most, call.name)
	}
}

func TestFirstReadsShareOneRoundTrip(t *testing.T) {
	s := newSite(t)
	// While it is armed, the proxy answers nothing until all that it awaits is asked for.
	var mu sync.Mutex
	var awaited, seen []string
	var asked chan struct{}
	s = s.on(s.startServer()).register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			mu.Lock()
			armed, all := len(awaited) > 0, asked
			if awaited = slices.DeleteFunc(awaited, func(kind string) bool { return strings.Contains(req.URL.Path, kind) }); armed && len(awaited) == 0 {
				close(all)
			}
			seen = append(seen, req.Method+" "+req.URL.Path)
			mu.Unlock()
			if armed {
				select {
				case <-all:
				case <-time.After(patience / 6):
					t.Errorf("%s was awaited before the rest was asked for", req.URL)
				}
			}
			forward.ServeHTTP(w, req)
		})
	}))
	s.install(s.chartOf(configMap, deployment))
	// reads returns how often a call asks for the objects.
	reads := func(call func(), more ...string) int {
		mu.Lock()
		awaited, seen, asked = slices.Concat(more, []string{"/secrets", "/configmaps", "/deployments"}), nil, make(chan struct{})
		mu.Unlock()
		call()
		mu.Lock()
		defer mu.Unlock()
		return len(slices.DeleteFunc(slices.Clone(seen), func(request string) bool {
			return !strings.HasPrefix(request, "GET") || !strings.Contains(request, "/configmaps") && !strings.Contains(request, "/deployments")
		}))
	}
	require.Equal(t, 2, reads(func() {
		status := s.status()
		require.True(t, status.GetReady())
		require.Len(t, status.GetPods(), 1)
	}, "/pods"))
	require.Len(t, seen, 4)
	require.Equal(t, 2, reads(func() { s.upgrade(set("value=new"), skipWait) }, "/version"))
	require.Equal(t, 2, reads(func() { s.uninstall(skipWait) }, "/version"))
}

// All tests share this MongoDB, so each query that they cause has an index.
func TestMongoDBRefusesAQueryWithNoIndex(t *testing.T) {
	s := newSite(t)
	db, err := mongodb.Connect(s.ctx, lab.mongo, "shared")
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Client().Disconnect(s.ctx)) }()
	require.ErrorContains(t, db.Collection("clusters").FindOne(s.ctx, bson.M{"format": 1}).Err(), "notablescan")
}
