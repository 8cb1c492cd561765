package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// signIn is the console's registration at an issuer, in a policy file.
type signIn struct {
	// Name is for the sign-in page. The default is the issuer's host.
	Name string
	// ClientID is by default the issuer's audience.
	ClientID string `yaml:"client_id"`
	// ClientSecretFile is empty for a public client.
	ClientSecretFile string `yaml:"client_secret_file"`
	// Scopes are asked for beside "openid".
	Scopes []string

	issuer *issuer
	client *http.Client

	mu           sync.Mutex
	endpoint     oauth2.Endpoint
	discoveryErr error
	rediscoverAt time.Time
}

// setUp checks the fields, and fills in their defaults. transport must not add the issuer's token_file to requests,
// which would take the place of the client's secret.
func (s *signIn) setUp(i *issuer, transport http.RoundTripper) error {
	if !isTrustedURL(i.URL) {
		return errors.New("sign_in needs an issuer whose url is an https URL")
	}
	if slices.ContainsFunc(s.Scopes, func(scope string) bool { return len(strings.Fields(scope)) != 1 }) {
		return errors.New("sign_in.scopes must be a list with one scope in each item, such as [profile, groups]")
	}
	if _, err := s.readSecret(); err != nil {
		return fmt.Errorf("sign_in.client_secret_file: %w", err)
	}
	parsed, _ := url.Parse(i.URL)
	s.issuer, s.Name, s.ClientID = i, cmp.Or(s.Name, parsed.Host), cmp.Or(s.ClientID, i.Audience)
	if !slices.Contains(s.Scopes, oidc.ScopeOpenID) {
		s.Scopes = slices.Insert(s.Scopes, 0, oidc.ScopeOpenID)
	}
	// A redirect could take the secret and the code to any host.
	s.client = &http.Client{Transport: transport, Timeout: issuerTimeout, CheckRedirect: followNoRedirect}
	return nil
}

// isTrustedURL reports whether nobody on the network can read or alter a request to the URL.
func isTrustedURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && (parsed.Scheme == "https" || parsed.Scheme == "http" && net.ParseIP(parsed.Hostname()).IsLoopback())
}

// readSecret is called for each use, so that a rotated secret needs no change to the policy.
func (s *signIn) readSecret() (string, error) {
	if s.ClientSecretFile == "" {
		return "", nil
	}
	text, err := os.ReadFile(s.ClientSecretFile)
	return strings.TrimSpace(string(text)), err
}

// SignInIssuer is an issuer through which people can sign in to the console.
type SignInIssuer struct {
	URL, Name string
	// Client is for the issuer's token endpoint.
	Client *http.Client
	// Config returns all of the OAuth client's settings but its redirect URL. Its error may be shown to anyone.
	Config func(context.Context) (oauth2.Config, error)
}

// SignInIssuers returns the issuers that have sign_in.
func (p *Policy) SignInIssuers() []SignInIssuer {
	var issuers []SignInIssuer
	for _, i := range p.Issuers {
		if s := i.SignIn; s != nil {
			issuers = append(issuers, SignInIssuer{URL: i.URL, Name: s.Name, Client: s.client, Config: s.config})
		}
	}
	return issuers
}

func (s *signIn) config(ctx context.Context) (oauth2.Config, error) {
	endpoint, err := s.currentEndpoint(ctx)
	if err != nil {
		return oauth2.Config{}, err
	}
	secret, err := s.readSecret()
	if err != nil {
		return oauth2.Config{}, s.hide("cannot read the console's client secret", err)
	}
	if secret == "" {
		endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return oauth2.Config{ClientID: s.ClientID, ClientSecret: secret, Scopes: s.Scopes, Endpoint: endpoint}, nil
}

// currentEndpoint keeps the result of discovery for a while, because anyone can start a sign-in.
func (s *signIn) currentEndpoint(ctx context.Context) (oauth2.Endpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.rediscoverAt) {
		return s.endpoint, s.discoveryErr
	}
	// Other callers get this result too. The HTTP client's timeout bounds the wait.
	s.endpoint, s.discoveryErr = discoverEndpoint(oidc.ClientContext(context.WithoutCancel(ctx), s.issuer.client), s.issuer.URL)
	s.rediscoverAt = time.Now().Add(keyRefreshAge)
	if s.discoveryErr != nil {
		s.discoveryErr = s.hide("cannot discover where to sign in", s.discoveryErr)
		s.rediscoverAt = time.Now().Add(discoveryRetryDelay)
	}
	return s.endpoint, s.discoveryErr
}

func discoverEndpoint(ctx context.Context, issuerURL string) (oauth2.Endpoint, error) {
	provider, err := oidc.NewProvider(ctx, issuerURL)
	if err != nil {
		return oauth2.Endpoint{}, err
	}
	endpoint := provider.Endpoint()
	if !isTrustedURL(endpoint.AuthURL) || !isTrustedURL(endpoint.TokenURL) {
		return oauth2.Endpoint{}, fmt.Errorf("the authorization endpoint %q and the token endpoint %q must be https URLs", endpoint.AuthURL, endpoint.TokenURL)
	}
	var supported struct {
		Methods []string `json:"token_endpoint_auth_methods_supported"`
	}
	if err := provider.Claims(&supported); err != nil {
		return oauth2.Endpoint{}, err
	}
	// Left to itself, oauth2 would try both methods, and so send a code or a refresh token twice.
	endpoint.AuthStyle = oauth2.AuthStyleInHeader
	if slices.Contains(supported.Methods, "client_secret_post") && !slices.Contains(supported.Methods, "client_secret_basic") {
		endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return endpoint, nil
}

// hide logs a cause and leaves it out of the error, which is for someone who has not signed in.
func (s *signIn) hide(problem string, cause error) error {
	s.issuer.log.Warn(problem, "issuer", s.issuer.URL, "error", kdu.Shorten(cause.Error(), maxLoggedBytes))
	return fmt.Errorf("the server %s for the issuer %s. Its log says why", problem, s.issuer.URL)
}
