package chaos

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

var (
	chaosOperations = flag.Int("chaos.operations", bySize(30, 60), "the least number of operations that TestChaos runs")
	chaosFaults     = flag.Int("chaos.faults", bySize(5, 10), "how many faults TestChaos injects")
)

func bySize(sample, full int) int {
	if Full() {
		return full
	}
	return sample
}

const (
	chaosCallers   = 8
	chaosInstances = 24
	// chaosChart leaves a trace of each request: its hook is named after the request. With the value `broken`,
	// the API server refuses the Service after the ConfigMap has been written, so the operation is undone.
	chaosChart = `
apiVersion: v1
kind: Pod
metadata:
  name: "ran-{{ .Values.request }}"
  annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: hook-succeeded}
spec: {restartPolicy: Never, containers: [{name: main, image: "registry.invalid/hook:1"}]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}}, data: {request: {{ .Values.request }}}}
---
{apiVersion: v1, kind: Service, metadata: {name: {{ .Release.Name }}}, spec: {ports: [{port: {{ ternary 70000 80 .Values.broken }}}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  revisionHistoryLimit: 0
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec: {containers: [{name: main, image: "registry.invalid/nf:{{ .Values.request }}"}]}`
)

// chaos is three replicas on a replica set, and the faults that hit them.
type chaos struct {
	*Fixture
	mongo    sandbox.ReplicaSet
	replicas [3]atomic.Pointer[sandbox.Server]
	// started has every server that was started.
	started []*sandbox.Server
	archive []byte
	// cut makes the proxy drop connections. Some writes still reach the cluster, and only their responses are lost.
	cut atomic.Bool

	mu sync.Mutex
	// accepted maps each request id to the operation id that its caller received.
	accepted  map[string]string
	installed [chaosInstances]bool
}

// TestChaos is serial, so that only its own faults make leases expire.
func TestChaos(t *testing.T) {
	c := &chaos{Fixture: NewSerialFixture(t), accepted: map[string]string{}}
	var err error
	c.mongo, err = sandbox.ForTest(t).StartReplicaSet(c.Ctx)
	require.NoError(t, err)
	for i := range c.replicas {
		c.start(i)
	}
	disturb := func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !c.cut.Load() {
				forward.ServeHTTP(w, r)
				return
			}
			if r.Method != http.MethodGet && len(r.URL.Path)%2 == 0 {
				forward.ServeHTTP(httptest.NewRecorder(), r)
			}
			panic(http.ErrAbortHandler)
		})
	}
	recorder := c.NewRecorderBehind(disturb)
	c.Fixture = c.OnServer(c.replicas[0].Load()).RegisterCluster(recorder.Kubeconfig)
	c.archive = c.ChartOf(chaosChart)
	c.CreateNamespaceForPods()
	fleet := c.newFleet(disturb)

	start := time.Now()
	var faultsOver atomic.Bool
	var callers sync.WaitGroup
	for caller := range chaosCallers {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(Seed(), uint64(caller)))
			for n := 0; (c.count() < *chaosOperations || !faultsOver.Load()) && !t.Failed(); n++ {
				c.operate(random, fmt.Sprintf("r%d-%d", caller, n))
			}
		})
	}
	callers.Go(func() {
		for !faultsOver.Load() && !t.Failed() {
			fleet.rollOut()
			time.Sleep(time.Second)
		}
	})
	defer callers.Wait()
	faults := c.injectFaults(rand.New(rand.NewPCG(Seed(), chaosCallers)))
	faultsOver.Store(true)
	callers.Wait()

	state := observe(c.OnServer(c.replicas[0].Load()), c.accepted, recorder.TakeWrites())
	outcomes, resumed := map[string]int{}, 0
	for _, op := range state.operations {
		outcomes[strings.TrimPrefix(op.GetState().String(), "OPERATION_STATE_")+" "+op.GetError().GetReason()]++
	}
	for _, server := range c.started {
		resumed += strings.Count(server.Log(), "operation resumed")
	}
	t.Logf("seed %d, %s: %d operations %v; %d faults %v; %d resumes; %d fleet revisions",
		Seed(), time.Since(start).Round(time.Second), len(state.operations), outcomes, *chaosFaults, faults, resumed, fleet.revision)
	require.Empty(t, state.violations())
	fleet.check()
	// A fault must not fail an operation, unless the fault lasts longer than a documented limit.
	require.Subset(t, []string{
		"SUCCEEDED ", "CANCELLED CANCELLED", "FAILED INVALID_OBJECT", "FAILED NAME_IN_USE", "FAILED INSTANCE_NOT_FOUND",
		"FAILED RELEASE_UNINSTALLED", "FAILED CLUSTER_UNREACHABLE",
	}, slices.Collect(maps.Keys(outcomes)))
	require.Positive(t, resumed)
	require.Positive(t, outcomes["SUCCEEDED "])
}

