package webhook

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	cloudevent "github.com/cloudevents/sdk-go/v2/event"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/egress"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const exampleSecret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

var exampleEvent = &kdumgrv1.ActivityEvent{
	Id: "event-1", Cursor: "0000000000000007", Time: timestamppb.New(time.Date(2027, 1, 2, 3, 4, 5, 6000, time.UTC)),
	Type: "instance.degraded", ClusterId: "edge1", Namespace: "core", Name: "upf", Message: `Pod "upf-0" <&> ü`,
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// endpointAt adds a login and a query to the URL.
func endpointAt(t *testing.T, url string, policy network) *endpoint {
	t.Helper()
	url = strings.Replace(url, "://", "://user:hunter2%2F@", 1) + "/hook?token=hunter2"
	target, err := newEndpoint(&recordv1.Subscription{Url: url, Secret: exampleSecret}, policy)
	require.NoError(t, err)
	t.Cleanup(target.close)
	return target
}

func TestRequestIsASignedCloudEvent(t *testing.T) {
	requests, bodies := make(chan *http.Request, 1), make(chan []byte, 1)
	address := serve(t, func(_ http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		assert.NoError(t, err)
		requests <- req
		bodies <- body
	})
	require.NoError(t, endpointAt(t, address, egress.Policy{}).post(t.Context(), exampleEvent))
	req, body := <-requests, <-bodies
	user, password, _ := req.BasicAuth()
	require.Equal(t, []string{"POST", "/hook?token=hunter2", "user", "hunter2/"}, []string{req.Method, req.RequestURI, user, password})

	require.Equal(t, cloudevent.ApplicationCloudEventsJSON, req.Header.Get("Content-Type"))
	var parsed cloudevent.Event
	require.NoError(t, parsed.UnmarshalJSON(body))
	require.NoError(t, parsed.Validate())
	require.Equal(t, []string{"1.0", "event-1", "kdumgr", "kdumgr.instance.degraded", "edge1/core/upf", "application/json"},
		[]string{parsed.SpecVersion(), parsed.ID(), parsed.Source(), parsed.Type(), parsed.Subject(), parsed.DataContentType()})
	require.Equal(t, exampleEvent.GetTime().AsTime(), parsed.Time())
	require.JSONEq(t, `{"id": "event-1", "cursor": "0000000000000007", "time": "2027-01-02T03:04:05.000006Z", "type": "instance.degraded",
		"cluster_id": "edge1", "namespace": "core", "name": "upf", "message": "Pod \"upf-0\" <&> ü"}`, string(parsed.Data()))

	sent, err := strconv.ParseInt(req.Header.Get("webhook-timestamp"), 10, 64)
	require.NoError(t, err)
	require.WithinDuration(t, time.Now(), time.Unix(sent, 0), time.Minute)
	key, err := base64.StdEncoding.DecodeString(exampleSecret[len("whsec_"):])
	require.NoError(t, err)
	mac := hmac.New(sha256.New, key)
	mac.Write(fmt.Appendf(nil, "event-1.%d.%s", sent, body))
	require.Equal(t, "event-1", req.Header.Get("webhook-id"))
	require.Equal(t, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)), req.Header.Get("webhook-signature"))
}

// The Standard Webhooks project publishes this vector in the tests of its reference libraries.
func TestSignatureMatchesThePublishedVector(t *testing.T) {
	signer, err := parseSecret(exampleSecret)
	require.NoError(t, err)
	header, err := newHeader(signer, "msg_p5jXN8AQM9LWM0D4loKWxJek", time.Unix(1614265330, 0), []byte(`{"test": 2432232314}`))
	require.NoError(t, err)
	require.Equal(t, "1614265330", header.Get("webhook-timestamp"))
	require.Equal(t, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=", header.Get("webhook-signature"))
}

// answerRaw returns a handler that sends the text in place of a response, and closes the connection.
func answerRaw(t *testing.T, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, text)
			_ = conn.Close()
		}
	}
}

