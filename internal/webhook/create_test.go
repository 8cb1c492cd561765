package webhook

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func requireRefusal(t *testing.T, err error, reason kdu.Reason, text string) {
	t.Helper()
	require.True(t, kdu.Is(err, reason), "want %s, got %v", reason, err)
	require.ErrorContains(t, err, text)
	require.NotContains(t, err.Error(), "hunter2")
}

func TestURLIsCheckedWithoutBeingQuoted(t *testing.T) {
	policy, err := egress.Parse(nil, []string{"127.0.0.2"})
	require.NoError(t, err)
	for text, want := range map[string]string{
		"":                          "url: is required",
		"noc.invalid/hunter2":       "url: must begin with http",
		"hunter2:pw@noc.invalid":    "url: must begin with http",
		"file:///hunter2":           "url: must begin with http",
		"http:hunter2":              "url: has no host",
		"http://user:hunter2@:80/":  "url: has no host",
		"http://user:hunter2/@noc":  "url: is not a valid URL",
		"http://noc.invalid/?a b":   "url: is not a valid URL",
		"http://noc.invalid/\n":     "url: is not a valid URL",
		"http://noc.invalid:0":      "url: must have a port",
		"http://noc.invalid:65536/": "url: must have a port",

		"http://noc.invalid/?" + strings.Repeat("hunter2", 300): "the limit is 2048",
	} {
		_, err := parseURL(text, policy)
		requireRefusal(t, err, kdu.InvalidArgument, want)
	}
	for _, text := range []string{"http://user:hunter2@127.0.0.2/?hunter2", "https://[::ffff:127.0.0.2]:8443"} {
		_, err := parseURL(text, policy)
		requireRefusal(t, err, kdu.AddressDenied, "url: the server may not connect")
	}
	address, err := parseURL("HTTPS://user:hunter2@noc.invalid:8443/a%2Fb?token=hunter2#hunter2", policy)
	require.NoError(t, err)
	require.Equal(t, "https://noc.invalid:8443/a%2Fb", publicURL(address))
}

func TestSecretIsCheckedWithoutBeingQuoted(t *testing.T) {
	for _, secret := range []string{"hunter22", "whsec_", "whsec_hunter2", "whsec_hunter2!", "whsec_" + strings.Repeat("hunter22", 200)} {
		_, err := parseSecret(secret)
		requireRefusal(t, err, kdu.InvalidArgument, "secret: ")
	}
}

func TestRequestIDRepeatsOnlyTheSameRequest(t *testing.T) {
	type request = kdumgrv1.CreateSubscriptionRequest
	server := newFixture(t, time.Hour).newReplica("a")
	create := func(changes *request) (store.SubscriptionID, error) {
		req := &request{Name: "noc", Url: "http://noc.invalid/?a", RequestId: "1", Types: []string{"cluster.*"}, ClusterIds: []string{"b", "a"}}
		proto.Merge(req, changes)
		record, err := server.Create(t.Context(), auth.Anonymous, req)
		return store.SubscriptionIDOf(record), err
	}
	first, err := create(&request{})
	require.NoError(t, err)
	again, err := create(&request{ClusterIds: []string{"kube-system:a"}})
	require.NoError(t, err)
	require.Equal(t, first, again)

	for _, changes := range []*request{
		{Name: "other"}, {Url: "http://noc.invalid/?hunter2"}, {Secret: "whsec_hunter22"}, {Types: []string{"instance.*"}}, {ClusterIds: []string{"c"}},
	} {
		_, err := create(changes)
		requireRefusal(t, err, kdu.RequestIDReused, `request_id: "1"`)
	}
	_, err = create(&request{RequestId: "2"})
	requireRefusal(t, err, kdu.NameInUse, `name: a subscription "noc" exists`)
}

func TestSubscriptionsAreLimitedForEachCallerAndInAll(t *testing.T) {
	server := newFixture(t, time.Hour).newReplica("a")
	server.limits.perCaller, server.limits.total = 2, 3
	serial := 0
	create := func(caller string) error {
		serial++
		_, err := server.Create(t.Context(), auth.Caller{Name: caller},
			&kdumgrv1.CreateSubscriptionRequest{Name: fmt.Sprint(serial), Url: "http://noc.invalid"})
		return err
	}
	require.NoError(t, create("first"))
	require.NoError(t, create("first"))
	requireRefusal(t, create("first"), kdu.LimitExceeded, "a caller may have at most 2")
	require.NoError(t, create("second"))
	requireRefusal(t, create("second"), kdu.LimitExceeded, "together may have at most 3")
	require.NoError(t, server.Delete(t.Context(), auth.Caller{Name: "first"}, "1"))
	require.NoError(t, create("second"))
}
