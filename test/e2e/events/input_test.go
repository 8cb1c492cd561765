package events

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestBadFiltersNameTheirField(t *testing.T) {
	f := NewFixture(t)
	type request = kdumgrv1.ListEventsRequest
	for _, test := range []struct {
		req         *request
		field, text string
	}{
		{&request{Types: []string{"instance.broken"}}, "types", "instance.degraded"},
		{&request{Types: []string{"*"}}, "types", `"instance.*"`},
		{&request{AfterCursor: "yesterday"}, "after_cursor", "not the cursor"},
		{&request{AfterCursor: "-1"}, "after_cursor", "not the cursor"},
		{&request{AfterCursor: "999999999"}, "after_cursor", "another store"},
		{&request{ClusterId: "a b"}, "cluster_id", "invalid cluster id"},
		{&request{Namespace: "A"}, "namespace", "invalid namespace"},
		{&request{Name: "A"}, "name", "invalid"},
	} {
		_, watchErr := watch(f, &kdumgrv1.WatchEventsRequest{
			Types: test.req.GetTypes(), AfterCursor: test.req.GetAfterCursor(),
			ClusterId: test.req.GetClusterId(), Namespace: test.req.GetNamespace(), Name: test.req.GetName(),
		}).drain()
		for _, err := range []error{ErrOf(f.Server.ListEvents(f.Ctx, test.req)), watchErr} {
			require.Equal(t, test.field, f.RequireError(err, codes.InvalidArgument, kdu.InvalidArgument, test.text).Field)
		}
	}
	for field, req := range map[string]*request{
		"page_size": {PageSize: -1}, "page_token": {PageToken: "x"}, "since_time": {SinceTime: &timestamppb.Timestamp{Nanos: -1}},
	} {
		require.Equal(t, field, f.RequireError(ErrOf(f.Server.ListEvents(f.Ctx, req)), codes.InvalidArgument, kdu.InvalidArgument).Field)
	}
}

func TestBadSubscriptionsAreRefused(t *testing.T) {
	f := NewFixture(t)
	// The server has no cluster, and so no event that it could send anywhere.
	f = start(f, nil, "--egress-deny=127.0.0.2")
	receiver := f.NewReceiver()
	type request = kdumgrv1.CreateSubscriptionRequest
	create := func(changes *request) error {
		req := &request{Name: "noc", Url: receiver.URL}
		proto.Merge(req, changes)
		return ErrOf(f.Server.CreateSubscription(f.Ctx, req))
	}
	for _, test := range []struct {
		changes     *request
		field, text string
	}{
		{&request{Name: "NOC"}, "name", "invalid subscription name"},
		{&request{Url: "ftp://user:hunter2@127.0.0.1/"}, "url", "http:// or https://"},
		{&request{Url: "http://user:hunter2@[/?token=hunter2"}, "url", "not a valid URL"},
		{&request{Types: []string{"kdumgr.cluster.offline"}}, "types", "unknown event type"},
		{&request{Secret: "hunter2"}, "secret", "whsec_"},
		{&request{ClusterIds: []string{"a", "a b"}}, "cluster_ids[1]", "invalid cluster id"},
		{&request{ClusterIds: make([]string, 1001)}, "cluster_ids", "limit is 1000"},
		{&request{RequestId: strings.Repeat("x", 257)}, "request_id", "limit is 256"},
	} {
		refusal := f.RequireError(create(test.changes), codes.InvalidArgument, kdu.InvalidArgument, test.text)
		require.Equal(t, test.field, refusal.Field)
		require.NotContains(t, refusal.Message, "hunter2")
	}
	denied := create(&request{Url: strings.Replace(receiver.URL, "127.0.0.1", "127.0.0.2", 1)})
	require.Equal(t, "url", f.RequireError(denied, codes.PermissionDenied, kdu.AddressDenied, "--egress-deny").Field)
	f.RequireError(ErrOf(f.Server.CreateSubscription(f.Ctx, &request{Url: receiver.URL})), codes.InvalidArgument, kdu.InvalidArgument, "name: is required")
	f.RequireError(unsubscribe(f, ""), codes.InvalidArgument, kdu.InvalidArgument, "name: is required")
	f.RequireError(unsubscribe(f, "noc"), codes.NotFound, kdu.SubscriptionNotFound, `"noc"`)
	require.Empty(t, listSubscriptions(f))
}
