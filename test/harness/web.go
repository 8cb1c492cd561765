package harness

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// The login that the tests' repositories and registries require.
const (
	Username = "operator"
	Password = "open: sesame/§"
)

// BasicAuth is the Authorization header for Username and Password.
var BasicAuth = "Basic " + base64.StdEncoding.EncodeToString([]byte(Username+":"+Password))

// Login returns Username and Password as credentials.
func Login() *kdumgrv1.Credentials {
	return &kdumgrv1.Credentials{Username: Username, Password: Password}
}

// Identity is a self-signed certificate and its key in PEM, for a server or a client.
type Identity struct{ Cert, Key string }

// NewIdentity returns a new certificate for 127.0.0.1.
func (f *Fixture) NewIdentity() Identity {
	f.Helper()
	cert, key, err := sandbox.NewIdentity()
	require.NoError(f, err)
	return Identity{string(cert), string(key)}
}

// TLSConfig returns a server's TLS settings. The server always asks for a client certificate.
// It requires and verifies the certificate only if clients are given.
func (f *Fixture) TLSConfig(server Identity, clients ...Identity) *tls.Config {
	f.Helper()
	pair, err := tls.X509KeyPair([]byte(server.Cert), []byte(server.Key))
	require.NoError(f, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert}
	for _, client := range clients {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		config.ClientCAs.AppendCertsFromPEM([]byte(client.Cert))
	}
	return config
}

// StartHTTPServer starts a web server and returns its URL. With a config the server uses TLS.
func (f *Fixture) StartHTTPServer(config *tls.Config, handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = config
	if config != nil {
		server.StartTLS()
	} else {
		server.Start()
	}
	f.Cleanup(server.Close)
	return server.URL
}

// ListenTCP serves each TCP connection with handle, and returns the address.
func (f *Fixture) ListenTCP(handle func(net.Conn)) string {
	f.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(f, err)
	f.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				handle(conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

// WebServer serves files, which may form a Helm repository.
type WebServer struct {
	*Fixture
	URL string

	mu sync.Mutex
	// before is the handler that Intercept has set.
	before  func(http.ResponseWriter, *http.Request) bool
	files   map[string][]byte
	Entries map[string][]IndexEntry
	// seen has a line for each request: its path and query, then its Authorization and Referer headers, then
	// "+certificate" if the client sent one.
	seen []string
}

// IndexEntry is one version of a chart in a repository's index.yaml.
type IndexEntry struct {
	Name    string   `json:"name"`
	Version string   `json:"version"`
	URLs    []string `json:"urls"`
	Digest  string   `json:"digest"`
}

// NewWebServer starts a web server with an empty index. With a config the server uses TLS.
func (f *Fixture) NewWebServer(config *tls.Config) *WebServer {
	w := &WebServer{Fixture: f, files: map[string][]byte{}, Entries: map[string][]IndexEntry{}}
	w.URL = f.StartHTTPServer(config, w)
	w.AddToIndex()
	return w
}

// ServeHTTP records the request, and serves its file.
func (w *WebServer) ServeHTTP(out http.ResponseWriter, req *http.Request) {
	w.mu.Lock()
	line := req.URL.RequestURI() + " " + req.Header.Get("Authorization") + req.Referer()
	if req.TLS != nil && len(req.TLS.PeerCertificates) > 0 {
		line += "+certificate"
	}
	w.seen = append(w.seen, strings.TrimSpace(line))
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

// Intercept sets a handler that sees each request first, and returns whether it has answered the request.
func (w *WebServer) Intercept(before func(http.ResponseWriter, *http.Request) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.before = before
}

// RequireAuth makes the server refuse each request that lacks this Authorization header.
func (w *WebServer) RequireAuth(authorization string) *WebServer {
	w.Intercept(func(out http.ResponseWriter, req *http.Request) bool {
		refused := req.Header.Get("Authorization") != authorization
		if refused {
			http.Error(out, "who are you?", http.StatusUnauthorized)
		}
		return refused
	})
	return w
}

// GoDown makes the server drop every connection.
func (w *WebServer) GoDown() {
	w.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
}

// Put serves a file, and returns its URL.
func (w *WebServer) Put(path string, content []byte) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.files[path] = content
	return w.URL + path
}

// AddToIndex adds entries to index.yaml.
func (w *WebServer) AddToIndex(entries ...IndexEntry) {
	w.Helper()
	for _, entry := range entries {
		w.Entries[entry.Name] = append(w.Entries[entry.Name], entry)
	}
	index, err := json.Marshal(w.Entries)
	require.NoError(w, err)
	w.Put("/index.yaml", fmt.Appendf(nil, "apiVersion: v1\nentries: %s\n", index))
}

// Publish adds versions of a chart under relative URLs, and returns the archive of the last version.
func (w *WebServer) Publish(name string, versions ...string) (archive []byte) {
	w.Helper()
	for _, version := range versions {
		archive = w.UniqueChart(name, version)
		path := "packages/" + name + "-" + version + ".tgz"
		w.Put("/"+path, archive)
		w.AddToIndex(IndexEntry{name, version, []string{path}, strings.TrimPrefix(string(kdu.DigestOf(archive)), "sha256:")})
	}
	return archive
}

// TakeRequests returns the requests since the last call.
func (w *WebServer) TakeRequests() (seen []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen, w.seen = w.seen, nil
	return seen
}
