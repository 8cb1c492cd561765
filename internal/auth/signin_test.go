package auth

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
)

func signInIssuers(fields string) ([]SignInIssuer, error) {
	policy, err := ParsePolicy(fmt.Appendf(nil, "issuers: [{audience: kdumgr, %s}]", fields), slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return policy.SignInIssuers(), nil
}

func TestSignInIsOfferedOnlyForAnIssuerThatIsSetUpForIt(t *testing.T) {
	issuers, err := signInIssuers(`url: "https://sso.invalid"`)
	require.NoError(t, err)
	require.Empty(t, issuers)

	for fields, problem := range map[string]string{
		`url: "http://sso.invalid", jwks_url: "https://sso.invalid/keys", sign_in: {}`: "https URL",
		`url: "https://sso.invalid", sign_in: {scopes: [profile groups]}`:              "one scope in each item",
		`url: "https://sso.invalid", sign_in: {client_secret_file: absent}`:            "client_secret_file",
		`url: "https://sso.invalid", sign_in: {client_secret: text}`:                   "client_secret not found",
	} {
		_, err := signInIssuers(fields)
		require.ErrorContains(t, err, problem)
	}
}

// serveDiscovery returns the URL of an issuer whose discovery document has more fields.
func serveDiscovery(t *testing.T, fields string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"issuer": "http://%s", "authorization_endpoint": "https://sso.invalid/auth", %s}`, r.Host, fields)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestSignInFollowsDiscoveryAndARotatedSecret(t *testing.T) {
	url := serveDiscovery(t, `"token_endpoint": "https://sso.invalid/token", "token_endpoint_auth_methods_supported": ["client_secret_post"]`)
	secret := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(secret, []byte("old"), 0o600))
	issuers, err := signInIssuers(fmt.Sprintf(`url: %q, sign_in: {client_secret_file: %q}`, url, secret))
	require.NoError(t, err)
	require.Equal(t, url, "http://"+issuers[0].Name)

	require.NoError(t, os.WriteFile(secret, []byte("new\n"), 0o600))
	config, err := issuers[0].Config(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"kdumgr", "new", "openid"}, append([]string{config.ClientID, config.ClientSecret}, config.Scopes...))
	require.Equal(t, oauth2.Endpoint{AuthURL: "https://sso.invalid/auth", TokenURL: "https://sso.invalid/token", AuthStyle: oauth2.AuthStyleInParams},
		config.Endpoint)
}

func TestSignInRefusesATokenEndpointWithoutTLS(t *testing.T) {
	issuers, err := signInIssuers(fmt.Sprintf(`url: %q, sign_in: {}`, serveDiscovery(t, `"token_endpoint": "http://sso.invalid/token"`)))
	require.NoError(t, err)
	_, err = issuers[0].Config(t.Context())
	require.ErrorContains(t, err, "cannot discover where to sign in")
}
