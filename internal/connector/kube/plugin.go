package kube

import (
	"errors"
	"net"
	"net/http"
	"sync"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/kdumgr/kdumgr/internal/connector/kube/execplugin"
)

// pluginTransport authenticates requests with the credentials of an exec plugin.
type pluginTransport struct {
	plugin *execplugin.Plugin
	config *rest.Config

	mu sync.Mutex
	// next is the transport for config with the certificate.
	next        http.RoundTripper
	certificate execplugin.KeyPair
}

// RoundTrip implements http.RoundTripper.
func (t *pluginTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	credential, err := t.plugin.Credential()
	if err != nil {
		return nil, err
	}
	next, err := t.transportFor(credential.Certificate)
	if err != nil {
		return nil, err
	}
	if credential.Token != "" {
		req = utilnet.CloneRequest(req)
		req.Header.Set("Authorization", "Bearer "+credential.Token)
	}
	resp, err := next.RoundTrip(req)
	if isTLSAlert(err) || err == nil && resp.StatusCode == http.StatusUnauthorized {
		t.plugin.Reject(credential)
	}
	return resp, err
}

// transportFor returns a transport whose connections present the certificate. A connection keeps the certificate of its handshake,
// so each new certificate needs a new transport. The requests in flight finish on their old connection, which closes once it is idle.
func (t *pluginTransport) transportFor(certificate execplugin.KeyPair) (http.RoundTripper, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// As in kubectl, a certificate in the kubeconfig wins.
	if certificate == t.certificate || len(t.config.CertData) > 0 {
		return t.next, nil
	}
	config := *t.config
	config.CertData, config.KeyData = []byte(certificate.Cert), []byte(certificate.Key)
	next, err := rest.TransportFor(&config)
	if err != nil {
		return nil, err
	}
	utilnet.CloseIdleConnectionsFor(t.next)
	t.next, t.certificate = next, certificate
	return next, nil
}

// WrappedRoundTripper lets client-go find the underlying transport, to close its idle connections.
func (t *pluginTransport) WrappedRoundTripper() http.RoundTripper {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.next
}

// isTLSAlert reports whether the peer has ended the TLS connection. That is how a gateway in front of an API server rejects a certificate.
func isTLSAlert(err error) bool {
	netErr, ok := errors.AsType[*net.OpError](err)
	return ok && netErr.Op == "remote error"
}
