package remote

import (
	"context"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func newTestClient() *Client { return NewClient(kdu.DefaultLimits(), egress.Policy{}) }

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func mustParse(t *testing.T, text string, credentials *kdumgrv1.Credentials) Address {
	t.Helper()
	address, err := Parse(text, credentials, HTTPS, HTTP, OCI)
	require.NoError(t, err)
	return address
}

// inMemory is a Spool without a file store.
func inMemory(_ context.Context, content io.Reader) (*kdu.Blob, error) {
	all, err := io.ReadAll(content)
	return kdu.BlobOf(all), err
}

// fetchText fetches up to 100 bytes.
func fetchText(t *testing.T, address Address) (string, error) {
	limit := kdu.Limit[kdu.Bytes]{Max: 100, Flag: "max-test-size"}
	file, err := newTestClient().Fetch(t.Context(), FetchRequest{Address: address, Limit: limit, NotFound: kdu.ChartNotFound}, inMemory)
	if err != nil {
		return "", err
	}
	text, err := file.Content.ReadAll(t.Context())
	return string(text), err
}

func requireError(t *testing.T, err error, reason kdu.Reason, fragment string) {
	t.Helper()
	require.ErrorContains(t, err, fragment)
	require.Equal(t, reason, kdu.AsError(err).Reason, err.Error())
	require.NotContains(t, err.Error(), "hunter2")
}

// echoSecrets replies with the two headers that can carry a secret.
func echoSecrets(out http.ResponseWriter, req *http.Request) {
	_, _ = io.WriteString(out, req.Header.Get("Authorization")+req.Header.Get("Referer"))
}

func TestCredentialsAreSentToTheirHost(t *testing.T) {
	const basic = "Basic YWRhOnB3" // ada:pw
	url := serve(t, echoSecrets)
	withLogin := strings.Replace(url, "://", "://ada:pw@", 1)
	for name, test := range map[string]struct {
		url         string
		credentials *kdumgrv1.Credentials
		want        string
	}{
		"none":                     {url, nil, ""},
		"password":                 {url, &kdumgrv1.Credentials{Username: "ada", Password: "pw"}, basic},
		"token with a line break":  {url, &kdumgrv1.Credentials{Token: "t\n"}, "Bearer t"},
		"login in the URL":         {withLogin, nil, basic},
		"credentials beat the URL": {withLogin, &kdumgrv1.Credentials{Token: "t"}, "Bearer t"},
	} {
		sent, err := fetchText(t, mustParse(t, test.url, test.credentials))
		require.NoError(t, err, name)
		require.Equal(t, test.want, sent, name)
	}
}

func TestCredentialsFollowARedirectOnlyWithinTheirHostAndPort(t *testing.T) {
	other := serve(t, echoSecrets)
	own := serve(t, func(out http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/to-self":
			http.Redirect(out, req, "/echo", http.StatusFound)
		case "/to-other":
			http.Redirect(out, req, other, http.StatusFound)
		default:
			echoSecrets(out, req)
		}
	})
	for path, want := range map[string]string{"/to-self": "Bearer t", "/to-other": ""} {
		sent, err := fetchText(t, mustParse(t, own+path+"?signature=s", &kdumgrv1.Credentials{Token: "t", PassCredentials: true}))
		require.NoError(t, err)
		require.Equal(t, want, sent, path)
	}
}

func TestLinkToAnotherHostGetsCredentialsOnlyWithPassCredentials(t *testing.T) {
	other := serve(t, echoSecrets)
	for name, test := range map[string]struct {
		repository string
		pass       bool
		want       string
	}{
		"by default":           {"http://charts.invalid", false, ""},
		"pass_credentials":     {"http://charts.invalid", true, "Bearer t"},
		"from HTTPS to no TLS": {"https://charts.invalid", true, ""},
	} {
		// Only the link is fetched, and never the repository.
		link, err := mustParse(t, test.repository, &kdumgrv1.Credentials{Token: "t", PassCredentials: test.pass}).ResolveLink(other)
		require.NoError(t, err)
		sent, err := fetchText(t, link)
		require.NoError(t, err)
		require.Equal(t, test.want, sent, name)
	}
}

