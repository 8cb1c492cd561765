package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The login that the tests' repositories and registries want.
const (
	username = "operator"
	password = "open: sesame/§"
)

var basicLogin = "Basic " + base64.StdEncoding.EncodeToString([]byte(username+":"+password))

func login() *kdumgrv1.Credentials {
	return &kdumgrv1.Credentials{Username: username, Password: password}
}

// identity is a self-signed certificate, for a server or a client.
type identity struct{ cert, key string }

func (s *site) newIdentity() identity {
	s.Helper()
	cert, key, err := sandbox.NewIdentity()
	require.NoError(s, err)
	return identity{string(cert), string(key)}
}

// serving returns a server's TLS settings. It asks for a certificate, and checks it if there is a client to trust.
func (s *site) serving(server identity, clients ...identity) *tls.Config {
	s.Helper()
	pair, err := tls.X509KeyPair([]byte(server.cert), []byte(server.key))
	require.NoError(s, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert}
	for _, client := range clients {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		config.ClientCAs.AppendCertsFromPEM([]byte(client.cert))
	}
	return config
}

// serve returns the URL of a new server on loopback, which speaks TLS if it has settings for that.
func (s *site) serve(config *tls.Config, handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if server.TLS = config; config != nil {
		server.StartTLS()
	} else {
		server.Start()
	}
	s.Cleanup(server.Close)
	return server.URL
}

// web is a web server whose files may make a Helm repository.
type web struct {
	*site
	url string

	mu sync.Mutex
	// before may answer a request itself, and says whether it did.
	before  func(http.ResponseWriter, *http.Request) bool
	files   map[string][]byte
	entries map[string][]indexEntry
	// seen has each request's path and query, and then whatever it told of the client.
	seen []string
}

type indexEntry struct {
	Name    string   `json:"name"`
	Version string   `json:"version"`
	URLs    []string `json:"urls"`
	Digest  string   `json:"digest"`
}

func (s *site) newWeb(config *tls.Config) *web {
	w := &web{site: s, files: map[string][]byte{}, entries: map[string][]indexEntry{}}
	w.url = s.serve(config, w)
	w.list()
	return w
}

func (w *web) ServeHTTP(out http.ResponseWriter, req *http.Request) {
	w.mu.Lock()
	told := req.URL.RequestURI() + " " + req.Header.Get("Authorization") + req.Referer()
	if req.TLS != nil && len(req.TLS.PeerCertificates) > 0 {
		told += "+certificate"
	}
	w.seen = append(w.seen, strings.TrimSpace(told))
	content, found := w.files[req.URL.Path]
	before := w.before
	w.mu.Unlock()
	switch {
	case before != nil && before(out, req):
	case !found:
		http.NotFound(out, req)
	default:
		_, _ = out.Write(content)
	}
}

func (w *web) intercept(before func(http.ResponseWriter, *http.Request) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.before = before
}

// demand refuses the requests that lack an Authorization header.
func (w *web) demand(authorization string) *web {
	w.intercept(func(out http.ResponseWriter, req *http.Request) bool {
		refused := req.Header.Get("Authorization") != authorization
		if refused {
			http.Error(out, "who are you?", http.StatusUnauthorized)
		}
		return refused
	})
	return w
}

func (w *web) goDown() {
	w.intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
}

// put serves a file, and returns its URL.
func (w *web) put(path string, content []byte) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.files[path] = content
	return w.url + path
}

// list adds to the index.
func (w *web) list(entries ...indexEntry) {
	w.Helper()
	for _, entry := range entries {
		w.entries[entry.Name] = append(w.entries[entry.Name], entry)
	}
	index, err := json.Marshal(w.entries)
	require.NoError(w, err)
	w.put("/index.yaml", fmt.Appendf(nil, "apiVersion: v1\nentries: %s\n", index))
}

