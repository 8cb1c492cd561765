package server

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	inspectChart = kdumgrv1.ChartService_InspectChart_FullMethodName
	listCharts   = kdumgrv1.ChartService_ListCharts_FullMethodName
	uploadChart  = kdumgrv1.ChartService_UploadChart_FullMethodName
)

// slowCharts has a method of each kind. Each takes longer than every timeout of the HTTP server.
type slowCharts struct {
	kdumgrv1.UnimplementedChartServiceServer
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(time.Hour):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (slowCharts) InspectChart(ctx context.Context, _ *kdumgrv1.InspectChartRequest) (*kdumgrv1.InspectChartResponse, error) {
	return &kdumgrv1.InspectChartResponse{Digest: auth.CallerOf(ctx).Name}, pause(ctx)
}

func (slowCharts) ListCharts(_ *kdumgrv1.ListChartsRequest, stream kdumgrv1.ChartService_ListChartsServer) error {
	for range 3 {
		if err := cmp.Or(stream.Send(&kdumgrv1.ListChartsResponse{Heartbeat: true}), pause(stream.Context())); err != nil {
			return err
		}
	}
	return kdu.Errorf(kdu.SourceUnreachable, "the repository is down")
}

func (slowCharts) UploadChart(stream kdumgrv1.ChartService_UploadChartServer) error {
	for received := ""; ; {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return cmp.Or(pause(stream.Context()), stream.SendAndClose(&kdumgrv1.UploadChartResponse{Digest: received}))
		}
		if err != nil {
			return err
		}
		received += string(req.GetChunk())
	}
}

// httpFixture is an API with slowCharts behind the real interceptors. Its policy has one admin, whose name and token are root.
type httpFixture struct {
	*testing.T
	settings Settings
	api      *api
	log      bytes.Buffer
}

// withHTTP runs a test on a clock that jumps.
func withHTTP(t *testing.T, test func(*httpFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &httpFixture{T: t}
		log, file := slog.New(slog.NewTextHandler(&f.log, nil)), filepath.Join(t.TempDir(), "policy.yaml")
		text := fmt.Appendf(nil, "callers: [{name: root, token_sha256: %q, grants: [{role: admin, clusters: ['*']}]}]", auth.HashToken("root"))
		require.NoError(t, os.WriteFile(file, text, 0o600))
		policy, err := auth.LoadPolicy(log, file)
		require.NoError(t, err)
		f.settings = Settings{
			Policy: policy, CallsPerCaller: 9, StreamsPerCaller: 9, HTTPConnections: 1,
			Memory: memory.NewPool(8 * kdu.MiB), Metrics: telemetry.NewMetrics(nil),
		}
		var registrar grpc.ServiceRegistrar
		f.api, registrar = newEmptyAPI(f.settings, auth.NewAuthorizer(nil), log)
		kdumgrv1.RegisterChartServiceServer(registrar, slowCharts{})
		test(f)
		f.api.close()
		f.api.grpc.Stop()
		require.NotContains(t, f.log.String(), "internal error")
	})
}

// countingReader hides a body's length, and tells how much of the body the server has read.
type countingReader struct {
	io.Reader
	count kdu.Bytes
}

func (r *countingReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	r.count += kdu.Bytes(n)
	return n, err
}

// post calls a method as root with JSON, unless the headers, which are names and values, say otherwise.
func (f *httpFixture) post(path, body string, headers ...string) (response string, read kdu.Bytes) {
	reader := &countingReader{Reader: strings.NewReader(body)}
	req := httptest.NewRequest(http.MethodPost, "http://localhost"+path, reader)
	req.ContentLength = int64(len(body))
	for pair := range slices.Chunk(append([]string{"Authorization", "Bearer root", "Content-Type", jsonType}, headers...), 2) {
		req.Header.Set(pair[0], pair[1])
	}
	if req.Header.Get("Transfer-Encoding") != "" {
		req.ContentLength = -1
	}
	recorder := httptest.NewRecorder()
	newHTTPHandler(f.settings, f.api).ServeHTTP(recorder, req)
	return fmt.Sprint(recorder.Code, " ", recorder.Body), reader.count
}

func enveloped(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func padded(size kdu.Bytes) string { return "{" + strings.Repeat(" ", int(size)-2) + "}" }

func gzipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := io.WriteString(writer, text)
	require.NoError(t, errors.Join(err, writer.Close()))
	return packed.String()
}