func (c *chaos) start(i int) {
	server := c.StartServer("--mongo-uri="+c.mongo.URI+"chaos", "--lease-ttl="+ShortLease.String(), MonitorEvery(2*time.Second))
	c.replicas[i].Store(server)
	c.started = append(c.started, server)
}

func (c *chaos) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.accepted)
}

// injectFaults spreads the faults over the operations. Each run of five faults has every kind once, in a random order.
func (c *chaos) injectFaults(random *rand.Rand) map[string]int {
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(random.Int64N(int64(most-least)))
	}
	restart := func(signal syscall.Signal) func(int) {
		return func(i int) {
			victim := c.replicas[i].Load()
			require.NoError(c, victim.Signal(signal))
			assert.Equal(c, signal == syscall.SIGTERM, victim.Wait() == nil)
			c.start(i)
		}
	}
	kinds := []struct {
		name   string
		inject func(replica int)
	}{
		{"kill", restart(syscall.SIGKILL)},
		{"terminate", restart(syscall.SIGTERM)},
		{"freeze", func(i int) {
			require.NoError(c, c.replicas[i].Load().Signal(syscall.SIGSTOP))
			time.Sleep(between(ShortLease/2, 2*ShortLease))
			assert.NoError(c, c.replicas[i].Load().Signal(syscall.SIGCONT))
		}},
		{"step-down", func(int) { assert.NoError(c, c.mongo.StepDown(c.Ctx)) }},
		{"cut", func(int) {
			c.cut.Store(true)
			time.Sleep(between(time.Second, 4*time.Second))
			c.cut.Store(false)
		}},
	}
	injected := map[string]int{}
	for n := range *chaosFaults {
		if n%len(kinds) == 0 {
			random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		}
		for due := (n + 1) * *chaosOperations / (*chaosFaults + 1); c.count() < due && !c.Failed(); {
			time.Sleep(10 * time.Millisecond)
		}
		kind := kinds[n%len(kinds)]
		kind.inject(random.IntN(len(c.replicas)))
		injected[kind.name]++
	}
	return injected
}

// operate makes one change as an orchestrator would: it sends the same request to one replica after
// another until it learns the outcome.
func (c *chaos) operate(random *rand.Rand, request string) {
	index, verb, broken, cancels := random.IntN(chaosInstances), random.IntN(6), random.IntN(6) == 0, random.IntN(12) == 0
	replica := random.IntN(len(c.replicas))
	c.mu.Lock()
	installed := c.installed[index]
	c.mu.Unlock()
	opts := []Option{
		RequestID(request), Set(fmt.Sprintf("request=%s,broken=%t", request, broken)),
		func(r *kdumgrv1.UpgradeRequest) { r.Options.MaxHistory, r.Async = new(int32(0)), cancels },
	}
	for deadline := time.Now().Add(5 * WaitTimeout); assert.True(c, time.Now().Before(deadline), "%s has no outcome", request); replica++ {
		f := c.OnServer(c.replicas[replica%len(c.replicas)].Load()).Named(fmt.Sprint("nf", index))
		var cancel context.CancelFunc
		f.Ctx, cancel = context.WithTimeout(f.Ctx, 3*time.Second)
		var resp interface{ GetOperation() *kdumgrv1.Operation }
		var err error
		switch {
		case !installed:
			resp, err = f.TryInstall(c.archive, opts...)
		case verb == 0:
			resp, err = f.TryUninstall(opts...)
		default:
			resp, err = f.TryUpgrade(opts...)
		}
		reason, id := errorInfo(err)
		id = cmp.Or(id, resp.GetOperation().GetId())
		unfinished := id == "" || reason == kdu.ShuttingDown
		if cancels && err == nil {
			_, _ = f.Server.CancelOperation(f.Ctx, &kdumgrv1.CancelOperationRequest{OperationId: id})
			cancels, unfinished = false, true
		}
		cancel()
		if reason == kdu.Busy {
			return
		}
		if unfinished {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		c.mu.Lock()
		c.accepted[request] = id
		if err == nil || reason == kdu.NameInUse || reason == kdu.InstanceNotFound {
			c.installed[index] = reason == kdu.NameInUse || err == nil && (!installed || verb != 0)
		}
		c.mu.Unlock()
		return
	}
}

// errorInfo returns empty values for an error that comes from gRPC itself, such as a lost connection.
func errorInfo(err error) (reason kdu.Reason, operationID string) {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return kdu.Reason(info.GetReason()), info.GetMetadata()["operation_id"]
		}
	}
	return "", ""
}
