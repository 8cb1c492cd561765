package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestSubscriptionsSecretIsReadAsEditorsSaveIt(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("whsec_a2V5\r\n")
	require.NoError(t, err)
	f := newFixture(t)
	f.stdin = "whsec_a2V5\n"
	f.write(map[string]string{"whsec_plain": "whsec_a2V5", "marked": "\ufeffwhsec_a2V5 \r\n", "wide": wide, "wrapped": "whsec_a2\nV5\n"})
	for i, file := range []string{"whsec_plain", "marked", "wide", "wrapped", "-"} {
		f.succeeds("subscription add noc https://noc.test --secret-file " + file)
		require.Equal(t, "whsec_a2V5", f.sent("CreateSubscription")[i].(*kdumgrv1.CreateSubscriptionRequest).GetSecret(), file)
	}
}

func TestSecretInPlaceOfItsFileIsNotRepeated(t *testing.T) {
	message := newFixture(t).fails("subscription add noc https://noc.test --secret-file whsec_a2V5")
	require.Contains(t, message, "not the secret itself")
	require.NotContains(t, message, "a2V5")
}

func TestRepeatedCreateSubscriptionHasTheSameRequestID(t *testing.T) {
	f := newFixture(t)
	t.Setenv("KDUMGR_CLUSTER", "edge1")
	f.on("CreateSubscription", reply{err: errConnectionRefused}, respond(""))
	f.succeeds("subscription add noc https://noc.test")
	sent := f.sent("CreateSubscription")
	require.NotEmpty(t, sent[0].(*kdumgrv1.CreateSubscriptionRequest).GetRequestId())
	require.True(t, proto.Equal(sent[0], sent[1]))
	requireMessage(t, `name: "noc" url: "https://noc.test"`, f.firstSent("CreateSubscription", "request_id"))
}

func TestSubscriptionsErrorsNameTheFlags(t *testing.T) {
	f := newFixture(t)
	for field, flag := range map[string]string{"secret": "--secret-file", "types[1]": "--type", "cluster_ids[0]": "--cluster"} {
		f.on("CreateSubscription", refuse(codes.InvalidArgument, "INVALID_ARGUMENT", field, field+": wrong"))
		require.Equal(t, flag+": wrong (INVALID_ARGUMENT)", f.fails("subscription add noc https://noc.test"))
	}
}

func TestSubscriptionListShowsTheBacklogAndTheLastError(t *testing.T) {
	f := newFixture(t)
	f.on("ListSubscriptions", respond(`subscriptions {name: "noc" url: "https://noc.test" types: ["a.*", "b.c"] caller: "alice"
		signed: true backlog: 12 last_delivery_time `+noon+` last_error: "503\033[2J"}`))
	require.Equal(t, ""+
		"NAME  URL               TYPES    CLUSTERS  CALLER  SIGNED  BACKLOG  LAST-DELIVERY        LAST-ERROR\n"+
		"noc   https://noc.test  a.*,b.c  *         alice   yes     12       2026-03-01 12:00:00  503\ufffd[2J\n",
		f.succeeds("subscription list"))
	require.Equal(t, "noc\n:4\n", f.succeeds("__complete subscription delete n"))
}
