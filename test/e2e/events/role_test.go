package events

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// policyWith returns a policy in which each caller's token is their name. "tenant" is an operator on the given clusters.
func policyWith(tenantsClusters string) (text []byte) {
	text = []byte("callers:\n")
	for name, grant := range map[string]string{
		"root":      `{role: admin, clusters: ["*"]}`,
		"viewer":    `{role: viewer, clusters: ["*"]}`,
		"neighbour": `{role: admin, clusters: [theirs]}`,
		"tenant":    "{role: operator, clusters: [" + tenantsClusters + "]}",
	} {
		text = fmt.Appendf(text, "- {name: %s, token_sha256: %q, grants: [%s]}\n", name, auth.HashToken(name), grant)
	}
	return text
}

func TestCallerGetsOnlyTheEventsThatItMaySeeNow(t *testing.T) {
	f := NewStackFixture(t)
	policy := f.WriteFile("policy.yaml", policyWith("own*"))
	f = start(f, nil, "--auth-file="+policy)
	root, tenant := f.WithToken("root"), f.WithToken("tenant")
	watching := watch(tenant, &kdumgrv1.WatchEventsRequest{})
	late := subscribe(tenant, &kdumgrv1.CreateSubscriptionRequest{Name: "late"})
	late.Answer(http.StatusServiceUnavailable)
	prompt := subscribe(tenant, &kdumgrv1.CreateSubscriptionRequest{Name: "prompt"})

	// The stack's own event is about the tenant's cluster, but tells of an app on the other one.
	root = register(root, "theirs", "own1")
	far := f.App("far", nil, Chart(f.Pack(nil)))
	far.ClusterId = "theirs"
	root.ApplyStack(root.StackRequest(f.App("near", nil, Chart(f.Pack(nil))), far))
	register(root, "own2")
	require.Contains(t, targets(awaitLog(root, 6)), "own1/"+f.Release+" ")
	visible := listEvents(tenant, &kdumgrv1.ListEventsRequest{})
	require.Equal(t, "own1 own1/near own2", strings.ReplaceAll(targets(visible), f.Release+"-", ""))
	RequireProtosEqual(t, visible, watching.take(3))
	RequireProtosEqual(t, visible, awaitAccepted(f, prompt, 3))
	awaitState(tenant, 3, "the receiver answered 503 Service Unavailable")
	_, watchErr := watch(tenant, &kdumgrv1.WatchEventsRequest{ClusterId: "theirs"}).drain()
	for _, err := range []error{
		watchErr,
		ErrOf(f.Server.ListEvents(tenant.Ctx, &kdumgrv1.ListEventsRequest{ClusterId: "theirs"})),
		ErrOf(f.Server.CreateSubscription(tenant.Ctx,
			&kdumgrv1.CreateSubscriptionRequest{Name: "nosy", Url: prompt.URL, ClusterIds: []string{"own1", "theirs"}})),
	} {
		f.RequireError(err, codes.PermissionDenied, kdu.Forbidden, `viewer on cluster "theirs"`)
	}

	// The tenant loses own1, whose first event the late receiver is still being sent, and gains another cluster.
	require.NoError(t, os.WriteFile(policy, policyWith("own2, gained"), 0o600))
	f.Eventually("the new policy is in force", func() bool { return targets(listEvents(tenant, &kdumgrv1.ListEventsRequest{})) == "own2" })
	awaitState(tenant, 1, "the receiver answered 503 Service Unavailable")
	f.Eventually("the event is given up", func() bool {
		attempts := late.Deliveries()
		return attempts[len(attempts)-1].Event.GetClusterId() == "own2"
	})
	late.Answer(http.StatusOK)
	register(root, "own3", "gained")
	require.Equal(t, "gained", targets(watching.take(1)))
	require.Equal(t, "gained", targets(awaitAccepted(f, prompt, 4)[3:]))
	require.Equal(t, "own2 gained", targets(awaitAccepted(f, late, 2)))
}

func TestCallerManagesOnlyItsOwnSubscriptions(t *testing.T) {
	onBothStores(t, func(f *Fixture, store []string) {
		f = start(f, store, "--auth-file="+f.WriteFile("policy.yaml", policyWith("own")))
		url := f.NewReceiver().URL
		create := func(token, name, requestID string) error {
			return ErrOf(f.Server.CreateSubscription(f.WithToken(token).Ctx,
				&kdumgrv1.CreateSubscriptionRequest{Name: name, Url: url, RequestId: requestID}))
		}
		names := func(token string) string {
			return AllPages(f, func(page string) (names []string, _ string, _ error) {
				resp, err := f.Server.ListSubscriptions(f.WithToken(token).Ctx, &kdumgrv1.ListSubscriptionsRequest{PageSize: 2, PageToken: page})
				for _, subscription := range resp.GetSubscriptions() {
					names = append(names, subscription.GetName()+":"+subscription.GetCaller())
				}
				return names, resp.GetNextPageToken(), err
			})
		}
		require.NoError(f, errors.Join(create("tenant", "a", "1"), create("neighbour", "b", "1"), create("tenant", "c", ""), create("tenant", "d", "")))
		f.RequireError(create("viewer", "e", ""), codes.PermissionDenied, kdu.Forbidden)
		f.RequireError(create("root", "a", "1"), codes.AlreadyExists, kdu.NameInUse)
		require.Equal(f, "a:tenant c:tenant|d:tenant", names("tenant"))
		require.Equal(f, "b:neighbour", names("neighbour"))
		require.Empty(f, names("viewer"))
		require.Equal(f, "a:tenant b:neighbour|c:tenant d:tenant", names("root"))

		hidden := f.RequireError(unsubscribe(f.WithToken("neighbour"), "a"), codes.NotFound, kdu.SubscriptionNotFound)
		require.NoError(f, unsubscribe(f.WithToken("tenant"), "a"))
		require.Equal(f, hidden, f.RequireError(unsubscribe(f.WithToken("neighbour"), "a"), codes.NotFound, kdu.SubscriptionNotFound))
		require.NoError(f, unsubscribe(f.WithToken("root"), "b"))
		require.Equal(f, "c:tenant d:tenant", names("root"))
	})
}
