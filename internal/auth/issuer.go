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
	"slices"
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
	// maxLoggedBytes limits a logged error, which may quote an issuer's whole response.
	maxLoggedBytes = 600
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
	// GroupsClaim is the name of the claim that has a token's groups. The default is "groups".
	GroupsClaim string `yaml:"groups_claim"`
	// SignIn is nil unless people sign in to the console through this issuer.
	SignIn *signIn `yaml:"sign_in"`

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
		i.client.CheckRedirect = followNoRedirect
	}
	if i.SignIn != nil {
		return i.SignIn.setUp(i, transport)
	}
	return nil
}

func followNoRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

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
	// The keys are fetched under this context, long after the call that first needed them has ended.
	ctx := oidc.ClientContext(context.Background(), i.client)
	signing := signingSettings{KeysURL: i.KeysURL, Algorithms: signingAlgorithms}
	if i.KeysURL == "" {
		var err error
		signing, err = discover(ctx, i.URL)
		if err != nil {
			i.discoveryErr, i.failedAt = i.errUnreachable(err), time.Now()
			return nil, i.discoveryErr
		}
	}
	keys := &expiringKeys{
		newSet: func() oidc.KeySet { return oidc.NewRemoteKeySet(ctx, signing.KeysURL) }, log: i.log.With("issuer", i.URL),
	}
	i.verifier = oidc.NewVerifier(i.URL, keys, &oidc.Config{ClientID: i.Audience, SupportedSigningAlgs: signing.Algorithms})
	return i.verifier, nil
}

var signingAlgorithms = []string{
	oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
}

// signingSettings are the part of an issuer's discovery document that says how its tokens are signed.
type signingSettings struct {
	KeysURL    string   `json:"jwks_uri"`
	Algorithms []string `json:"id_token_signing_alg_values_supported"`
}

func discover(ctx context.Context, issuerURL string) (signingSettings, error) {
	provider, err := oidc.NewProvider(ctx, issuerURL)
	if err != nil {
		return signingSettings{}, err
	}
	var signing signingSettings
	if err := provider.Claims(&signing); err != nil {
		return signingSettings{}, err
	}
	// An issuer may also list "none", or an algorithm with a shared secret.
	signing.Algorithms = slices.DeleteFunc(signing.Algorithms, func(name string) bool { return !slices.Contains(signingAlgorithms, name) })
	return signing, nil
}

// errUnreachable logs the cause and leaves it out of the error, because the caller is not authenticated yet.
func (i *issuer) errUnreachable(cause error) error {
	i.log.Warn("cannot fetch an issuer's keys", "issuer", i.URL, "error", kdu.Shorten(cause.Error(), maxLoggedBytes))
	return kdu.Errorf(kdu.IssuerUnreachable, "cannot fetch the keys of the token's issuer %s: the server's log says why", i.URL)
}

// verify checks a token's signature, audience and expiry, and returns whom it was issued to.
func (i *issuer) verify(ctx context.Context, token string) (subject string, groups []string, err error) {
	verifier, err := i.getVerifier()
	if err != nil {
		return "", nil, err
	}
	verified, err := verifier.Verify(ctx, token)
	if isFetchError(err) {
		return "", nil, i.errUnreachable(err)
	}
	if err != nil {
		return "", nil, kdu.Errorf(kdu.Unauthenticated, "the token is not valid: %v", err)
	}
	return verified.Subject, groupsOf(i.groupsClaim(verified)), nil
}

// groupsClaim returns the value of the claim that has a token's groups, or nil.
func (i *issuer) groupsClaim(token *oidc.IDToken) any {
	// The claims of a verified token are a JSON object, so they can be decoded.
	if i.GroupsClaim == "" {
		// A struct's field also matches a claim that is written "Groups".
		var claims struct{ Groups any }
		_ = token.Claims(&claims)
		return claims.Groups
	}
	var claims map[string]any
	_ = token.Claims(&claims)
	return claims[i.GroupsClaim]
}

// groupsOf reads a claim that is a list of groups or, as some issuers write a list of one, a single group.
func groupsOf(claim any) []string {
	items, isList := claim.([]any)
	if !isList {
		items = []any{claim}
	}
	var groups []string
	for _, item := range items {
		if group, ok := item.(string); ok {
			groups = append(groups, group)
		}
	}
	return groups
}
