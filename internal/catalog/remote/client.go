package remote

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxTransports is how many different TLS settings keep their connections open.
	maxTransports         = 64
	tlsHandshakeTimeout   = 10 * time.Second
	responseHeaderTimeout = 30 * time.Second
)

// Client downloads files and charts. It is safe for concurrent use.
type Client struct {
	limits kdu.Limits
	egress egress.Policy
	// transports is keyed by a hash of the TLS settings.
	transports *lru.Cache[[sha256.Size]byte, *http.Transport]
}

// NewClient returns a client that obeys the egress policy, and uses the proxy from the environment.
func NewClient(limits kdu.Limits, policy egress.Policy) *Client {
	// NewWithEvict fails only for a size below one.
	transports, _ := lru.NewWithEvict(maxTransports, func(_ [sha256.Size]byte, t *http.Transport) { t.CloseIdleConnections() })
	return &Client{limits: limits, egress: policy, transports: transports}
}

// transport returns the transport for the credentials' TLS settings, with or without their client certificate.
func (c *Client) transport(credentials *kdumgrv1.Credentials, withClientCert bool) (*http.Transport, error) {
	settings := &kdumgrv1.Credentials{Ca: credentials.GetCa(), InsecureSkipTlsVerify: credentials.GetInsecureSkipTlsVerify()}
	if withClientCert {
		settings.Cert, settings.Key = credentials.GetCert(), credentials.GetKey()
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t",
		settings.GetCa(), settings.GetCert(), settings.GetKey(), settings.GetInsecureSkipTlsVerify()))
	if cached, ok := c.transports.Get(key); ok {
		return cached, nil
	}
	config, err := tlsConfig(settings)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: c.egress.Proxy(http.ProxyFromEnvironment), DialContext: c.egress.Dial,
		TLSClientConfig: config, TLSHandshakeTimeout: tlsHandshakeTimeout, ResponseHeaderTimeout: responseHeaderTimeout,
		ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Minute,
	}
	c.transports.Add(key, transport)
	return transport, nil
}

func (c *Client) httpClient(address Address) *http.Client {
	return &http.Client{Transport: credentialsTransport{client: c, address: address}}
}

// credentialsTransport sends the requests for one address, including redirects. It adds the address's
// credentials only to the requests for their host.
type credentialsTransport struct {
	client  *Client
	address Address
}

func (t credentialsTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	credentials := t.address.credentials
	isCredentialsHost := t.address.credentialsAreFor(req.URL)
	transport, err := t.client.transport(credentials, isCredentialsHost)
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	req.Header.Set("User-Agent", "kdumgr")
	// After a redirect, Referer would reveal the query of the previous URL.
	req.Header.Del("Referer")
	redirectedElsewhere := req.Response != nil && !isCredentialsHost
	switch {
	case redirectedElsewhere:
		// net/http would keep this header on a redirect to another port or to a subdomain.
		req.Header.Del("Authorization")
	case !isCredentialsHost:
		// This includes a registry's token service, to which the OCI client sends the login itself.
	case t.address.IsOCI():
		// The OCI client sets the header when the registry challenges it.
	case credentials.GetToken() != "":
		req.Header.Set("Authorization", "Bearer "+bearerToken(credentials))
	case credentials.GetUsername() != "":
		req.SetBasicAuth(credentials.GetUsername(), credentials.GetPassword())
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if pause := retryAfter(resp); pause > 0 {
		// The response becomes an error here, because the OCI client's own errors have no headers.
		_ = resp.Body.Close()
		return nil, statusError{url: req.URL, code: resp.StatusCode, retryAfter: pause}
	}
	if redirectedElsewhere {
		// Otherwise the other host could name a token service, and the OCI client would send the login there.
		resp.Header.Del("Www-Authenticate")
	}
	return resp, nil
}