func TestErrorQuotesNeitherTheAnswerNorTheURL(t *testing.T) {
	const invalid = "the receiver, or the proxy before it, gave no valid HTTP answer"
	for _, test := range []struct{ answer, want string }{
		{"HTTP/1.1 500 hunter2\r\n\r\nhunter2", "the receiver answered 500 Internal Server Error"},
		{"HTTP/1.1 599 hunter2\r\n\r\n", "the receiver answered 599"},
		{"HTTP/1.1 307 Go\r\nLocation: /hunter2\r\n\r\n", "the receiver answered 307 Temporary Redirect, and redirects are not followed"},
		{"SSH-2.0-hunter2\r\n", invalid},
		{"HTTP/1.1 200 OK\r\nContent-Length: hunter2\r\n\r\n", invalid},
		{"HTTP/1.1 200 OK\r\nLong: " + strings.Repeat("hunter2", maxResponseBytes) + "\r\n\r\n", invalid},
		{"", "the receiver closed the connection without an answer"},
	} {
		require.EqualError(t, endpointAt(t, serve(t, answerRaw(t, test.answer)), egress.Policy{}).post(t.Context(), exampleEvent), test.want)
	}

	plain := strings.Replace(serve(t, http.NotFound), "http:", "https:", 1)
	require.EqualError(t, endpointAt(t, plain, egress.Policy{}).post(t.Context(), exampleEvent), "the receiver does not speak TLS")

	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	require.ErrorContains(t, endpointAt(t, untrusted.URL, egress.Policy{}).post(t.Context(), exampleEvent), "certificate is not trusted: x509")

	silent := endpointAt(t, serve(t, func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		<-req.Context().Done()
	}), egress.Policy{})
	silent.timeout = 100 * time.Millisecond
	require.EqualError(t, silent.post(t.Context(), exampleEvent), "the receiver did not answer within 100ms")
}

func TestEndlessAnswerIsASuccess(t *testing.T) {
	target := endpointAt(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 4096))
		}
	}), egress.Policy{})
	began := time.Now()
	require.NoError(t, target.post(t.Context(), exampleEvent))
	require.Less(t, time.Since(began), postTimeout)
}

// failingNetwork fails in the way that egress.Policy does, without any connection.
type failingNetwork struct{ dialErr, proxyErr error }

func (n failingNetwork) Dial(context.Context, string, string) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: n.dialErr}
}

func (n failingNetwork) Proxy(func(*http.Request) (*url.URL, error)) func(*http.Request) (*url.URL, error) {
	return func(*http.Request) (*url.URL, error) { return nil, n.proxyErr }
}

func TestEgressPolicyDecidesEachConnection(t *testing.T) {
	policy, err := egress.Parse(nil, []string{"127.0.0.2"})
	require.NoError(t, err)
	denied := policy.Check("noc.invalid", netip.MustParseAddr("127.0.0.2"))
	const denial = `the server may not connect to "noc.invalid": its address is in the server's --egress-deny`
	for _, test := range []struct {
		network failingNetwork
		want    string
	}{
		{failingNetwork{dialErr: denied}, denial},
		{failingNetwork{proxyErr: denied}, denial},
		{failingNetwork{dialErr: syscall.ECONNREFUSED}, "cannot reach the receiver: connection refused"},
		{failingNetwork{dialErr: &net.DNSError{Name: "noc.invalid"}}, "cannot resolve the host noc.invalid"},
	} {
		require.EqualError(t, endpointAt(t, serve(t, http.NotFound), test.network).post(t.Context(), exampleEvent), test.want)
	}
}

func TestFleetIsTheSubjectOnlyOfAnEventWithoutAnInstance(t *testing.T) {
	for subject, event := range map[string]*kdumgrv1.ActivityEvent{
		"upf":             {Fleet: "upf"},
		"edge1/core/main": {Fleet: "upf", ClusterId: "edge1", Namespace: "core", Name: "main"},
	} {
		body, err := newBody(event)
		require.NoError(t, err)
		require.Contains(t, string(body), `"subject":"`+subject+`"`)
	}
}