func TestBodyIsReadOnlyForAKnownCallerAndWithinTheBudget(t *testing.T) {
	large := padded(2 * kdu.MiB)
	streamed := []string{"Content-Type", "application/connect+json"}
	for name, call := range map[string]struct {
		path, body string
		headers    []string
		// free is how much may be read without memory from the budget.
		free kdu.Bytes
	}{
		"with a length":    {path: inspectChart, body: large},
		"without a length": {inspectChart, large, []string{"Transfer-Encoding", "chunked"}, memory.Small / 2},
		"compressed":       {path: inspectChart, body: gzipped(t, large), headers: []string{"Content-Encoding", "gzip"}},
		"for JSON lines":   {path: listCharts, body: large},
		"for a stream":     {path: listCharts, body: enveloped(large), headers: streamed},
		"in an upload":     {uploadChart, enveloped(large), streamed, memory.Small / 2},
	} {
		withHTTP(t, func(f *httpFixture) {
			response, read := f.post(call.path, call.body, append(call.headers, "Authorization", "Bearer stranger")...)
			assert.Contains(f, response, "UNAUTHENTICATED", name)
			assert.LessOrEqual(f, read, 2*anonymousBytes, name)
			assert.Contains(f, f.log.String(), "outcome=UNAUTHENTICATED", name)

			others := f.settings.Memory.NewReservation()
			require.NoError(f, others.Add(f.Context(), 8*kdu.MiB))
			response, read = f.post(call.path, call.body, call.headers...)
			assert.Contains(f, response, "MEMORY_FULL", name)
			assert.LessOrEqual(f, read, call.free, name)
			response, _ = f.post(inspectChart, "{}")
			assert.Contains(f, response, "200 ", "a small call does not wait")

			others.Release()
			response, read = f.post(call.path, call.body, call.headers...)
			assert.Regexp(f, `(?s)^200 .*(\{\}|root|heartbeat)`, response, name)
			assert.EqualValues(f, len(call.body), read, name)
			require.NoError(f, others.Add(f.Context(), 8*kdu.MiB), "the call has given its memory back")
		})
	}
}

func TestMessageOverTheLimitIsRefusedHoweverItArrives(t *testing.T) {
	tooLarge := padded(kdumgrv1.MaxMessageSize + 1)
	withHTTP(t, func(f *httpFixture) {
		const refused = `(?s)larger than the limit of 32MiB.*LIMIT_EXCEEDED`
		response, read := f.post(inspectChart, tooLarge)
		assert.Regexp(f, "^400 .*"+refused, response)
		assert.Zero(f, read)
		response, _ = f.post(inspectChart, tooLarge, "Transfer-Encoding", "chunked")
		assert.Regexp(f, refused, response)
		response, _ = f.post(inspectChart, gzipped(t, tooLarge), "Content-Encoding", "gzip")
		assert.Regexp(f, refused, response)
		response, _ = f.post(uploadChart, enveloped(tooLarge), "Content-Type", "application/connect+json")
		assert.Regexp(f, refused, response)
	})
}

func TestInvalidJSONIsExplainedWithoutItsValues(t *testing.T) {
	withHTTP(t, func(f *httpFixture) {
		for body, want := range map[string]string{
			``:                                     "not a complete JSON object",
			`{"chart": {"ref": "hunter2"`:          "not a complete JSON object",
			`{"chart": {"reff": "hunter2"}}`:       `unknown field \"reff\", at line 1:12`,
			`{"chart": "hunter2"}`:                 `and a duration as a string such as \"90s\"), at line 1:11`,
			`{"chart": hunter2}`:                   "invalid JSON, at line 1:11",
			`{"chart": {"archive": "hunter2!"}}`:   "invalid value for bytes field archive",
			`{"cluster_id": "a", "clusterId": ""}`: `duplicate field \"clusterId\"`,
			`{} {"a": "hunter2"}`:                  "unexpected token",
		} {
			response, _ := f.post(inspectChart, body)
			assert.Regexp(f, "^400 .*INVALID_ARGUMENT", response, body)
			assert.Contains(f, response, want, body)
			assert.NotContains(f, response, "hunter2", body)
		}
		response, _ := f.post("/KDUService/Status", `{}`)
		assert.Regexp(f, "^404 .*the API has no method", response)
		response, _ = f.post(listCharts, `{"heartbeat_interval": "5m"}`)
		assert.Contains(f, response, `write a duration in seconds, such as \"90s\"`)
		response, _ = f.post(listCharts, `{}`, "Content-Type", "application/connect+json")
		assert.Contains(f, response, "four bytes of length")
		response, _ = f.post(listCharts, `{"cluster_id": "edge1"}`, "Content-Type", "application/connect+json")
		assert.Contains(f, response, "four bytes of length")
	})
}

