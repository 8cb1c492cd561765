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

// issuerPatience bounds a request to an issuer, and issuerRest is the pause after one that failed.
const (
	issuerPatience = 10 * time.Second
	issuerRest     = 2 * time.Second
)

// issuer signs OIDC tokens. It is not contacted until one of them comes.
type issuer struct {
	URL, Audience string
	// KeysURL takes the place of discovery, and CA is PEM text.
	KeysURL string `yaml:"jwks_url"`
	CA      string
	// TokenFile has a token for the issuer itself, as Kubernetes tells its keys only to known users.
	TokenFile string `yaml:"token_file"`

	log    *slog.Logger
	client *http.Client

	mu       sync.Mutex
	verifier *oidc.IDTokenVerifier
	failure  error
	failed   time.Time
}

func (i *issuer) prepare(log *slog.Logger) error {
	if i == nil || i.URL == "" || i.Audience == "" {
		return errors.New("needs a url and an audience")
	}
	if keys, err := url.Parse(cmp.Or(i.KeysURL, i.URL)); err != nil || keys.Scheme != "https" && !net.ParseIP(keys.Hostname()).IsLoopback() {
		return errors.New("its keys must come from an https URL")
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	if i.CA != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(i.CA)) {
			return errors.New("ca holds no PEM certificate")
		}
	}
	if i.log, i.client = log, (&http.Client{Transport: transport, Timeout: issuerPatience}); i.TokenFile != "" {
		i.client.Transport = &oauth2.Transport{Source: i, Base: transport}
		// The token would follow a redirect to any host.
		i.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	return nil
}

// Token reads the file each time, as Kubernetes replaces it.
func (i *issuer) Token() (*oauth2.Token, error) {
	text, err := os.ReadFile(i.TokenFile)
	return &oauth2.Token{AccessToken: strings.TrimSpace(string(text))}, err
}

// claimedIssuer returns whom a token says that it is from. That only chooses the keys to check it with.
func claimedIssuer(token string) string {
	var claims struct{ Iss string }
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	return claims.Iss
}

func (i *issuer) discover() (*oidc.IDTokenVerifier, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.verifier != nil || time.Since(i.failed) < issuerRest {
		return i.verifier, i.failure
	}
	// The keys are fetched again under this context, long after the call that first needs them.
	ctx, config := oidc.ClientContext(context.Background(), i.client), &oidc.Config{ClientID: i.Audience}
	if i.KeysURL != "" {
		config.SupportedSigningAlgs = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA}
		i.verifier = oidc.NewVerifier(i.URL, oidc.NewRemoteKeySet(ctx, i.KeysURL), config)
		return i.verifier, nil
	}
	provider, err := oidc.NewProvider(ctx, i.URL)
	if err != nil {
		i.failure, i.failed = i.errUnreachable(err), time.Now()
		return nil, i.failure
	}
	i.verifier, i.failure = provider.Verifier(config), nil
	return i.verifier, nil
}

// errUnreachable does not quote the issuer's answer to a caller who is not known yet.
func (i *issuer) errUnreachable(cause error) error {
	i.log.Warn("cannot fetch an issuer's keys", "issuer", i.URL, "error", kdu.Shorten(cause.Error(), 600))
	return kdu.Errorf(kdu.IssuerUnreachable, "the keys of the token's issuer %s cannot be fetched: the server's log says why", i.URL)
}

func (i *issuer) verify(ctx context.Context, token string) (subject string, groups []string, err error) {
	verifier, err := i.discover()
	if err != nil {
		return "", nil, err
	}
	verified, err := verifier.Verify(ctx, token)
	// The library gives this fault no type.
	if err != nil && strings.Contains(err.Error(), "fetching keys") {
		return "", nil, i.errUnreachable(err)
	}
	if err != nil {
		return "", nil, kdu.Errorf(kdu.Unauthenticated, "the token is not valid: %v", err)
	}
	var claims struct{ Groups []string }
	// A claim of another shape names no group.
	_ = verified.Claims(&claims)
	return verified.Subject, claims.Groups, nil
}