func TestDenialSaysWhatHappenedToTheCredentials(t *testing.T) {
	token := &kdumgrv1.Credentials{Token: "hunter2"}
	denying := serve(t, func(out http.ResponseWriter, _ *http.Request) { http.Error(out, "hunter2", http.StatusUnauthorized) })
	redirecting := serve(t, http.RedirectHandler(denying, http.StatusFound).ServeHTTP)
	link, err := mustParse(t, redirecting, token).ResolveLink(denying)
	require.NoError(t, err)
	for want, address := range map[string]Address{
		"needs credentials":               mustParse(t, denying+"?signature=hunter2", nil),
		"does not accept the credentials": mustParse(t, denying, token),
		"do not follow a redirect":        mustParse(t, redirecting, token),
		"set pass_credentials":            link,
	} {
		_, err := fetchText(t, address)
		requireError(t, err, kdu.SourceDenied, want)
	}
}

func TestSizeLimitHoldsWithAndWithoutContentLength(t *testing.T) {
	url := serve(t, func(out http.ResponseWriter, req *http.Request) {
		if req.URL.Query().Has("chunked") {
			_ = http.NewResponseController(out).Flush()
		}
		_, _ = io.WriteString(out, req.URL.Path)
	})
	atLimit := "/" + strings.Repeat("a", 99)
	for _, query := range []string{"", "?chunked"} {
		text, err := fetchText(t, mustParse(t, url+atLimit+query, nil))
		require.NoError(t, err)
		require.Equal(t, atLimit, text)
		_, err = fetchText(t, mustParse(t, url+atLimit+"a"+query, nil))
		requireError(t, err, kdu.LimitExceeded, "--max-test-size")
	}
}

func TestLoginPageIsNotTakenForTheFile(t *testing.T) {
	url := serve(t, func(out http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(out, "<!DOCTYPE html><p>hunter2")
	})
	_, err := fetchText(t, mustParse(t, url, nil))
	requireError(t, err, kdu.ChartNotFound, "web page")
}

func TestArchiveDeclaredAsGzipEncodedIsNotDecompressed(t *testing.T) {
	url := serve(t, func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Encoding", "gzip")
		_, _ = io.WriteString(out, "as stored")
	})
	chart, err := newTestClient().ResolveChart(t.Context(), mustParse(t, url+"/amf.tgz", nil), VersionConstraint{})
	require.NoError(t, err)
	archive, err := chart.FetchArchive(t.Context(), inMemory)
	require.NoError(t, err)
	require.Equal(t, kdu.DigestOf([]byte("as stored")), archive.Digest)
}

func TestPrivateCANeedsCredentials(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(echoSecrets))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)

	_, err := fetchText(t, mustParse(t, server.URL, nil))
	requireError(t, err, kdu.SourceUnreachable, "credentials.ca")
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for _, credentials := range []*kdumgrv1.Credentials{{Ca: string(ca)}, {InsecureSkipTlsVerify: true}} {
		_, err := fetchText(t, mustParse(t, server.URL, credentials))
		require.NoError(t, err)
	}
}

func TestUnusableCredentialsNameTheirField(t *testing.T) {
	for _, test := range []struct {
		field       string
		credentials *kdumgrv1.Credentials
	}{
		{"token", &kdumgrv1.Credentials{Token: "hunter2", Username: "ada"}},
		{"token", &kdumgrv1.Credentials{Token: "hunter2\nmore"}},
		{"username", &kdumgrv1.Credentials{Password: "hunter2"}},
		{"username", &kdumgrv1.Credentials{Username: "ada:hunter2"}},
		{"ca", &kdumgrv1.Credentials{Ca: "ca.pem"}},
		{"cert", &kdumgrv1.Credentials{Key: "hunter2"}},
	} {
		requireError(t, CheckCredentials("credentials", test.credentials), kdu.InvalidArgument, "credentials."+test.field+": ")
	}
	require.NoError(t, CheckCredentials("credentials", nil))
}

func TestChartIsDownloadedWithHelmsAcceptHeader(t *testing.T) {
	url := serve(t, func(out http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/assets/7" {
			http.Redirect(out, req, "/storage", http.StatusFound)
			return
		}
		_, _ = io.WriteString(out, req.Header.Get("Accept"))
	})
	chart, err := newTestClient().ResolveChart(t.Context(), mustParse(t, url+"/assets/7", nil), VersionConstraint{})
	require.NoError(t, err)
	for _, fetch := range []func(context.Context, Spool) (*kdu.Blob, error){chart.FetchArchive, chart.FetchProvenance} {
		file, err := fetch(t.Context(), inMemory)
		require.NoError(t, err)
		sent, err := file.ReadAll(t.Context())
		require.NoError(t, err)
		require.Equal(t, "application/gzip,application/octet-stream", string(sent))
	}
	sent, err := fetchText(t, mustParse(t, url+"/index.yaml", nil))
	require.NoError(t, err)
	require.Empty(t, sent)
}