func TestCallersTimeoutEndsItsCall(t *testing.T) {
	withHTTP(t, func(f *httpFixture) {
		start := time.Now()
		response, _ := f.post(inspectChart, "{}", "Connect-Timeout-Ms", "5000")
		require.Regexp(f, `^504 .*"deadline_exceeded"`, response)
		require.Equal(f, 5*time.Second, time.Since(start))
	})
}

// listen serves HTTP in memory, and returns a function that connects and sends a text.
func (f *httpFixture) listen() func(text string) net.Conn {
	listener := bufconn.Listen(int(kdu.KiB))
	f.settings.HTTPListener = listener
	server := newHTTPServer(f.settings, f.api, slog.New(slog.DiscardHandler))
	// The real server has HTTP/2 only with TLS, which makes no difference to its deadlines.
	server.server.Protocols = &http.Protocols{}
	server.server.Protocols.SetHTTP1(true)
	server.server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.serve() }()
	f.Cleanup(func() { server.stop(f.Context()) })
	return func(text string) net.Conn {
		conn, err := listener.Dial()
		require.NoError(f, err)
		_, err = io.WriteString(conn, text)
		require.NoError(f, err)
		return conn
	}
}

func rawRequest(path, contentType string, length int, body string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer root\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s",
		path, contentType, length, body)
}

func TestSilentClientsAreCutOffAndSlowCallsAreNot(t *testing.T) {
	const streamType = "application/connect+json"
	chunk := enveloped(`{"chunk": "YWJj"}`)
	for name, test := range map[string]struct {
		request, response string
		closedAfter       time.Duration
	}{
		"half a header":       {"POST / HTTP/1.1\r\nHo", "", headerTimeout},
		"half a body":         {rawRequest(inspectChart, jsonType, 2, "{"), "LIMIT_EXCEEDED", receiveTimeout},
		"half a refused body": {rawRequest(inspectChart, "text/plain", 2, "{"), "", receiveTimeout},
		"an idle upload":      {rawRequest(uploadChart, streamType, 99, chunk), "LIMIT_EXCEEDED", receiveTimeout},
		"a slow call":         {rawRequest(inspectChart, jsonType, 2, "{}"), `"root"`, time.Hour + idleTimeout},
		"an empty request":    {rawRequest(inspectChart, "application/proto", 0, ""), "200 OK", time.Hour + idleTimeout},
		"a slow upload":       {rawRequest(uploadChart, streamType, len(chunk), chunk), `"abc"`, time.Hour + idleTimeout},
		"a slow stream":       {rawRequest(listCharts, jsonType, 2, "{}"), "SOURCE_UNREACHABLE", 3*time.Hour + idleTimeout},
	} {
		withHTTP(t, func(f *httpFixture) {
			start := time.Now()
			response, err := io.ReadAll(f.listen()(test.request))
			require.NoError(f, err, name)
			assert.Contains(f, string(response), test.response, name)
			assert.InDelta(f, test.closedAfter.Seconds(), time.Since(start).Seconds(), 1, name)
		})
	}
}