// publish adds versions of a chart under relative URLs, and returns the last one's archive.
func (w *web) publish(name string, versions ...string) (archive []byte) {
	w.Helper()
	for _, version := range versions {
		archive = w.versioned(name, version)
		path := "packages/" + name + "-" + version + ".tgz"
		w.put("/"+path, archive)
		w.list(indexEntry{name, version, []string{path}, strings.TrimPrefix(string(kdu.DigestOf(archive)), "sha256:")})
	}
	return archive
}

// take returns the requests since the last call.
func (w *web) take() (seen []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen, w.seen = w.seen, nil
	return seen
}

// versioned returns a chart that no other test has, with a ConfigMap named after it.
func (s *site) versioned(name, version string) []byte {
	s.Helper()
	return s.pack(files{
		"Chart.yaml":            fmt.Sprintf("{apiVersion: v2, name: %s, version: %q, description: %s}", name, version, s.namespace),
		"templates/config.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Chart.Name }}"}, data: {version: "{{ .Chart.Version }}"}}`,
	})
}

// A spec adds to a request's chart.
type spec func(*kdumgrv1.Chart)

func version(text string) spec              { return func(c *kdumgrv1.Chart) { c.Version = text } }
func using(with *kdumgrv1.Credentials) spec { return func(c *kdumgrv1.Chart) { c.Credentials = with } }
func repositoryURL(url string) spec         { return func(c *kdumgrv1.Chart) { c.RepositoryUrl = url } }
func devel(c *kdumgrv1.Chart)               { c.Devel = true }
func withDependencies(c *kdumgrv1.Chart)    { c.DependencyUpdate = true }

func specify(c *kdumgrv1.Chart, specs []spec) *kdumgrv1.Chart {
	for _, add := range specs {
		add(c)
	}
	return c
}

func ref(text string, specs ...spec) *kdumgrv1.Chart {
	return specify(&kdumgrv1.Chart{Source: &kdumgrv1.Chart_Ref{Ref: text}}, specs)
}

func sent(archive []byte, specs ...spec) *kdumgrv1.Chart {
	return specify(&kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: archive}}, specs)
}

func byDigest(digest string) *kdumgrv1.Chart {
	return &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Digest{Digest: digest}}
}

func storePath(path string, specs ...spec) *kdumgrv1.Chart {
	return specify(&kdumgrv1.Chart{Source: &kdumgrv1.Chart_StorePath{StorePath: path}}, specs)
}

// from takes the place of a change's archive.
func from(c *kdumgrv1.Chart) arg { return func(r *kdumgrv1.UpgradeRequest) { r.Chart = c } }

// ownCluster returns the site under a cluster id of its own, so that no other test sees its repositories.
func (s *site) ownCluster() *site { return s.register(string(lab.cluster.Kubeconfig)) }

// noCluster returns the site of the calls that name no cluster.
func (s *site) noCluster() *site {
	other := *s
	other.cluster = ""
	return &other
}

func (s *site) tryAdd(name, url string, credentials *kdumgrv1.Credentials) error {
	return errOf(s.server.AddRepository(s.ctx, &kdumgrv1.AddRepositoryRequest{ClusterId: s.cluster, Name: name, Url: url, Credentials: credentials}))
}

func (s *site) add(name, url string, credentials *kdumgrv1.Credentials) {
	s.Helper()
	require.NoError(s, s.tryAdd(name, url, credentials))
}

func (s *site) tryInspect(c *kdumgrv1.Chart) (*kdumgrv1.InspectChartResponse, error) {
	return s.server.InspectChart(s.ctx, &kdumgrv1.InspectChartRequest{ClusterId: s.cluster, Chart: c})
}

func (s *site) inspect(c *kdumgrv1.Chart) *kdumgrv1.InspectChartResponse {
	s.Helper()
	resp, err := s.tryInspect(c)
	require.NoError(s, err)
	return resp
}

// resolve returns the version that a chart comes to.
func (s *site) resolve(c *kdumgrv1.Chart) string {
	s.Helper()
	return s.inspect(c).GetMetadata().GetVersion()
}
