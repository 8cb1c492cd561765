package webhook

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/events"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// fixture is a store and its event log, which any number of services may share.
type fixture struct {
	*testing.T
	file      string
	store     *store.Store
	log       *events.Log
	retention time.Duration
	// running has the ids of the replicas that the others count on.
	running sync.Map
}

func newFixture(t *testing.T, retention time.Duration) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{T: t, file: filepath.Join(t.TempDir(), "kdumgr.db"), retention: retention}
	var err error
	f.store, err = store.OpenBolt(f.file)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.store.Close()) })
	f.log = events.NewLog(f.store, retention)
	f.keepCalling(f.log.Poll)
	return f
}

// keepCalling calls a task until the test ends, or until stop is called.
func (f *fixture) keepCalling(task func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	var calling sync.WaitGroup
	calling.Go(func() {
		for retry.Sleep(ctx, time.Millisecond) {
			if err := task(ctx); ctx.Err() == nil {
				assert.NoError(f, err)
			}
		}
	})
	stop = func() {
		cancel()
		calling.Wait()
	}
	f.Cleanup(stop)
	return stop
}

// fakeReplica stands in for replica.Set, which on the embedded store knows no other server.
type fakeReplica struct {
	*Service
	id      string
	running *sync.Map
	cutOff  atomic.Bool
}

func (r *fakeReplica) ID() string     { return r.id }
func (r *fakeReplica) IsMember() bool { return !r.cutOff.Load() }

func (r *fakeReplica) IsRunning(id string) bool {
	_, found := r.running.Load(id)
	return found || id == r.id
}

// newReplica returns a service that delivers nothing before start.
func (f *fixture) newReplica(id string) *fakeReplica {
	r := &fakeReplica{id: id, running: &f.running}
	r.Service = New(f.store, f.log, r, auth.Directory{}, egress.Policy{})
	f.running.Store(id, true)
	return r
}

func (f *fixture) start(r *fakeReplica) (stop func()) {
	stopAssigning := f.keepCalling(r.Assign)
	stop = func() {
		stopAssigning()
		r.Close()
	}
	f.Cleanup(stop)
	return stop
}

func (f *fixture) subscribe(r *fakeReplica, name, url string, types ...string) {
	f.Helper()
	_, err := r.Create(f.Context(), auth.Anonymous, &kdumgrv1.CreateSubscriptionRequest{Name: name, Url: url, Types: types})
	require.NoError(f, err)
}

// publish records an event for each message.
func (f *fixture) publish(kind kdu.EventType, messages ...string) {
	f.Helper()
	for batch := range slices.Chunk(messages, 100) {
		require.NoError(f, f.store.UpdateCheck(f.Context(), "edge1", func(*recordv1.ClusterCheck) (added []*recordv1.Event) {
			for _, message := range batch {
				added = append(added, &recordv1.Event{Event: kdu.NewEvent(kind, kdu.Target{Cluster: "edge1"}, message)})
			}
			return added
		}))
		_, err := f.store.PublishEvents(f.Context(), f.retention)
		require.NoError(f, err)
	}
}

func (f *fixture) records() []*recordv1.Subscription {
	f.Helper()
	records, err := f.store.AllSubscriptions(f.Context(), "")
	require.NoError(f, err)
	return records
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(f, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// receiver records the message of each event that it is sent.
type receiver struct {
	url string
	// refusing makes the receiver answer 503, and hanging makes it wait until the sender gives up. open counts those senders.
	refusing, hanging atomic.Bool
	open              atomic.Int32

	mu       sync.Mutex
	attempts []string
}

func (f *fixture) newReceiver() *receiver {
	r := &receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var body struct{ Data struct{ Message string } }
		assert.NoError(f, json.NewDecoder(req.Body).Decode(&body))
		refusing, hanging := r.refusing.Load(), r.hanging.Load()
		r.mu.Lock()
		r.attempts = append(r.attempts, body.Data.Message)
		r.mu.Unlock()
		if hanging {
			r.open.Add(1)
			defer r.open.Add(-1)
			<-req.Context().Done()
		}
		if refusing {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	f.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *receiver) got() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.attempts)
}

// await waits until a receiver has been sent a message, and returns all that it has been sent.
func (f *fixture) await(r *receiver, message string) []string {
	f.Helper()
	f.eventually("the receiver has "+message, func() bool { return slices.Contains(r.got(), message) })
	return r.got()
}
