package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

var refA = Ref{Resource: ConfigMaps, Namespace: "core", Name: "a"}

// inTurn answers each request with the next handler, and repeats the last.
func inTurn(handlers ...http.HandlerFunc) http.HandlerFunc {
	var served atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		handlers[min(int(served.Add(1)), len(handlers))-1](w, r)
	}
}

func objectWith(metadata map[string]any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
	}
}

func TestWriteOptionsReachTheAPIServer(t *testing.T) {
	const collection = "/api/v1/namespaces/core/configmaps"
	client, log := newTestClient(t, objectWith(nil))
	object := &Object{Object: configMap("a")}
	for query, options := range map[string]WriteOptions{
		"?fieldManager=helm&fieldValidation=Warn":              {},
		"?dryRun=All&fieldManager=helm&fieldValidation=Strict": {DryRun: true, Validation: ValidationStrict},
	} {
		_, err := client.Create(t.Context(), refA, object, options)
		require.NoError(t, err)
		_, err = client.Update(t.Context(), refA, object, options)
		require.NoError(t, err)
		_, err = client.Patch(t.Context(), refA, types.MergePatchType, []byte("{}"), options)
		require.NoError(t, err)
		require.Equal(t, []string{collection + query, collection + "/a" + query, collection + "/a" + query}, log.take())
	}
}

func TestDeleteReturnsOnlyAnObjectThatIsStillTerminating(t *testing.T) {
	conflict := func(w http.ResponseWriter, _ *http.Request) {
		writeStatus(w, apierrors.NewConflict(schema.GroupResource{}, "a", errors.New("precondition failed")))
	}
	terminating := objectWith(map[string]any{"uid": "ours", "deletionTimestamp": "2026-01-01T00:00:00Z"})
	for name, c := range map[string]struct {
		responses   []http.HandlerFunc
		terminating bool
	}{
		"deleted at once":      {[]http.HandlerFunc{objectWith(nil)}, false},
		"already gone":         {[]http.HandlerFunc{failWith(404)}, false},
		"held by a finalizer":  {[]http.HandlerFunc{terminating}, true},
		"name taken":           {[]http.HandlerFunc{conflict, objectWith(map[string]any{"uid": "other"})}, false},
		"raced with an update": {[]http.HandlerFunc{conflict, objectWith(map[string]any{"uid": "ours"}), terminating}, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := newPipeServer(t, inTurn(c.responses...))
			object, err := server.client.Delete(t.Context(), refA, "ours")
			require.NoError(t, err, name)
			require.Equal(t, c.terminating, object != nil, name)
			require.Len(t, server.log.take(), len(c.responses), name)
		})
	}
}

func TestOperationRetriesAWriteAfterItsRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttled := func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Retry-After", "30")
			failWith(429)(w, r)
		}
		server := newPipeServer(t, inTurn(throttled, throttled, objectWith(nil)))
		var calls []string
		policy := &RetryPolicy{OnRetry: func(cause error) func() {
			calls = append(calls, string(kdu.AsError(cause).Reason))
			return func() { calls = append(calls, "done") }
		}}
		start := time.Now()
		_, err := server.client.WithRetry(policy).Create(t.Context(), refA, &Object{}, WriteOptions{})
		require.NoError(t, err)
		require.Equal(t, time.Minute, time.Since(start))
		require.Equal(t, []string{"CLUSTER_ERROR", "done"}, calls)
		require.True(t, policy.Wrote.Load())
	})
}

func TestWriteInFlightGetsAGracePeriodAfterACancellation(t *testing.T) {
	for duration, finishes := range map[time.Duration]bool{4 * time.Second: true, 7 * time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			server := newPipeServer(t, inTurn(func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(duration)
				objectWith(nil)(w, r)
			}))
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			_, err := server.client.Create(ctx, refA, &Object{}, WriteOptions{})
			assert.Equal(t, finishes, err == nil, "a write of %s: %v", duration, err)
			time.Sleep(time.Minute)
		})
	}
}
