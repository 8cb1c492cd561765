package console

import (
	"crypto/tls"
	"crypto/x509"
	"html"
	"io"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// visitor is an HTTP client that keeps cookies, for the tests that need to choose headers or read them.
type visitor struct {
	f      *Fixture
	client *http.Client
	// header goes into each request.
	header http.Header
}

// newVisitor takes the certificates to trust, in PEM.
func newVisitor(f *Fixture, trusted ...string) *visitor {
	jar, err := cookiejar.New(nil)
	require.NoError(f, err)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(strings.Join(trusted, "")))
	f.Cleanup(transport.CloseIdleConnections)
	return &visitor{f: f, client: &http.Client{Jar: jar, Transport: transport}, header: http.Header{}}
}

// stopAtRedirects makes the visitor return a redirect, and not follow it.
func (v *visitor) stopAtRedirects() *visitor {
	v.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return v
}

type visit struct {
	*http.Response
	body string
}

func (v *visitor) send(method, target, contentType, body string) visit {
	v.f.Helper()
	if strings.HasPrefix(target, "/") {
		target = v.f.Server.HTTPURL + target
	}
	req, err := http.NewRequestWithContext(v.f.Ctx, method, target, strings.NewReader(body))
	require.NoError(v.f, err)
	maps.Copy(req.Header, v.header)
	if contentType != "" {
		req.Header.Set("Content-Type", contentType)
	}
	resp, err := v.client.Do(req)
	require.NoError(v.f, err)
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	require.NoError(v.f, err)
	return visit{resp, string(text)}
}

func (v *visitor) get(target string) visit { return v.send(http.MethodGet, target, "", "") }

func (v *visitor) post(path string, form url.Values) visit {
	return v.send(http.MethodPost, path, "application/x-www-form-urlencoded", form.Encode())
}

func (v *visitor) signInWith(token, next string) visit {
	return v.post("/signin", url.Values{"csrf": {v.get("/signin").csrf()}, "token": {token}, "next": {next}})
}

func (v *visitor) signInAt(issuer *oidcIssuer) visit {
	return v.get(v.get("/signin/oidc?issuer=" + issuer.URL).attribute(`href="([^"]+)"`))
}

func (p visit) csrf() string { return p.attribute(`name="csrf" value="([^"]+)"`) }

// attribute returns the first group of a pattern's first match in the page, or "".
func (p visit) attribute(pattern string) string {
	match := regexp.MustCompile(pattern).FindStringSubmatch(p.body)
	if match == nil {
		return ""
	}
	return html.UnescapeString(match[1])
}

// startTLSProxy starts a proxy that ends TLS as an ingress does, and returns its URL. replica chooses where a request goes.
func startTLSProxy(f *Fixture, replica func(*http.Request) string) string {
	config := f.TLSConfig(f.NewIdentity())
	config.ClientAuth = tls.NoClientCert
	return f.StartHTTPServer(config, &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", strings.TrimPrefix(replica(r.In), "http://")
		r.SetXForwarded()
	}})
}
