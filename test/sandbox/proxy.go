package sandbox

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"k8s.io/client-go/rest"
)

// Proxy is a reverse proxy in front of a cluster's API server, with which a test records requests or injects faults.
type Proxy struct{ server *httptest.Server }

// NewProxy serves the cluster at another loopback address. The proxy has the API server's certificate, and forwards
// requests as the administrator. wrap is given the handler that forwards a request.
func (c *Cluster) NewProxy(wrap func(forward http.Handler) http.Handler) (*Proxy, error) {
	upstream, err := url.Parse(c.Config.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(c.Config)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(c.Config.CertData, c.Config.KeyData)
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(wrap(&httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      quiet,
	}))
	server.Config.ErrorLog = quiet
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	return &Proxy{server}, nil
}

// URL is the address to put in a kubeconfig.
func (p *Proxy) URL() string { return p.server.URL }

// Close cuts the proxy's connections and stops it.
func (p *Proxy) Close() {
	p.server.CloseClientConnections()
	p.server.Close()
}