func TestDeadlinesHoldForEachStreamOfHTTP2(t *testing.T) {
	withHTTP(t, func(f *httpFixture) {
		dial := f.listen()
		client := &http.Transport{
			Protocols: &http.Protocols{}, DialContext: func(context.Context, string, string) (net.Conn, error) { return dial(""), nil },
		}
		client.Protocols.SetUnencryptedHTTP2(true)
		defer client.CloseIdleConnections()
		requireAnswer := func(path string, body io.Reader, want string, after time.Duration) {
			req, err := http.NewRequest(http.MethodPost, "http://localhost"+path, body)
			require.NoError(f, err)
			req.Header = http.Header{"Authorization": {"Bearer root"}, "Content-Type": {jsonType}}
			start := time.Now()
			resp, err := client.RoundTrip(req)
			require.NoError(f, err)
			text, err := io.ReadAll(resp.Body)
			require.NoError(f, errors.Join(err, resp.Body.Close()))
			require.Contains(f, string(text), want)
			require.InDelta(f, after.Seconds(), time.Since(start).Seconds(), 1)
		}
		silent, _ := io.Pipe()
		requireAnswer(inspectChart, silent, "LIMIT_EXCEEDED", receiveTimeout)
		requireAnswer(inspectChart, strings.NewReader("{}"), `"root"`, time.Hour)
		requireAnswer(listCharts, strings.NewReader("{}"), "SOURCE_UNREACHABLE", 3*time.Hour)
	})
}

func TestClientThatDoesNotReadLosesItsConnectionToTheNext(t *testing.T) {
	withHTTP(t, func(f *httpFixture) {
		const request = "GET /openapi.json HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
		send, start := f.listen(), time.Now()
		send(request)
		response, err := io.ReadAll(send(request))
		require.NoError(f, err)
		require.Contains(f, string(response), kdumgrv1.OpenAPI)
		require.Equal(f, sendTimeout, time.Since(start), "the server may have only one connection")
	})
}

func TestConsolesCallsPassTheInterceptorsWithTheBrowsersAddress(t *testing.T) {
	withHTTP(t, func(f *httpFixture) {
		f.settings.Console = func(api grpc.ClientConnInterface) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				ctx := metadata.AppendToOutgoingContext(req.Context(), "authorization", "Bearer "+req.URL.Query().Get("token"))
				resp, err := kdumgrv1.NewChartServiceClient(api).InspectChart(ctx, &kdumgrv1.InspectChartRequest{})
				_, _ = fmt.Fprint(w, resp.GetDigest(), " ", status.Code(err))
			})
		}
		const form = "application/x-www-form-urlencoded"
		response, _ := f.post("/?token=root", "", "Content-Type", form)
		require.Equal(f, "200 root OK", response)
		response, _ = f.post("/?token=stranger", "", "Content-Type", form)
		require.Equal(f, "200  Unauthenticated", response, "the request's own authorization header does not count")
		require.Contains(f, f.log.String(), `msg=audit caller="" peer=192.0.2.1:1234 method=`+inspectChart)
		response, _ = f.post("/?token=root", "", "Content-Type", form, "Origin", "https://other.example")
		require.Regexp(f, "^403 ", response)
	})
}

func TestInProcessStreamsBehaveAsGRPCs(t *testing.T) {
	withHTTP(t, func(f *httpFixture) {
		charts := kdumgrv1.NewChartServiceClient(inProcessConn{f.api})
		root := metadata.AppendToOutgoingContext(f.Context(), "authorization", "Bearer root")
		// list returns how many responses a stream has, and how it ends.
		list := func(ctx context.Context) (count int, code codes.Code) {
			stream, err := charts.ListCharts(ctx, &kdumgrv1.ListChartsRequest{})
			require.NoError(f, err)
			for ; ; count++ {
				if _, err := stream.Recv(); err != nil {
					return count, status.Code(err)
				}
			}
		}
		requireList := func(ctx context.Context, wantCount int, wantCode codes.Code) {
			count, code := list(ctx)
			require.Equal(f, wantCode, code)
			require.Equal(f, wantCount, count)
		}
		requireList(f.Context(), 0, codes.Unauthenticated)
		requireList(root, 3, codes.Unavailable)
		impatient, cancel := context.WithTimeout(root, 90*time.Minute)
		defer cancel()
		requireList(impatient, 2, codes.DeadlineExceeded)

		upload, err := charts.UploadChart(root)
		require.NoError(f, err)
		for _, chunk := range []string{"a", "b"} {
			require.NoError(f, upload.Send(&kdumgrv1.UploadChartRequest{Chunk: []byte(chunk)}))
		}
		uploaded, err := upload.CloseAndRecv()
		require.NoError(f, err)
		require.Equal(f, "ab", uploaded.GetDigest())

		// Nobody reads this stream, and it must not keep the server from stopping.
		_, err = charts.ListCharts(root, &kdumgrv1.ListChartsRequest{})
		require.NoError(f, err)
	})
}
