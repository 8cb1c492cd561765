package auth

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// issuerTimeout bounds one request to an issuer.
	issuerTimeout = 10 * time.Second
	// discoveryRetryDelay is how long a failed discovery is not tried again.
	discoveryRetryDelay = 2 * time.Second
)

// issuer is an OIDC issuer in a policy file. It is not contacted until a token names it.
type issuer struct {
	URL, Audience string
	// KeysURL is where the issuer's keys are. If it is empty, OIDC discovery finds them.
	KeysURL string `yaml:"jwks_url"`
	// CA is PEM text that verifies the issuer's TLS certificate.
	CA string
	// TokenFile has a token that kdumgr sends to the issuer, because Kubernetes serves its keys only to authenticated clients.
	TokenFile string `yaml:"token_file"`

	log    *slog.Logger
	client *http.Client

	mu           sync.Mutex
	verifier     *oidc.IDTokenVerifier
	discoveryErr error
	failedAt     time.Time
}

// setUp checks the issuer's fields, and creates its HTTP client.
func (i *issuer) setUp(log *slog.Logger) error {
	if i == nil || i.URL == "" || i.Audience == "" {
		return errors.New("an issuer needs a url and an audience")
	}
	keys, err := url.Parse(cmp.Or(i.KeysURL, i.URL))
	if err != nil || keys.Scheme != "https" && !net.ParseIP(keys.Hostname()).IsLoopback() {
		return errors.New("the issuer's keys must come from an https URL: change url or jwks_url")
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	if i.CA != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(i.CA)) {
			return errors.New("ca holds no PEM certificate")
		}
	}
	i.log, i.client = log, &http.Client{Transport: transport, Timeout: issuerTimeout}
	if i.TokenFile != "" {
		i.client.Transport = &oauth2.Transport{Source: tokenFile(i.TokenFile), Base: transport}
		// Redirects are not followed, because the transport would send the token to any host.
		i.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	return nil
}

// tokenFile is the path of a file with a bearer token. It is an oauth2.TokenSource.
type tokenFile string

// Token reads the file each time, because Kubernetes rotates the token.
func (path tokenFile) Token() (*oauth2.Token, error) {
	text, err := os.ReadFile(string(path))
	if err != nil {
		return nil, err
	}
	return &oauth2.Token{AccessToken: strings.TrimSpace(string(text))}, nil
}

// claimedIssuer returns the unverified "iss" claim of a token, or "" if the token is not a JWT.
// The claim only selects the keys with which the token is then verified.
func claimedIssuer(token string) string {
	var claims struct{ Iss string }
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	return claims.Iss
}

// getVerifier returns the verifier of the issuer's tokens, which it creates on first use.
func (i *issuer) getVerifier() (*oidc.IDTokenVerifier, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.verifier != nil {
		return i.verifier, nil
	}
	if time.Since(i.failedAt) < discoveryRetryDelay {
		return nil, i.discoveryErr
	}
	// The verifier refreshes its keys under this context, long after the call that first needed them has ended.
	ctx := oidc.ClientContext(context.Background(), i.client)
	config := &oidc.Config{ClientID: i.Audience}
	if i.KeysURL != "" {
		config.SupportedSigningAlgs = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA}
		i.verifier = oidc.NewVerifier(i.URL, oidc.NewRemoteKeySet(ctx, i.KeysURL), config)
		return i.verifier, nil
	}
	provider, err := oidc.NewProvider(ctx, i.URL)
	if err != nil {
		i.discoveryErr, i.failedAt = i.errUnreachable(err), time.Now()
		return nil, i.discoveryErr
	}
	i.verifier = provider.Verifier(config)
	return i.verifier, nil
}

// errUnreachable logs the cause and leaves it out of the error, because the caller is not authenticated yet.
func (i *issuer) errUnreachable(cause error) error {
	i.log.Warn("cannot fetch an issuer's keys", "issuer", i.URL, "error", kdu.Shorten(cause.Error(), 600))
	return kdu.Errorf(kdu.IssuerUnreachable, "cannot fetch the keys of the token's issuer %s: the server's log says why", i.URL)
}

// verify checks a token's signature, audience and expiry, and returns whom it was issued to.
func (i *issuer) verify(ctx context.Context, token string) (subject string, groups []string, err error) {
	verifier, err := i.getVerifier()
	if err != nil {
		return "", nil, err
	}
	verified, err := verifier.Verify(ctx, token)
	// go-oidc has no error type for keys that cannot be fetched.
	if err != nil && strings.Contains(err.Error(), "fetching keys") {
		return "", nil, i.errUnreachable(err)
	}
	if err != nil {
		return "", nil, kdu.Errorf(kdu.Unauthenticated, "the token is not valid: %v", err)
	}
	var claims struct{ Groups []string }
	// If the "groups" claim is not a list, the subject is in no group.
	_ = verified.Claims(&claims)
	return verified.Subject, claims.Groups, nil
}
