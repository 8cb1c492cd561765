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
	// maxTransports is how many different TLS settings keep their connections.
	maxTransports = 64
	connectTime   = 10 * time.Second
	answerTime    = 30 * time.Second
)

// Client makes the requests. It is safe for concurrent use.
type Client struct {
	limits     kdu.Limits
	egress     egress.Policy
	transports *lru.Cache[[sha256.Size]byte, *http.Transport]
}

// NewClient returns a client that honours the proxy variables.
func NewClient(limits kdu.Limits, policy egress.Policy) *Client {
	// The only error is for a size below one.
	transports, _ := lru.NewWithEvict(maxTransports, func(_ [sha256.Size]byte, t *http.Transport) { t.CloseIdleConnections() })
	return &Client{limits: limits, egress: policy, transports: transports}
}

// transport returns the connections that present the credentials' certificate, or those that present none.
func (c *Client) transport(credentials *kdumgrv1.Credentials, present bool) (*http.Transport, error) {
	own := &kdumgrv1.Credentials{Ca: credentials.GetCa(), InsecureSkipTlsVerify: credentials.GetInsecureSkipTlsVerify()}
	if present {
		own.Cert, own.Key = credentials.GetCert(), credentials.GetKey()
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t", own.GetCa(), own.GetCert(), own.GetKey(), own.GetInsecureSkipTlsVerify()))
	if known, ok := c.transports.Get(key); ok {
		return known, nil
	}
	config, err := tlsConfig(own)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: c.egress.Proxy(http.ProxyFromEnvironment), DialContext: c.egress.Dial,
		TLSClientConfig: config, TLSHandshakeTimeout: connectTime, ResponseHeaderTimeout: answerTime,
		ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Minute,
	}
	c.transports.Add(key, transport)
	return transport, nil
}

// guard sends the requests for one address, redirects included.
type guard struct {
	client  *Client
	address Address
}

func (c *Client) http(address Address) *http.Client {
	return &http.Client{Transport: guard{c, address}}
}

func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	credentials, home := g.address.credentials, g.address.owns(req.URL)
	transport, err := g.client.transport(credentials, home)
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	req.Header.Set("User-Agent", "kdumgr")
	// It would carry the query of the URL before.
	req.Header.Del("Referer")
	// Go keeps the header for another port and for a subdomain.
	astray := req.Response != nil && !home
	switch {
	case astray:
		req.Header.Del("Authorization")
	case !home || g.address.IsOCI():
		// A registry's client answers its challenge.
	case credentials.GetToken() != "":
		req.Header.Set("Authorization", "Bearer "+tokenOf(credentials))
	case credentials.GetUsername() != "":
		req.SetBasicAuth(credentials.GetUsername(), credentials.GetPassword())
	}
	resp, err := transport.RoundTrip(req)
	if err == nil && astray {
		// Its challenge would have the registry's client log in wherever it says.
		resp.Header.Del("Www-Authenticate")
	}
	return resp, err
}
