package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var errConnectionRefused = status.Error(codes.Unavailable, "connection refused")

func TestProgressResumesAfterTheLastEventShown(t *testing.T) {
	f := newFixture(t)
	f.on("WatchOperation",
		reply{responses: []string{`event {number: 7}`}, err: errConnectionRefused},
		respond(`operation {state: OPERATION_STATE_SUCCEEDED}`))
	f.succeeds("operation watch op1")
	require.EqualValues(t, 7, f.sent("WatchOperation")[1].(*kdumgrv1.WatchOperationRequest).GetAfterEvent())
}

func TestLogsPrintEachLineOnceAcrossAReconnection(t *testing.T) {
	f := newFixture(t)
	const first, sameTime = `pod: "p" container: "c" time {seconds: 1} line: "one"`, `pod: "p" container: "c" time {seconds: 1} line: "two"`
	f.on("GetLogs",
		reply{responses: []string{first, sameTime}, err: errConnectionRefused},
		respond(first, sameTime, `pod: "p" container: "c" time {seconds: 2} line: "three"`,
			`pod: "q" container: "c" time {seconds: 1} line: "other"`))
	require.Equal(t, "p/c one\np/c two\np/c three\nq/c other\n", f.succeeds("logs north"))
}

func TestSilentServerIsReportedWithWhereToSetItsAddress(t *testing.T) {
	s := &session{ctx: t.Context()}
	err := s.explain(&client.NoAnswerError{Server: "kdumgr.test:50051", Cause: "connection refused"})
	require.ErrorContains(t, err, "kdumgr.test:50051 does not answer")
	require.ErrorContains(t, err, "KDUMGR_SERVER")
}
