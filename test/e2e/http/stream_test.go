package http

import (
	"bufio"
	"cmp"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestJSONLinesArriveAtOnceAndEndWithTheServer(t *testing.T) {
	f := start(NewFixture(t), "--max-streams-per-caller=1")
	const watch = kdumgrv1.EventService_WatchEvents_FullMethodName
	post(f, kdumgrv1.KDUService_WatchStatus_FullMethodName, about(f)).requireError(f, http.StatusNotFound, kdu.InstanceNotFound)

	resp := open(f, watch, strings.NewReader(`{"types": ["operation.*"]}`))
	defer func() { require.NoError(t, resp.Body.Close()) }()
	require.Equal(t, "application/x-ndjson", resp.Header.Get("Content-Type"))
	refused := post(f, watch, "{}")
	refused.requireError(f, http.StatusTooManyRequests, kdu.TooManyCalls, "--max-streams-per-caller")
	require.Contains(t, []string{"1", "2", "3"}, refused.header.Get("Retry-After"))

	request := about(f, archive(f.ChartOf(LoadBalancer)))
	var waiting answer
	installed := InBackground(func() error {
		waiting = post(f, kdumgrv1.KDUService_Install_FullMethodName, request)
		return nil
	})
	f.AwaitLoadBalancer()
	f.Named("other").Install(f.Pack(nil))
	lines := bufio.NewReader(resp.Body)
	for line := ""; !strings.Contains(line, `"other"`); {
		var err error
		line, err = lines.ReadString('\n')
		require.NoError(t, err)
		require.Regexp(t, `^\{"result":\{"event":`, line)
	}

	require.NoError(t, f.Server.Signal(syscall.SIGTERM))
	require.NoError(t, installed())
	waiting.requireError(f, http.StatusServiceUnavailable, kdu.ShuttingDown)
	require.Contains(t, waiting.body, "operation_id")
	rest, err := io.ReadAll(lines)
	require.NoError(t, err)
	require.Regexp(t, `(?m)^\{"error":\{"code":"unavailable",.*"SHUTTING_DOWN".*\}\n\z`, string(rest))
	require.NoError(t, f.Server.Wait())
}

func TestConnectClientUploadsAndFollows(t *testing.T) {
	f := start(NewFixture(t))
	client := connect.NewClient(connecthttp.NewTransport(http.DefaultClient, f.Server.HTTPURL,
		connecthttp.WithProtoJSON(), connecthttp.WithSendGzip()))
	chart := f.Pack(Files{"files/a": RandomBytes(300 << 10)})
	upload, err := client.CallClientStream(f.Ctx,
		connect.Spec{Procedure: kdumgrv1.ChartService_UploadChart_FullMethodName, StreamType: connect.StreamTypeClient})
	require.NoError(t, err)
	for chunk := range slices.Chunk(chart, 64<<10) {
		require.NoError(t, upload.Send(&kdumgrv1.UploadChartRequest{Chunk: chunk}))
	}
	require.NoError(t, upload.CloseSend())
	var uploaded kdumgrv1.UploadChartResponse
	require.NoError(t, upload.Receive(&uploaded))
	require.NoError(t, upload.Close())
	require.EqualValues(t, kdu.DigestOf(chart), uploaded.GetDigest())

	id := f.Install(nil, ChartFrom(ByDigest(uploaded.GetDigest())), Async).GetOperation().GetId()
	watch, err := client.CallServerStream(f.Ctx,
		connect.Spec{Procedure: kdumgrv1.OperationService_WatchOperation_FullMethodName, StreamType: connect.StreamTypeServer},
		&kdumgrv1.WatchOperationRequest{OperationId: id})
	require.NoError(t, err)
	var last *kdumgrv1.Operation
	for err == nil {
		var resp kdumgrv1.WatchOperationResponse
		err = watch.Receive(&resp)
		last = cmp.Or(resp.GetOperation(), last)
	}
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, watch.Close())
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, last.GetState())
}
