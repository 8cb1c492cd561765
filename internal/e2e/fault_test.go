package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func answerStatus(w http.ResponseWriter, code int, reason string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q,"message":"injected %s"}`, code, reason, reason)
}

// TestPassingFaultsAreRetried hits every other attempt of each request with one fault, through a
// whole life, and expects the same writes as without.
func TestPassingFaultsAreRetried(t *testing.T) {
	t.Parallel()
	type fault func(w http.ResponseWriter, r *http.Request, forward http.Handler)
	life := func(s *site, inject fault) []string {
		var armed atomic.Bool
		var hit sync.Map
		var faults atomic.Int32
		recorder := s.newRecorderBehind(func(forward http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				key := describeWrite(r) + r.URL.RawQuery
				if _, again := hit.LoadAndDelete(key); again || !armed.Load() {
					forward.ServeHTTP(w, r)
					return
				}
				hit.Store(key, true)
				faults.Add(1)
				inject(w, r, forward)
			})
		})
		s = s.register(recorder.kubeconfig)
		s.create()
		s.eventually("pods can be created", func() bool { return s.get("ServiceAccount", "default") != nil })
		armed.Store(true)
		s.install(s.chartOf(crashChart), set("value=one"))
		require.Empty(s, s.upgrade(set("value=two")).GetOperation().GetWarnings())
		require.Equal(s, "1 superseded, 2 deployed", s.history())
		s.uninstall()
		require.Empty(s, s.history())
		require.Greater(s, faults.Load(), int32(30))
		return recorder.takeObjectWrites()
	}
	undisturbed := life(newSerialSite(t), func(w http.ResponseWriter, r *http.Request, forward http.Handler) { forward.ServeHTTP(w, r) })
	for name, inject := range map[string]fault{
		"500": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { answerStatus(w, 500, "InternalError") },
		"502": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(w, "bad gateway", http.StatusBadGateway)
		},
		"429":   func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { answerStatus(w, 429, "TooManyRequests") },
		"reset": func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) },
		"lost reply": func(_ http.ResponseWriter, r *http.Request, forward http.Handler) {
			if r.Method != http.MethodGet {
				forward.ServeHTTP(httptest.NewRecorder(), r)
			}
			panic(http.ErrAbortHandler)
		},
		"conflict": func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			if r.Method == http.MethodGet {
				forward.ServeHTTP(w, r)
				return
			}
			answerStatus(w, http.StatusConflict, "Conflict")
		},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, undisturbed, life(newSite(t), inject)) })
	}
}

func TestExpiredWatchIsListedAgain(t *testing.T) {
	s := newSite(t)
	var watches atomic.Int32
	s = s.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("watch") && strings.HasSuffix(r.URL.Path, "/services") && watches.Add(1) <= 2 {
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w, `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","code":410,"reason":"Expired"}}`)
				return
			}
			forward.ServeHTTP(w, r)
		})
	}))
	id := s.install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	s.eventually("a third watch has begun", func() bool { return watches.Load() == 3 })
	s.openGate()
	s.succeeds(id)
}

func TestRetryAfterIsHonouredAndALastingFaultIsNamed(t *testing.T) {
	s := newSite(t)
	attempts := make(chan time.Time, 100)
	s = s.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, "/configmaps") {
				forward.ServeHTTP(w, r)
				return
			}
			attempts <- time.Now()
			w.Header().Set("Retry-After", "3")
			answerStatus(w, http.StatusTooManyRequests, "TooManyRequests")
		})
	}))
	s.refused(errOf(s.tryInstall(s.chartOf(configMap), timeout(10*time.Second))), codes.Unavailable, kdu.ClusterError,
		"create ConfigMap", "injected TooManyRequests", "The install was undone")
	require.GreaterOrEqual(t, len(attempts), 2)
	first := <-attempts
	require.GreaterOrEqual(t, (<-attempts).Sub(first), 3*time.Second)
}

// TestDeadClusterDelaysOnlyItself is serial, because its operations must all begin within their timeout.
func TestDeadClusterDelaysOnlyItself(t *testing.T) {
	s := newSerialSite(t)
	const operations, allowed = 200, 40 * time.Second
	var silent atomic.Bool
	server := s.on(s.startServer("--mongo-uri=" + lab.mongo + s.namespace))
	dead := server.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for silent.Load() && r.Context().Err() == nil {
				time.Sleep(100 * time.Millisecond)
			}
			if r.Context().Err() == nil {
				forward.ServeHTTP(w, r)
			}
		})
	}))
	defer silent.Store(false)
	healthy := server.register(string(lab.cluster.Kubeconfig))
	revisions := func(status string) int {
		list, err := s.kind("Secret").List(s.ctx, metav1.ListOptions{LabelSelector: "name!=nf,status=" + status})
		require.NoError(t, err)
		return len(list.Items)
	}
	inState := func(state kdumgrv1.OperationState) []*kdumgrv1.Operation {
		resp, err := server.server.ListOperations(s.ctx, &kdumgrv1.ListOperationsRequest{ClusterId: dead.cluster, State: state, PageSize: 1000})
		require.NoError(t, err)
		return resp.GetOperations()
	}
	s.create()
	waits := s.chartOf(strings.Replace(loadBalancer, "name: gate", "name: {{ .Release.Name }}", 1))
	start := time.Now()
	_, errs := atOnce(operations, func(i int) (*kdumgrv1.InstallResponse, error) {
		return dead.named(fmt.Sprint("nf", i)).tryInstall(waits, timeout(allowed), async)
	})
	require.NoError(t, errors.Join(errs...))
	// Each of these lists is long, and would take the cores from the operations if it came often.
	const seldom = time.Second
	require.Eventually(t, func() bool { return revisions("pending-install") == operations }, allowed, seldom)
	t.Logf("all have begun after %s", time.Since(start).Round(time.Second))

	silent.Store(true)
	healthy.install(s.chartOf(deployment))
	require.Len(t, inState(kdumgrv1.OperationState_OPERATION_STATE_RUNNING), operations)

	// Past their timeouts they all want to write at once.
	require.Eventually(t, func() bool {
		return !slices.ContainsFunc(inState(kdumgrv1.OperationState_OPERATION_STATE_RUNNING), func(op *kdumgrv1.Operation) bool { return len(op.GetDiagnosis()) == 0 })
	}, patience, seldom)
	healthy.upgrade(set("tag=2"))
	require.Len(t, inState(kdumgrv1.OperationState_OPERATION_STATE_RUNNING), operations)

	require.Eventually(t, func() bool {
		return len(inState(kdumgrv1.OperationState_OPERATION_STATE_FAILED)) == operations
	}, 2*allowed+patience, seldom)
	for _, op := range inState(kdumgrv1.OperationState_OPERATION_STATE_FAILED) {
		require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_FAILED, op.GetUndo(), op.GetError())
	}
	require.Equal(t, operations, revisions("pending-install"))

	silent.Store(false)
	dead.named("nf0").upgrade(skipWait)
	dead.named("nf1").uninstall()
	require.Eventually(t, func() bool {
		resp, err := server.server.ListInstances(s.ctx, &kdumgrv1.ListInstancesRequest{State: kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL})
		require.NoError(t, err)
		return len(resp.GetInstances()) == 0 && revisions("pending-install") == 0
	}, patience, seldom, "no revision is pending, in the cluster or the store")
	require.Equal(t, operations-1, revisions("failed"))
	dead.named("nf2").upgrade(skipWait)
}
