package events

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestWebhookGetsLaterEventsInOrderThroughFailuresAndARestart(t *testing.T) {
	onBothStores(t, func(f *Fixture, store []string) {
		f = register(start(f, store), "earlier")
		awaitLog(f, 1)
		flaky := subscribe(f, &kdumgrv1.CreateSubscriptionRequest{Name: "flaky", Secret: secret, Types: []string{"operation.*"}})
		flaky.Answer(http.StatusServiceUnavailable)
		healthy := subscribe(f, &kdumgrv1.CreateSubscriptionRequest{Name: "healthy"})
		ofCluster := subscribe(f, &kdumgrv1.CreateSubscriptionRequest{Name: "of-cluster", ClusterIds: []string{"d", "kube-system:b"}})
		ofType := subscribe(f, &kdumgrv1.CreateSubscriptionRequest{Name: "of-type", Types: []string{"operation.failed"}})

		register(f, "a", "b", "c")
		require.Equal(f, "a b c", targets(awaitAccepted(f, healthy, 3)))
		require.Nil(f, awaitState(f, 3, "the receiver answered 503 Service Unavailable").GetLastDeliveryTime())
		f.Eventually("the first event is tried again", func() bool { return len(flaky.Deliveries()) > 1 })
		for _, attempt := range flaky.Deliveries() {
			require.Equal(f, healthy.Accepted()[0].GetId(), attempt.Header.Get("webhook-id"))
		}

		require.NoError(f, StopServer(f.Server))
		flaky.Answer(http.StatusAccepted)
		f = register(start(f, store), "d")
		require.Error(f, ErrOf(f.TryInstall(f.ChartOf(`{{ fail "broken" }}`))))
		later := awaitLog(f, 6)[1:]
		RequireProtosEqual(f.T, later, awaitAccepted(f, flaky, 5))
		// A graceful stop saves the progress, so nothing comes twice.
		RequireProtosEqual(f.T, later, awaitAccepted(f, healthy, 5))
		require.Equal(f, "b d d/nf", targets(awaitAccepted(f, ofCluster, 3)))
		require.Equal(f, "d/nf operation.failed", summarize(awaitAccepted(f, ofType, 1)))
		require.NotNil(f, awaitState(f, 0, "").GetLastDeliveryTime())
		requireSigned(f, flaky)
		require.Empty(f, healthy.Deliveries()[0].Header.Get("webhook-signature"))
	})
}

func requireSigned(f *Fixture, receiver *Receiver) {
	f.Helper()
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(f, err)
	require.NotEmpty(f, receiver.Deliveries())
	for _, delivery := range receiver.Deliveries() {
		require.NoError(f, verifier.Verify(delivery.Body, delivery.Header))
	}
}

func TestReplicasShareSubscriptions(t *testing.T) {
	f := NewFixture(t)
	first, second := f.StartReplica(), f.StartReplica()
	dead := f.NewReceiver()
	dead.Answer(http.StatusGone)
	req := &kdumgrv1.CreateSubscriptionRequest{Name: "noc", Url: dead.URL, RequestId: "1"}
	replicas := []*Fixture{first, second, first, second}
	copies, errs := Concurrently(len(replicas), func(i int) (*kdumgrv1.CreateSubscriptionResponse, error) {
		return replicas[i].Server.CreateSubscription(f.Ctx, req)
	})
	for i, created := range copies {
		require.NoError(t, errs[i])
		RequireProtosEqual(t, copies[0], created)
	}
	req.RequestId = "2"
	f.RequireError(ErrOf(second.Server.CreateSubscription(f.Ctx, req)), codes.AlreadyExists, kdu.NameInUse)
	req.RequestId, req.Secret = "1", secret
	f.RequireError(ErrOf(second.Server.CreateSubscription(f.Ctx, req)), codes.InvalidArgument, kdu.RequestIDReused)

	register(first, "a")
	register(second, "b")
	awaitState(first, 2, "the receiver answered 410 Gone")
	awaitState(second, 2, "the receiver answered 410 Gone")

	// A new subscription of the same name has neither the old one's backlog nor its error.
	require.NoError(t, unsubscribe(first, "noc"))
	receiver := subscribe(second, &kdumgrv1.CreateSubscriptionRequest{Name: "noc"})
	register(first, "c")
	awaitAccepted(f, receiver, 1)
	awaitState(first, 0, "")

	require.NoError(t, StopServer(second.Server))
	register(first, "d")
	f.Eventually("the other replica delivers", func() bool { return len(withoutRepetitions(receiver.Accepted())) > 1 })
	require.Equal(t, "c d", targets(withoutRepetitions(receiver.Accepted())))
}

func TestSecretAndLoginAreSealedAndResealed(t *testing.T) {
	onBothStores(t, func(f *Fixture, store []string) {
		old, next := seal.NewKey(), seal.NewKey()
		f = start(f, store, f.KeyFileFlag(old))
		receiver := f.NewReceiver()
		created, err := f.Server.CreateSubscription(f.Ctx, &kdumgrv1.CreateSubscriptionRequest{
			Name: "noc", Url: strings.Replace(receiver.URL, "://", "://user:hunter2@", 1) + "/hook?token=hunter2", Secret: secret,
		})
		require.NoError(f, err)
		want := &kdumgrv1.Subscription{
			Name: "noc", Url: receiver.URL + "/hook", Caller: kdu.Anonymous, Signed: true, CreateTime: created.GetSubscription().GetCreateTime(),
		}
		RequireProtosEqual(f.T, want, created.GetSubscription())
		RequireProtosEqual(f.T, []*kdumgrv1.Subscription{want}, listSubscriptions(f))
		require.NoError(f, StopServer(f.Server))

		// The subscription is the store's only record.
		f.CLI(slices.Concat(store, []string{"reseal", f.KeyFileFlag(next, old)})...)
		stored := f.DumpDatabase(f.Namespace)
		if dir, isEmbedded := strings.CutPrefix(store[0], "--data-dir="); isEmbedded {
			stored = f.ReadAll(dir)
		}
		require.Contains(f, stored, receiver.URL[len("http://"):]+"/hook")
		require.NotContains(f, stored, "hunter2")
		require.NotContains(f, stored, strings.TrimPrefix(secret, "whsec_"))

		register(start(f, store, f.KeyFileFlag(next)), "a")
		awaitAccepted(f, receiver, 1)
		requireSigned(f, receiver)
		require.Equal(f, "Basic dXNlcjpodW50ZXIy", receiver.Deliveries()[0].Header.Get("Authorization"))
	})
}
