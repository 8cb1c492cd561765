package cli

import (
	"strings"
	"testing"
	"time"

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

var errResetByProxy = status.Error(codes.Internal, "stream terminated by RST_STREAM with error code: NO_ERROR")

const heartbeat = "heartbeat: true"

func TestLogsResumeAfterEachContainersLastLine(t *testing.T) {
	f := newFixture(t)
	const line, waiting = `namespace: "n" pod: "p" container: "c" time {seconds: 1} line: "one"`, `pod: "q" unavailable: "not started"`
	f.on("GetLogs", reply{responses: []string{line, waiting, heartbeat}, err: errResetByProxy}, respond(heartbeat, waiting))
	stdout, stderr, err := f.run("logs north -f --tail 5")
	require.NoError(t, err)
	require.Equal(t, "p/c one\n", stdout)
	require.Equal(t, 1, strings.Count(stderr, "not started"))
	requireMessage(t, `name: "north" follow: true tail: 5 heartbeat_interval {seconds: 2} resume_after {key: "n/p/c" value {seconds: 1}}`,
		f.sent("GetLogs")[1])
}

func TestLogsWithoutATailKeepTheLinesBetweenTwoStreams(t *testing.T) {
	f := newFixture(t)
	start := time.Now()
	f.on("GetLogs", reply{err: errResetByProxy},
		respond(`pod: "p" container: "c" time {seconds: 1} line: "old"`, `pod: "p" container: "c" time {seconds: 9000000000} line: "new"`))
	require.Equal(t, "p/c new\n", f.succeeds("logs north -f --tail 0"))
	resumed := f.sent("GetLogs")[1].(*kdumgrv1.GetLogsRequest)
	require.Nil(t, resumed.Tail)
	require.WithinRange(t, resumed.GetAfterTime().AsTime(), start, time.Now())
}

func TestWatchedStatusShowsNeitherHeartbeatsNorARepeatAfterAReset(t *testing.T) {
	f := newFixture(t)
	const first, second = `status {instance {revision: 1}}`, `status {instance {revision: 2}}`
	f.on("WatchStatus", respond(first, second))
	want := f.succeeds("status north --watch -o json")
	f.on("WatchStatus", reply{responses: []string{first, heartbeat}, err: errResetByProxy}, respond(first, heartbeat, second))
	require.Equal(t, want, f.succeeds("status north --watch -o json"))
}

func TestWatchedStatusIsNotRepeatedForANewCheckTime(t *testing.T) {
	f := newFixture(t)
	f.on("WatchStatus",
		reply{responses: []string{`status {instance {observed {check_time {seconds: 1}}}}`}, err: errResetByProxy},
		respond(`status {instance {observed {check_time {seconds: 2}}}}`))
	require.Equal(t, 1, strings.Count(f.succeeds("status north --watch -o json"), "check_time"))
}

func TestSilentServerIsReportedWithWhereToSetItsAddress(t *testing.T) {
	s := &session{ctx: t.Context()}
	err := s.explain(&client.NoAnswerError{Server: "kdumgr.test:50051", Cause: "connection refused"})
	require.ErrorContains(t, err, "kdumgr.test:50051 does not answer")
	require.ErrorContains(t, err, "KDUMGR_SERVER")
}
